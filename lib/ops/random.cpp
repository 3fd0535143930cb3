// Devices differ in the last bits of a logarithm, a root or a quotient. So bits become numbers by tables, sums and
// products alone, and each of those is rounded, which the reference would otherwise put off.
#include "ops/random.h"

#include <array>
#include <cmath>
#include <numbers>

#include "graph/loops.h"
#include "ops/composites.h"
#include "ops/families.h"
#include "ops/row_check.h"
#include "support/error.h"
#include "support/hashes.h"

namespace gradc {
namespace {

constexpr int64_t kFractionLevels = 1 << 24;  // As many as f32 has digits for.

Value rounded(Value x) { return cast(x, x.dtype()); }

Value numbered(Graph& graph, const Shape& shape) {
  const int64_t count = element_count(shape);
  return reshape(iota(graph, count > INT32_MAX ? DType::I64 : DType::I32, count), shape);
}

// Independent i32 words, of one shape.
class RandomWords {
 public:
  RandomWords(OpCall& call, const Shape& shape)
      : counter_(call.environment().random_counter()),
        stream_(splitmix64(call.environment().seed(), fingerprint(call.name()))),
        positions_(convert(numbered(call.graph(), shape), DType::I32)),
        scrambled_(hash_positions(next_key(), shape)) {}

  // One key of 32 bits would come round again within a long run, so each word depends on two.
  Value next() { return hash(scrambled_, next_key() + positions_); }

  // In [0, 1), from the low 24 bits of `word`, and for f64 a further word.
  Value fraction(Value word, DType dtype) {
    constexpr int64_t kFinerLevels = 1 << 29;
    const Value coarse = convert(word & (kFractionLevels - 1), dtype) * (1.0 / kFractionLevels);
    if (dtype != DType::F64) return coarse;
    return coarse + convert(next() & (kFinerLevels - 1), dtype) * (1.0 / kFractionLevels / kFinerLevels);
  }

 private:
  Value next_key() { return key_for_pass(hash(counter_, static_cast<int32_t>(splitmix64(stream_, keys_++)))); }

  Value counter_;
  uint64_t stream_;
  uint64_t keys_ = 0;
  Value positions_;
  Value scrambled_;
};

// The inverse of a distribution function, as parabolas that follow it to the precision of f32. Each half of the
// probability is cut into octaves that halve towards its tail, and each octave into equal pieces.
class QuantileTable {
 public:
  // `quantile` gives the value that has a probability of `tail` above it, or else below it.
  explicit QuantileTable(double (*quantile)(double tail, bool above)) {
    for (Tensor& coefficients : coefficients_) coefficients = Tensor(DType::F32, {kOctaves * 2 * kPieces});
    for (int64_t entry = 0; entry < coefficients_[0].size(); ++entry) {
      const auto octave = static_cast<int>(entry / (2 * kPieces));
      const auto at = [&](double t) {
        const double tail = std::ldexp(1 + (static_cast<double>(entry % kPieces) + t) / kPieces, -2 - octave);
        return quantile(tail, (entry & kPieces) != 0);
      };
      const auto [start, middle, end] = std::array{at(0), at(0.5), at(1)};
      coefficients_[0].set(entry, Scalar::of_real(start));
      coefficients_[1].set(entry, Scalar::of_real(4 * middle - 3 * start - end));
      coefficients_[2].set(entry, Scalar::of_real(2 * (start + end) - 4 * middle));
    }
  }

  Value draw(OpCall& call, const Shape& shape, DType dtype) const {
    RandomWords words(call, shape);
    // The lowest bit that is set is the octave. Its logarithm is nearly whole, so every device rounds it alike.
    const Value bits = words.next() | (1 << (kOctaves - 1));
    const Value octave = apply(Function::Round, {log(convert(bits & -bits, DType::F32)) * std::numbers::log2e});
    const Value word = words.next();
    const Value piece = convert(word & ((2 * kPieces - 1) * kFractionLevels), DType::F32) * (1.0 / kFractionLevels);
    const Value entry = reshape(convert(octave * (2 * kPieces) + piece, DType::I32), {word.size()});
    const auto coefficient = [&](size_t power) {
      return convert(reshape(gather(constant(call.graph(), coefficients_[power]), entry, 0), shape), dtype);
    };
    const Value t = words.fraction(word, dtype);
    const Value slope = rounded(coefficient(1) + rounded(t * coefficient(2)));
    return rounded(coefficient(0) + rounded(t * slope));
  }

 private:
  static constexpr int64_t kOctaves = 31;
  static constexpr int64_t kPieces = 64;

  std::array<Tensor, 3> coefficients_;
};

// By Newton's method on the logarithm of the tail, which is concave, from a start that is too far out.
double normal_quantile(double tail, bool above) {
  constexpr int kSteps = 6;
  double z = std::sqrt(-2 * std::log(2 * tail));
  for (int step = 0; step < kSteps; ++step) {
    const double beyond = std::erfc(z / std::numbers::sqrt2) / 2;
    z += std::log(beyond / tail) * beyond * std::sqrt(2 * std::numbers::pi) * std::exp(z * z / 2);
  }
  return above ? z : -z;
}

double gumbel_quantile(double tail, bool above) { return -std::log(above ? -std::log1p(-tail) : -std::log(tail)); }

double held_by(DType dtype, double number, std::string_view role) {
  const double held = Scalar::of_real(number).cast_to(dtype).real;
  if (!std::isfinite(held)) fail("{} is {}, which is not finite in {}", role, number, name_of(dtype));
  return held;
}

// The largest number of `dtype` that is below `high`, or `low` if there is none above that.
double just_below(double high, double low, DType dtype) {
  double below = high;
  for (double gap = high - std::nextafter(high, low); below == high && gap > 0; gap *= 2)
    below = Scalar::of_real(high - gap).cast_to(dtype).real;
  return below;
}

Value random_integers(RandomWords& words, DType dtype, double low, double high) {
  constexpr double kWidestRange = 0x1p53;
  if (low != std::trunc(low) || high != std::trunc(high) || low >= high)
    fail("{} values come from [low, high), so it needs integers with low < high", name_of(dtype));
  if (!fits_exactly(Scalar::of_real(low), dtype) || !fits_exactly(Scalar::of_real(high - 1), dtype))
    fail("the range [{}, {}) does not fit {}", low, high, name_of(dtype));
  if (high - low > kWidestRange) fail("the range [{}, {}) is past the limit of 2^53 values", low, high);
  const Value upper = convert(words.next() & INT32_MAX, DType::I64);
  const Value lower = convert(words.next(), DType::I64) & UINT32_MAX;
  return convert(apply(Function::Rem, {upper * 0x1p32 + lower, high - low}) + low, dtype);
}

Shape drawn_shape(OpCall& call) {
  Shape shape = call.integers("shape");
  within("attribute 'shape'", [&] { return element_count(shape); });
  return shape;
}

Value build_random_uniform(OpCall& call) {
  return random_uniform(call, drawn_shape(call), parse_dtype(call.text("dtype")), call.number("low"),
                        call.number("high"));
}

Value build_random_normal(OpCall& call) {
  return random_normal(call, drawn_shape(call), parse_dtype(call.text("dtype")), call.number("mean"),
                       call.number("std"));
}

}  // namespace

Value key_for_pass(Value key) {
  for (LoopBuilder* loop = key.graph().open_loop; loop != nullptr; loop = loop->outer()) {
    if (!loop->settings().is_branch()) key = hash(key, loop->pass());
  }
  return key;
}

Value hash_positions(Value key, const Shape& shape) {
  const Value positions = numbered(key.graph(), shape);
  if (positions.dtype() == DType::I32) return hash(key, positions);
  return hash(hash(key, convert(positions / 0x1p32, DType::I32)), convert(positions, DType::I32));
}

Value random_uniform(OpCall& call, const Shape& shape, DType dtype, double low, double high) {
  RandomWords words(call, shape);
  if (!is_float(dtype)) return random_integers(words, dtype, low, high);
  if (low > high) fail("low is {}, which is above high, {}", low, high);
  low = held_by(dtype, low, "low");
  high = held_by(dtype, high, "high");
  const double width = held_by(compute_type(dtype), high - low, "high - low");
  const Value drawn = rounded(low + rounded(width * words.fraction(words.next(), compute_type(dtype))));
  return cast(minimum(drawn, just_below(high, low, dtype)), dtype);
}

Value random_normal(OpCall& call, const Shape& shape, DType dtype, double mean, double deviation) {
  static const QuantileTable table(normal_quantile);
  if (!is_float(dtype)) fail("the dtype must be floating-point, not {}", name_of(dtype));
  if (deviation < 0) fail("the standard deviation {} is negative", deviation);
  const DType computed = compute_type(dtype);
  const Value scaled = held_by(computed, deviation, "the standard deviation") * table.draw(call, shape, computed);
  return cast(rounded(held_by(computed, mean, "the mean") + rounded(scaled)), dtype);
}

// With Gumbel noise added, each logit is the largest as often as the softmax says.
Value categorical(OpCall& call, Value logits) {
  static const QuantileTable table(gumbel_quantile);
  require_rank(logits, "logits", 1);
  if (logits.dim(-1) == 0) fail("logits has shape {}, so there is no class to draw", format_shape(logits.shape()));
  const Axes classes = {logits.rank() - 1};
  const Value peak = reduce(Function::Max, logits, classes);
  const Value noisy = rounded(rounded(logits - peak) + table.draw(call, logits.shape(), peak.dtype()));
  const Value drawn = position_of(noisy, reduce(Function::Max, noisy, classes), classes);
  const Value checked =
      unless_row(~(abs(peak) < INFINITY), "a row of logits holds NaN or +infinity, or nothing but -infinity", drawn);
  return squeeze(convert(checked, DType::I64), classes);
}

std::vector<Op> random_ops() {
  using enum AttributeType;
  return {
      {"random_uniform",
       "",
       {{"shape", Integers, "", true}, {"low", Number, "0"}, {"high", Number, "1"}, {"dtype", Text, "\"f32\""}},
       Typing::AsBuilt,
       "Floats or integers from [low, high), anew on each call and each pass of a loop.",
       build_random_uniform},
      {"random_normal",
       "",
       {{"shape", Integers, "", true}, {"mean", Number, "0"}, {"std", Number, "1"}, {"dtype", Text, "\"f32\""}},
       Typing::AsBuilt,
       "Normally distributed numbers, anew on each call and each pass of a loop.",
       build_random_normal},
      {"categorical",
       "logits",
       {},
       Typing::Float,
       "An i64 class for each row of logits[..., classes], drawn with the probabilities softmax(logits).",
       [](OpCall& call) { return categorical(call, call[0]); }},
  };
}

}  // namespace gradc
