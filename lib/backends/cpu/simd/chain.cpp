// Runs chains. A handler does one op, or a few in a row, and ends by calling the next with the same arguments, which
// compiles to a jump.
#include "backends/cpu/simd/interleave.h"
// After the options.
#include "backends/cpu/dispatch.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/chain.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/chain_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradc::cpu::HWY_NAMESPACE {
namespace {

using Kind = ChainOp::Kind;
using Choice = ChainOp::Choice;

constexpr int64_t kLapBytes = 32 * kChunkBytes;

// Eight vectors are as many as the x86-64 and AArch64 calling conventions pass in registers.
using Handler = void (*)(const BoundOp* op, int64_t row, int64_t column, int64_t left, Floats, Floats, Floats, Floats,
                         Floats, Floats, Floats, Floats);

template <class First, class... Rest>
GRADC_READS_MARGINS HWY_NOINLINE void handler(const BoundOp* op, int64_t row, int64_t column, int64_t left, Floats v0,
                                              Floats v1, Floats v2, Floats v3, Floats v4, Floats v5, Floats v6,
                                              Floats v7) {
  if constexpr ((kNeedsWholeChunk<First> || ... || kNeedsWholeChunk<Rest>)) {
    // At the end of a row the ops run one by one, each by its own handler.
    if (HWY_UNLIKELY(left < kChunkBytes))
      return handler<typename AtEndOfRow<First>::Op>(op, row, column, left, v0, v1, v2, v3, v4, v5, v6, v7);
  }
  Floats v[kChunkVectors] = {v0, v1, v2, v3, v4, v5, v6, v7};
  op += First::run({op, row, column, left}, v);
  ((op += Rest::run({op, row, column, left}, v)), ...);
  // Passed straight from the array, they would also be stored to it.
  v0 = v[0], v1 = v[1], v2 = v[2], v3 = v[3], v4 = v[4], v5 = v[5], v6 = v[6], v7 = v[7];
  reinterpret_cast<Handler>(op->code)(op, row, column, left, v0, v1, v2, v3, v4, v5, v6, v7);
}

// Starts the next chunk at the first op, which its operand points to. It returns to `run` now and then, which bounds
// the stack in a build where calls do not become jumps.
HWY_INLINE void end(const BoundOp* op, int64_t row, int64_t column, int64_t left, Floats v0, Floats v1, Floats v2,
                    Floats v3, Floats v4, Floats v5, Floats v6, Floats v7) {
  column += kChunkBytes;
  if (left <= kChunkBytes || (column & (kLapBytes - 1)) == 0) return;
  const BoundOp* first = as<BoundOp>(op->operand.data);
  reinterpret_cast<Handler>(first->code)(first, row, column, left - kChunkBytes, v0, v1, v2, v3, v4, v5, v6, v7);
}

// Runs all of a chain's Prefetches and its End, which would otherwise each take a jump.
template <int kParts>
void prefetch(const BoundOp* op, int64_t row, int64_t column, int64_t left, Floats v0, Floats v1, Floats v2, Floats v3,
              Floats v4, Floats v5, Floats v6, Floats v7) {
  constexpr int64_t kStep = (kChunkBytes + kParts - 1) / kParts;
  const uint64_t done = static_cast<uint64_t>(column) / kChunkBytes * kStep;
  const ChainOp::Code code = op->code;
  do {
#pragma GCC unroll 8
    for (int64_t i = 0; i < kStep; i += kCacheLine) __builtin_prefetch(op->operand.data + done + i, 0, 2);
  } while ((++op)->code == code);
  end(op, row, column, left, v0, v1, v2, v3, v4, v5, v6, v7);
}

template <Function kFunction, bool kIsFloat>
Handler choose_form(const Choice& choice) {
  using enum Function;
  if constexpr (std::is_void_v<decltype(compute<kFunction, kIsFloat>(splat(0), splat(0)))>) {
    return nullptr;
  } else if constexpr (arity(kFunction) == 1) {
    return handler<Unary<kFunction, kIsFloat>>;
  } else {
    // The order of floats shows in the sign of a zero that is their Max or Min.
    constexpr bool kCommutes = kFunction == Add || kFunction == Mul || kFunction == Eq || kFunction == Ne ||
                               kFunction == And || kFunction == Or || kFunction == Xor ||
                               (!kIsFloat && (kFunction == Max || kFunction == Min));
    if (choice.kind == Kind::ApplyFlip) {
      return choice.a_is_scalar ? handler<Binary<kFunction, kIsFloat, ScalarSource, !kCommutes>>
                                : handler<Binary<kFunction, kIsFloat, VectorSource, !kCommutes>>;
    }
    return choice.a_is_scalar ? handler<Binary<kFunction, kIsFloat, ScalarSource>>
                              : handler<Binary<kFunction, kIsFloat, VectorSource>>;
  }
}

template <class A>
Handler choose_select(const Choice& choice) {
  return choice.b_is_scalar ? handler<Select<A, ScalarSource>> : handler<Select<A, VectorSource>>;
}

Handler choose_apply(const Choice& choice) {
  if (choice.function == Function::Where)
    return choice.a_is_scalar ? choose_select<ScalarSource>(choice) : choose_select<VectorSource>(choice);
  return for_function<Handler>(choice.function, [&]<Function kFunction>() {
    return choice.type == DType::F32 ? choose_form<kFunction, true>(choice) : choose_form<kFunction, false>(choice);
  });
}

Handler choose_convert(DType from, DType to) {
  using enum DType;
  if (from == Bool) return to == F32 ? handler<Convert<Bool, F32>> : handler<Convert<Bool, I32>>;
  if (to == Bool) return from == F32 ? handler<Convert<F32, Bool>> : handler<Convert<I32, Bool>>;
  return from == I32 ? handler<Convert<I32, F32>> : handler<Convert<F32, I32>>;
}

template <Function kFunction, bool kIsFloat = true>
Handler choose_reduction(const Choice& choice) {
  if (choice.kind == Kind::FoldRows) return handler<FoldRows<kFunction, kIsFloat>>;
  return kIsFloat ? handler<ReduceRow<kFunction>> : nullptr;
}

constexpr Handler kPrefetches[ChainOp::kMostParts] = {prefetch<1>, prefetch<2>, prefetch<3>, prefetch<4>};

Handler choose_alone(const Choice& choice) {
  using enum Function;
  if (size_of(choice.type) == 8 || size_of(choice.result) == 8) return nullptr;
  switch (choice.kind) {
    case Kind::Load: return choice.a_is_scalar ? handler<Load<ScalarSource>> : handler<Load<VectorSource>>;
    case Kind::Save: return handler<Save>;
    case Kind::Store: return handler<Store>;
    case Kind::Stream: return handler<Stream>;
    case Kind::Apply:
    case Kind::ApplyFlip: return choose_apply(choice);
    case Kind::Square: return handler<Square>;
    case Kind::Convert: return choose_convert(choice.type, choice.result);
    case Kind::Narrow: return nullptr;
    case Kind::ReduceRow:
    case Kind::FoldRows:
      if (choice.type != DType::F32) {
        if (choice.function == Add) return choose_reduction<Add, false>(choice);
        return choice.function == Min ? choose_reduction<Min, false>(choice) : nullptr;
      }
      if (choice.function == Add) return choose_reduction<Add>(choice);
      if (choice.function == Max) return choose_reduction<Max>(choice);
      return choice.function == Min ? choose_reduction<Min>(choice) : nullptr;
    case Kind::SumSquares: return handler<SumSquares>;
    case Kind::SumProducts: return handler<SumProducts>;
    case Kind::Prefetch: return kPrefetches[choice.parts - 1];
    case Kind::Argument:
    case Kind::End: return end;
  }
  return nullptr;
}

// The cheapest ops cost less than the jump between them. So an addition, subtraction or multiplication shares its
// handler with a load before it and with a store or a sum after it, or else with another of its kind.
template <class... Cheap>
class Joiner {
 public:
  static Handler join(const ChainOp* op) {
    Handler joined = nullptr;
    if (is<Load<VectorSource>>(op)) {
      ((joined = is<Cheap>(op + 1) ? with_ending<Load<VectorSource>, Cheap>(op + 2) : joined), ...);
      return joined != nullptr ? joined : with_ending<Load<VectorSource>>(op + 1);
    }
    ((joined = is<Cheap>(op) ? with_next<Cheap>(op + 1) : joined), ...);
    return joined;
  }

 private:
  using Sum = ReduceRow<Function::Add>;

  template <class Op>
  static bool is(const ChainOp* op) {
    return reinterpret_cast<Handler>(op->code) == handler<Op>;
  }

  template <class... Ops>
  static Handler with_ending(const ChainOp* next) {
    if (is<Save>(next) || is<Store>(next)) return handler<Ops..., Store>;
    if (is<Stream>(next)) return handler<Ops..., Stream>;
    if (is<SumSquares>(next)) return handler<Ops..., SumSquares>;
    if (is<SumProducts>(next)) return handler<Ops..., SumProducts>;
    return is<Sum>(next) ? handler<Ops..., Sum> : handler<Ops...>;
  }

  template <class First>
  static Handler with_next(const ChainOp* next) {
    Handler joined = with_ending<First>(next);
    ((joined = is<Cheap>(next) ? handler<First, Cheap> : joined), ...);
    return joined;
  }
};

ChainOp::Code choose(const Choice& choice) { return reinterpret_cast<ChainOp::Code>(choose_alone(choice)); }

void join([[maybe_unused]] std::span<ChainOp> ops) {
#if HWY_TARGET != HWY_SCALAR  // There it is not worth its time to compile.
  using enum Function;
  using Cheap =
      Joiner<Binary<Add, true, ScalarSource>, Binary<Add, true, VectorSource>, Binary<Sub, true, ScalarSource>,
             Binary<Sub, true, VectorSource>, Binary<Sub, true, VectorSource, true>, Binary<Mul, true, ScalarSource>,
             Binary<Mul, true, VectorSource>, Square>;
  for (ChainOp& op : ops) {
    if (const Handler joined = Cheap::join(&op)) op.code = reinterpret_cast<ChainOp::Code>(joined);
  }
#endif
}

void run(std::span<const ChainOp> ops, const Operand* operands, BoundOp* bound, int64_t rows, int64_t columns) {
  for (size_t i = 0; i < ops.size(); ++i) {
    const Operand& operand = operands[ops[i].operand];
    bound[i] = {ops[i].code, {operand.data, operand.pitch, operand.column_mask}};
  }
  bound[ops.size() - 1].operand.data = reinterpret_cast<std::byte*>(bound);
  const auto first = reinterpret_cast<Handler>(bound->code);
  const Floats zero = splat(0);
  for (int64_t row = 0;;) {
    for (int64_t column = 0; column < 4 * columns; column += kLapBytes) {
      first(bound, row, column, 4 * columns - column, zero, zero, zero, zero, zero, zero, zero, zero);
    }
    if (++row == rows) break;
    for (size_t i = 0; i + 1 < ops.size(); ++i) bound[i].operand.data += bound[i].operand.pitch;
  }
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // GCC leaves this out after a call that passes vectors, and the caller's next SSE instruction then takes 100 cycles.
  _mm256_zeroupper();
#endif
}

}  // namespace

Loop loop_on_lanes(Function function, DType type);

ChainRoutines chain_routines() { return {kChunk, choose, join, run, loop_on_lanes}; }

}  // namespace gradc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
