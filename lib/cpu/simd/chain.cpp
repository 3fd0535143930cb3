// The ops of a chain. Each ends by calling the next with the same arguments, which compiles to a jump.
#include <cstring>

#include "cpu/simd/routines.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/chain.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/lanes-inl.h"

// `column` and `left` are in bytes: from the start of the row, and to its end. Eight vectors are as many as the x86-64
// and AArch64 calling conventions pass in registers.
#define GRADC_CHAIN_PARAMETERS                                                                                 \
  const ChainOp *op, const Operand *operands, int64_t row, int64_t column, int64_t left, Floats v0, Floats v1, \
      Floats v2, Floats v3, Floats v4, Floats v5, Floats v6, Floats v7
#define GRADC_NEXT_OP(...) reinterpret_cast<Handler>(op[1].code)(op + 1, operands, row, column, left, __VA_ARGS__)
#define GRADC_VECTORS v0, v1, v2, v3, v4, v5, v6, v7
#define GRADC_EACH_VECTOR(f) f(v0, 0), f(v1, 1), f(v2, 2), f(v3, 3), f(v4, 4), f(v5, 5), f(v6, 6), f(v7, 7)

HWY_BEFORE_NAMESPACE();
namespace gradc::cpu::HWY_NAMESPACE {
namespace {

using Handler = void (*)(GRADC_CHAIN_PARAMETERS);
using Kind = ChainOp::Kind;

constexpr int64_t kChunk = 8 * kLanes;
constexpr int64_t kChunkBytes = 4 * kChunk;

HWY_INLINE float* locate(const Operand& operand, int64_t row, int64_t column) {
  return reinterpret_cast<float*>(operand.data + row * operand.pitch + (column & operand.column_mask));
}

struct VectorSource {
  const float* values;
  HWY_INLINE VectorSource(const Operand& operand, int64_t row, int64_t column) : values(locate(operand, row, column)) {}
  HWY_INLINE Floats operator()(Floats /*old*/, int index) const { return hn::LoadU(kFloats, values + index * kLanes); }
};

struct ScalarSource {
  Floats value;
  HWY_INLINE ScalarSource(const Operand& operand, int64_t row, int64_t /*column*/)
      : value(splat(*locate(operand, row, 0))) {}
  HWY_INLINE Floats operator()(Floats /*old*/, int /*index*/) const { return value; }
};

struct Sink {
  float* values;
  HWY_INLINE void operator()(Floats x, int index) const { hn::StoreU(x, kFloats, values + index * kLanes); }
};

template <Function kFunction, bool kIsFloat>
HWY_INLINE Floats compute(Floats a, Floats b) {
  if constexpr (kIsFloat) {
    return on_floats<kFunction>(a, b);
  } else {
    return on_integers<kFunction>(a, b);
  }
}

void end(const ChainOp*, const Operand*, int64_t, int64_t, int64_t, Floats, Floats, Floats, Floats, Floats, Floats,
         Floats, Floats) {}

template <class Source>
GRADC_READS_MARGINS void load(GRADC_CHAIN_PARAMETERS) {
  const Source source(operands[op->a], row, column);
  GRADC_NEXT_OP(GRADC_EACH_VECTOR(source));
}

void save(GRADC_CHAIN_PARAMETERS) {
  const Sink sink{locate(operands[op->a], row, column)};
  GRADC_EACH_VECTOR(sink);
  GRADC_NEXT_OP(GRADC_VECTORS);
}

HWY_NOINLINE void store_end_of_row(GRADC_CHAIN_PARAMETERS) {
  {
    float whole[kChunk];
    const Sink sink{whole};
    GRADC_EACH_VECTOR(sink);
    float* target = locate(operands[op->a], row, column);
    const int64_t count = left / 4;
    if (count < kLanes) {
      std::memcpy(target, whole, left);
    } else {
      // The last vector overlaps the one before it.
      for (int64_t done = 0; done < count; done += kLanes) {
        const int64_t start = HWY_MIN(done, count - kLanes);
        hn::StoreU(hn::LoadU(kFloats, whole + start), kFloats, target + start);
      }
    }
    const VectorSource reload(Operand{reinterpret_cast<std::byte*>(whole)}, 0, 0);
    v0 = reload(v0, 0), v1 = reload(v1, 1), v2 = reload(v2, 2), v3 = reload(v3, 3);
    v4 = reload(v4, 4), v5 = reload(v5, 5), v6 = reload(v6, 6), v7 = reload(v7, 7);
  }
  GRADC_NEXT_OP(GRADC_VECTORS);
}

void store(GRADC_CHAIN_PARAMETERS) {
  if (left < kChunkBytes) return store_end_of_row(op, operands, row, column, left, GRADC_VECTORS);
  save(op, operands, row, column, left, GRADC_VECTORS);
}

// With the accumulator as both arguments.
template <Function kFunction, bool kIsFloat>
void apply_alone(GRADC_CHAIN_PARAMETERS) {
  const auto result = [](Floats x, int /*index*/) HWY_ATTR __attribute__((always_inline)) {
    return compute<kFunction, kIsFloat>(x, x);
  };
  GRADC_NEXT_OP(GRADC_EACH_VECTOR(result));
}

template <Function kFunction, bool kIsFloat, class Source, bool kFlips>
GRADC_READS_MARGINS void apply(GRADC_CHAIN_PARAMETERS) {
  const Source source(operands[op->a], row, column);
  const auto result = [source](Floats x, int index) HWY_ATTR __attribute__((always_inline)) {
    const Floats y = source(x, index);
    return compute<kFunction, kIsFloat>(kFlips ? y : x, kFlips ? x : y);
  };
  GRADC_NEXT_OP(GRADC_EACH_VECTOR(result));
}

template <class SourceA, class SourceB>
GRADC_READS_MARGINS void select(GRADC_CHAIN_PARAMETERS) {
  const SourceA a(operands[op->a], row, column);
  const SourceB b(operands[op->b], row, column);
  const auto result = [ a, b ](Floats x, int index) HWY_ATTR __attribute__((always_inline)) {
    return where(x, a(x, index), b(x, index));
  };
  GRADC_NEXT_OP(GRADC_EACH_VECTOR(result));
}

template <DType kFrom, DType kTo>
void convert_op(GRADC_CHAIN_PARAMETERS) {
  const auto result = [](Floats x, int /*index*/) HWY_ATTR __attribute__((always_inline)) {
    return convert<kFrom, kTo>(x);
  };
  GRADC_NEXT_OP(GRADC_EACH_VECTOR(result));
}

template <Function kFunction>
HWY_INLINE Floats fold(Floats a, Floats b, Floats c, Floats d, Floats e, Floats f, Floats g, Floats h) {
  return on_floats<kFunction>(on_floats<kFunction>(on_floats<kFunction>(a, b), on_floats<kFunction>(c, d)),
                              on_floats<kFunction>(on_floats<kFunction>(e, f), on_floats<kFunction>(g, h)));
}

template <Function kFunction>
HWY_INLINE float fold_lanes(Floats x) {
  if constexpr (kFunction == Function::Add) return hn::GetLane(hn::SumOfLanes(kFloats, x));
  if (!hn::AllFalse(kFloats, hn::IsNaN(x))) return std::numeric_limits<float>::quiet_NaN();
  return hn::GetLane(kFunction == Function::Max ? hn::MaxOfLanes(kFloats, x) : hn::MinOfLanes(kFloats, x));
}

template <Function kFunction>
void reduce_row(GRADC_CHAIN_PARAMETERS) {
  constexpr float kIdentity = kFunction == Function::Add ? 0 : kFunction == Function::Max ? -kInfinity : kInfinity;
  float* partial = locate(operands[op->b], 0, 0);
  Floats result;
  if (left >= kChunkBytes) {
    result = fold<kFunction>(GRADC_VECTORS);
  } else {
    const Floats past_end = hn::Iota(kFloats, 0) - splat(static_cast<float>(left / 4));
    const auto masked = [past_end](Floats x, int index) HWY_ATTR __attribute__((always_inline)) {
      return hn::IfThenElse(past_end < splat(static_cast<float>(-index * kLanes)), x, splat(kIdentity));
    };
    result = fold<kFunction>(GRADC_EACH_VECTOR(masked));
  }
  if (column != 0) result = on_floats<kFunction>(hn::LoadU(kFloats, partial), result);
  if (left > kChunkBytes) {
    hn::StoreU(result, kFloats, partial);
  } else {
    *locate(operands[op->a], row, 0) = fold_lanes<kFunction>(result);
  }
  GRADC_NEXT_OP(GRADC_VECTORS);
}

template <Function kFunction>
void fold_rows(GRADC_CHAIN_PARAMETERS) {
  if (row == 0) return save(op, operands, row, column, left, GRADC_VECTORS);
  float* partial = locate(operands[op->a], 0, column);
  const auto update = [partial](Floats x, int index) HWY_ATTR __attribute__((always_inline)) {
    hn::StoreU(on_floats<kFunction>(hn::LoadU(kFloats, partial + index * kLanes), x), kFloats,
               partial + index * kLanes);
  };
  GRADC_EACH_VECTOR(update);
  GRADC_NEXT_OP(GRADC_VECTORS);
}

template <Function kFunction, bool kIsFloat>
Handler choose_form(const ChainOp::Choice& choice) {
  using enum Function;
  if constexpr (arity(kFunction) == 1) {
    return apply_alone<kFunction, kIsFloat>;
  } else {
    constexpr bool kIsOrdered =
        kFunction == Sub || kFunction == Div || kFunction == Lt || kFunction == Le || kFunction == Hash ||
        (kIsFloat && (kFunction == Max || kFunction == Min));  // These two differ in the sign of a zero.
    if (choice.kind == Kind::ApplyFlip) {
      return choice.a_is_scalar ? apply<kFunction, kIsFloat, ScalarSource, kIsOrdered>
                                : apply<kFunction, kIsFloat, VectorSource, kIsOrdered>;
    }
    return choice.a_is_scalar ? apply<kFunction, kIsFloat, ScalarSource, false>
                              : apply<kFunction, kIsFloat, VectorSource, false>;
  }
}

template <bool kIsFloat, Function... kFunctions>
Handler choose_among(const ChainOp::Choice& choice) {
  Handler handler = nullptr;
  ((handler = choice.function == kFunctions ? choose_form<kFunctions, kIsFloat>(choice) : handler), ...);
  return handler;
}

Handler choose_apply(const ChainOp::Choice& choice) {
  using enum Function;
  if (choice.function == Where) {
    if (choice.a_is_scalar) {
      return choice.b_is_scalar ? select<ScalarSource, ScalarSource> : select<ScalarSource, VectorSource>;
    }
    return choice.b_is_scalar ? select<VectorSource, ScalarSource> : select<VectorSource, VectorSource>;
  }
  if (choice.type == DType::F32) {
    return choose_among<true, Neg, Abs, Sign, Sqrt, Rsqrt, Exp, Log, Expm1, Log1p, Tanh, Sigmoid, Erf, Floor, Ceil,
                        Round, Add, Sub, Mul, Div, Max, Min, Eq, Ne, Lt, Le>(choice);
  }
  return choose_among<false, Not, And, Or, Xor, Add, Sub, Mul, Max, Min, Eq, Ne, Lt, Le, Hash>(choice);
}

Handler choose_convert(DType from, DType to) {
  using enum DType;
  if (from == Bool) return to == F32 ? convert_op<Bool, F32> : convert_op<Bool, I32>;
  if (to == Bool) return from == F32 ? convert_op<F32, Bool> : convert_op<I32, Bool>;
  return from == I32 ? convert_op<I32, F32> : nullptr;
}

template <Function kFunction>
Handler choose_reduction(Kind kind) {
  return kind == Kind::ReduceRow ? reduce_row<kFunction> : fold_rows<kFunction>;
}

Handler choose_handler(const ChainOp::Choice& choice) {
  if (size_of(choice.type) == 8 || size_of(choice.result) == 8) return nullptr;
  switch (choice.kind) {
    case Kind::Load: return choice.a_is_scalar ? load<ScalarSource> : load<VectorSource>;
    case Kind::Save: return save;
    case Kind::Store: return store;
    case Kind::Apply:
    case Kind::ApplyFlip: return choose_apply(choice);
    case Kind::Square: return apply_alone<Function::Mul, true>;
    case Kind::Convert: return choose_convert(choice.type, choice.result);
    case Kind::ReduceRow:
    case Kind::FoldRows:
      if (choice.type != DType::F32 || choice.function == Function::Mul) return nullptr;
      if (choice.function == Function::Add) return choose_reduction<Function::Add>(choice.kind);
      return choice.function == Function::Max ? choose_reduction<Function::Max>(choice.kind)
                                              : choose_reduction<Function::Min>(choice.kind);
    case Kind::End: return end;
  }
  return nullptr;
}

ChainOp::Code choose(const ChainOp::Choice& choice) { return reinterpret_cast<ChainOp::Code>(choose_handler(choice)); }

void run(const ChainOp* ops, const Operand* operands, int64_t rows, int64_t columns) {
  const auto first = reinterpret_cast<Handler>(ops->code);
  const Floats zero = splat(0);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < 4 * columns; column += kChunkBytes) {
      first(ops, operands, row, column, 4 * columns - column, zero, zero, zero, zero, zero, zero, zero, zero);
    }
  }
}

}  // namespace

ChainRoutines chain_routines() { return {kChunk, choose, run}; }

}  // namespace gradc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
