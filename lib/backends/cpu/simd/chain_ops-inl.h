// The ops of a chain. Each `run` works on the accumulator `v` and returns how many entries of the list it takes up.
// Highway includes this once for each target.
#if defined(GRADC_CPU_SIMD_CHAIN_OPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADC_CPU_SIMD_CHAIN_OPS_INL_H
#undef GRADC_CPU_SIMD_CHAIN_OPS_INL_H
#else
#define GRADC_CPU_SIMD_CHAIN_OPS_INL_H
#endif

#include <type_traits>

#include "backends/cpu/memory.h"
#include "backends/cpu/simd/lanes-inl.h"
#include "backends/cpu/simd/routines.h"

// Written out, because GCC keeps an array in registers only if its indices are constant from the start.
#define GRADC_FOR_VECTOR(index, ...) \
  {                                  \
    constexpr int i = index;         \
    __VA_ARGS__;                     \
  }
#define GRADC_FOR_EACH_VECTOR(...) \
  GRADC_FOR_VECTOR(0, __VA_ARGS__) \
  GRADC_FOR_VECTOR(1, __VA_ARGS__) \
  GRADC_FOR_VECTOR(2, __VA_ARGS__) \
  GRADC_FOR_VECTOR(3, __VA_ARGS__) \
  GRADC_FOR_VECTOR(4, __VA_ARGS__) \
  GRADC_FOR_VECTOR(5, __VA_ARGS__) GRADC_FOR_VECTOR(6, __VA_ARGS__) GRADC_FOR_VECTOR(7, __VA_ARGS__)

HWY_BEFORE_NAMESPACE();
namespace gradc::cpu::HWY_NAMESPACE {

constexpr int kChunkVectors = 8;
constexpr int64_t kChunk = kChunkVectors * kLanes;
constexpr int64_t kChunkBytes = 4 * kChunk;

struct At {
  const BoundOp* op;
  int64_t row;
  int64_t column;  // In bytes from the start of the row.
  int64_t left;    // In bytes to its end.

  HWY_INLINE float* start(int operand = 0) const { return as<float>(op[operand].operand.data); }
  HWY_INLINE float* chunk(int operand = 0) const {
    return as<float>(op[operand].operand.data + (column & op[operand].operand.column_mask));
  }
};

struct VectorSource {
  const float* values;
  HWY_INLINE explicit VectorSource(At at, int operand = 0) : values(at.chunk(operand)) {}
  HWY_INLINE Floats operator[](int index) const { return hn::LoadU(kFloats, values + index * kLanes); }
};

struct ScalarSource {
  Floats value;
  HWY_INLINE explicit ScalarSource(At at, int operand = 0) : value(splat(*at.start(operand))) {}
  HWY_INLINE Floats operator[](int /*index*/) const { return value; }
};

template <Function kFunction, bool kIsFloat>
HWY_INLINE auto compute(Floats a, Floats b) {
  if constexpr (kIsFloat) {
    return on_floats<kFunction>(a, b);
  } else {
    return on_integers<kFunction>(a, b);
  }
}

template <class Source>
struct Load {
  static HWY_INLINE int run(At at, Floats* v) {
    const Source source(at);
    GRADC_FOR_EACH_VECTOR(v[i] = source[i]);
    return 1;
  }
};

struct Save {
  static HWY_INLINE int run(At at, Floats* v) {
    float* target = at.chunk();
    GRADC_FOR_EACH_VECTOR(hn::StoreU(v[i], kFloats, target + i * kLanes));
    return 1;
  }
};

struct Store : Save {};

struct Stream {
  static HWY_INLINE int run(At at, Floats* v) {
    float* target = at.chunk();
    GRADC_FOR_EACH_VECTOR(hn::Stream(v[i], kFloats, target + i * kLanes));
    return 1;
  }
};

struct StoreEnd {
  static HWY_INLINE int run(At at, Floats* v) {
    float* target = at.chunk();
    const int64_t count = at.left / 4;
    Floats last = v[0];
    GRADC_FOR_EACH_VECTOR(if ((i + 1) * kLanes <= count) hn::StoreU(v[i], kFloats, target + i * kLanes);
                          if (i * kLanes <= count) last = v[i]);
    store_first(last, count % kLanes, target + count / kLanes * kLanes);
    return 1;
  }
};

// Division is too slow to spend on idle vectors, as it would be on the one value that each row of a tile has.
template <Function kFunction>
HWY_INLINE bool computes_one_vector(At at) {
  using enum Function;
  return (kFunction == Div || kFunction == Sqrt || kFunction == Rsqrt) && HWY_UNLIKELY(at.left <= 4 * kLanes);
}

template <Function kFunction, bool kIsFloat>
struct Unary {
  static HWY_INLINE int run(At at, Floats* v) {
    if (computes_one_vector<kFunction>(at)) {
      v[0] = compute<kFunction, kIsFloat>(v[0], v[0]);
    } else {
      GRADC_FOR_EACH_VECTOR(v[i] = compute<kFunction, kIsFloat>(v[i], v[i]));
    }
    return 1;
  }
};

using Square = Unary<Function::Mul, true>;

template <Function kFunction, bool kIsFloat, class Source, bool kFlips = false>
struct Binary {
  static HWY_INLINE Floats apply(Floats v, Floats a) {
    return compute<kFunction, kIsFloat>(kFlips ? a : v, kFlips ? v : a);
  }

  static HWY_INLINE int run(At at, Floats* v) {
    const Source source(at);
    if (computes_one_vector<kFunction>(at)) {
      v[0] = apply(v[0], source[0]);
    } else {
      GRADC_FOR_EACH_VECTOR(v[i] = apply(v[i], source[i]));
    }
    return 1;
  }
};

template <class A, class B>
struct Select {
  static HWY_INLINE int run(At at, Floats* v) {
    const A a(at);
    const B b(at, 1);
    GRADC_FOR_EACH_VECTOR(v[i] = where(v[i], a[i], b[i]));
    return 2;
  }
};

template <DType kFrom, DType kTo>
struct Convert {
  static HWY_INLINE int run(At /*at*/, Floats* v) {
    GRADC_FOR_EACH_VECTOR(v[i] = convert<kFrom, kTo>(v[i]));
    return 1;
  }
};

// In the order of the machine code. That of Highway's own sum changes with its version.
template <class Tag = FloatTag>
HWY_INLINE float sum_by_halves(hn::Vec<Tag> x) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (hn::MaxLanes(Tag()) > 1) {
    using Half = hn::Half<Tag>;
    return sum_by_halves<Half>(hn::LowerHalf(Half(), x) + hn::UpperHalf(Half(), x));
  }
#endif
  return hn::GetLane(x);
}

template <Function kFunction>
struct ReduceRow {
  static HWY_INLINE Floats fold(Floats a, Floats b) { return on_floats<kFunction>(a, b); }

  static HWY_INLINE float fold_lanes(Floats x) {
    if constexpr (kFunction == Function::Add) return sum_by_halves(x);
    if (!hn::AllFalse(kFloats, hn::IsNaN(x))) return std::numeric_limits<float>::quiet_NaN();
    return hn::GetLane(kFunction == Function::Max ? hn::MaxOfLanes(kFloats, x) : hn::MinOfLanes(kFloats, x));
  }

  static HWY_INLINE int run(At at, const Floats* v) {
    Floats result = fold(fold(fold(v[0], v[1]), fold(v[2], v[3])), fold(fold(v[4], v[5]), fold(v[6], v[7])));
    if (HWY_LIKELY(at.column != 0)) result = fold(hn::LoadU(kFloats, at.start(1)), result);
    if (HWY_LIKELY(at.left > kChunkBytes)) {
      hn::StoreU(result, kFloats, at.start(1));
    } else {
      *at.start() = fold_lanes(result);
    }
    return 2;
  }
};

template <Function kFunction>
struct ReduceEndOfRow {
  static HWY_INLINE int run(At at, const Floats* v) {
    using enum Function;
    constexpr float kIdentity = kFunction == Add ? 0 : kFunction == Max ? -kInfinity : kInfinity;
    const auto floats_left = at.left / 4;
    const Floats count = splat(static_cast<float>(floats_left));
    Floats masked[kChunkVectors];
    GRADC_FOR_EACH_VECTOR(masked[i] = hn::IfThenElse(lane_numbers(i) < count, v[i], splat(kIdentity)));
    return ReduceRow<kFunction>::run(at, masked);
  }
};

// Multiplies a copy of the accumulator, so that several sums can use a value without its being saved.
template <class Multiply, int kFactors, class Sum = ReduceRow<Function::Add>>
struct SumOf {
  static HWY_INLINE int run(At at, const Floats* v) {
    Floats terms[kChunkVectors];
    GRADC_FOR_EACH_VECTOR(terms[i] = v[i]);
    Multiply::run({at.op + 2, at.row, at.column, at.left}, terms);
    return Sum::run(at, terms) + kFactors;
  }
};

using SumSquares = SumOf<Square, 0>;
using SumProducts = SumOf<Binary<Function::Mul, true, VectorSource>, 1>;

template <Function kFunction, bool kIsFloat>
struct FoldRows {
  static HWY_INLINE int run(At at, Floats* v) {
    if (at.row == 0) return Save::run(at, v);
    float* partial = at.chunk();
    GRADC_FOR_EACH_VECTOR(hn::StoreU(compute<kFunction, kIsFloat>(hn::LoadU(kFloats, partial + i * kLanes), v[i]),
                                     kFloats, partial + i * kLanes));
    return 1;
  }
};

// What to run in place of an op where the row ends within the chunk.
template <class Whole>
struct AtEndOfRow {
  using Op = Whole;
};
template <>
struct AtEndOfRow<Store> {
  using Op = StoreEnd;
};
template <>
struct AtEndOfRow<Stream> {
  using Op = StoreEnd;
};
template <Function kFunction>
struct AtEndOfRow<ReduceRow<kFunction>> {
  using Op = ReduceEndOfRow<kFunction>;
};
template <class Multiply, int kFactors>
struct AtEndOfRow<SumOf<Multiply, kFactors>> {
  using Op = SumOf<Multiply, kFactors, ReduceEndOfRow<Function::Add>>;
};

template <class Op>
constexpr bool kNeedsWholeChunk = !std::is_same_v<typename AtEndOfRow<Op>::Op, Op>;

}  // namespace gradc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
