#include "model/random.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "support/error.h"
#include "support/hashes.h"
#include "support/threads.h"

namespace gradc {
namespace {

using Kind = source::Random::Kind;

constexpr int64_t kBatch = 512;               // Elements drawn at once, in arrays that stay in L1.
constexpr int64_t kShare = int64_t{1} << 20;  // Elements that are worth a thread.

using Batch = std::array<double, kBatch>;

// The seed of a tensor's own SplitMix64 sequence, which can jump to any word.
uint64_t stream_of(uint64_t seed, std::string_view name) {
  uint64_t stream = splitmix64(seed, 0);
  for (const unsigned char byte : name) stream = splitmix64(stream + byte, 0);
  return stream;
}

// For a positive normal x = m 2^e with m near 1, by the series of 2 atanh((m - 1) / (m + 1)).
float logarithm(float x) {
  constexpr int32_t kRootHalf = 0x3f3504f3;
  const int32_t offset = std::bit_cast<int32_t>(x) - kRootHalf;
  const float mantissa = std::bit_cast<float>((offset & 0x7fffff) + kRootHalf);
  const float s = (mantissa - 1) / (mantissa + 1);
  const float q = s * s;
  const float series = 2 + q * (2.0F / 3 + q * (2.0F / 5 + q * (2.0F / 7 + q * (2.0F / 9))));
  return static_cast<float>(offset >> 23) * 0.693147182F + s * series;
}

// The Box-Muller transform, which makes a pair from each word. It draws the angle within a quarter turn, where short
// Taylor series are exact to f32, and two more bits choose the quarter.
void draw_normals(uint64_t stream, int64_t first, Batch& values) {
  std::array<uint64_t, kBatch / 2> words;
  for (size_t i = 0; i < words.size(); ++i) words[i] = splitmix64(stream, first / 2 + i);
  for (size_t i = 0; i < words.size(); ++i) {
    const auto low = static_cast<uint32_t>(words[i]);
    const float uniform = (static_cast<float>(static_cast<int32_t>(words[i] >> 33)) + 0.5F) * 0x1p-31F;
    const float radius = std::sqrt(-2 * logarithm(uniform));
    const float t = (static_cast<float>(static_cast<int32_t>(low) >> 8) + 0.5F) * (0x1p-23F * 0.785398185F);
    const float q = t * t;
    const float sine = t * (1 + q * (-1.0F / 6 + q * (1.0F / 120 + q * (-1.0F / 5040 + q * (1.0F / 362880)))));
    const float cosine = 1 + q * (-1.0F / 2 + q * (1.0F / 24 + q * (-1.0F / 720 + q * (1.0F / 40320))));
    const uint32_t along = std::bit_cast<uint32_t>(radius * cosine) ^ (low << 31);
    const auto across = std::bit_cast<uint32_t>(radius * sine);
    const uint32_t swap = (along ^ across) & (0U - ((low >> 1) & 1U));
    values[2 * i] = std::bit_cast<float>(along ^ swap);
    values[2 * i + 1] = std::bit_cast<float>(across ^ swap);
  }
}

void draw_uniforms(uint64_t stream, int64_t first, Batch& values) {
  for (int64_t i = 0; i < kBatch; ++i)
    values[i] = static_cast<double>(static_cast<int64_t>(splitmix64(stream, first + i) >> 11)) * 0x1p-53;
}

template <class Element, class Round>
void store_as(const Batch& values, int64_t first, int64_t count, Tensor& tensor, const Round& round) {
  Element* target = reinterpret_cast<Element*>(tensor.mutable_bytes().data()) + first;
  for (int64_t i = 0; i < count; ++i) target[i] = round(values[i]);
}

void store(const Batch& values, int64_t first, int64_t count, Tensor& tensor) {
  const auto to_float = [](double value) { return static_cast<float>(value); };
  if (tensor.dtype() == DType::F64)
    return store_as<double>(values, first, count, tensor, [](double value) { return value; });
  if (tensor.dtype() == DType::F32) return store_as<float>(values, first, count, tensor, to_float);
  const auto narrow = tensor.dtype() == DType::F16 ? float_to_f16 : float_to_bf16;
  store_as<uint16_t>(values, first, count, tensor, [&](double value) { return narrow(to_float(value)); });
}

// `source` is a Normal or a Uniform, and `first` is a multiple of kBatch.
void fill_reals(const source::Random& source, uint64_t stream, int64_t first, int64_t end, Tensor& tensor) {
  const bool is_normal = source.kind == Kind::Normal;
  const double offset = source.first;
  const double scale = is_normal ? source.second : source.second - source.first;
  Batch values;
  for (; first < end; first += kBatch) {
    (is_normal ? draw_normals : draw_uniforms)(stream, first, values);
    for (double& value : values) value = offset + scale * value;
    store(values, first, std::min(kBatch, end - first), tensor);
  }
}

void fill_integers(const source::Random& source, uint64_t stream, int64_t first, int64_t end, Tensor& tensor) {
  const auto low = static_cast<uint64_t>(Scalar::of_real(source.first).integer);
  const uint64_t range = static_cast<uint64_t>(Scalar::of_real(source.second).integer) - low;
  for (int64_t i = first; i < end; ++i) {
    const auto drawn = static_cast<uint64_t>((static_cast<__uint128_t>(splitmix64(stream, i)) * range) >> 64);
    tensor.set(i, Scalar::of_integer(static_cast<int64_t>(low + drawn)));
  }
}

// An initialiser as the Normal or Uniform that it stands for. As in PyTorch, the shape is [out, in, kernel...].
source::Random scale_by_fan(const source::Random& source, const Shape& shape) {
  if (source.kind == Kind::Normal || source.kind == Kind::Uniform) return source;
  const int64_t kernel = element_count(std::span(shape).subspan(2));
  const auto fan_in = static_cast<double>(shape[1] * kernel);
  const auto fan_out = static_cast<double>(shape[0] * kernel);
  const bool is_xavier = source.kind == Kind::XavierNormal || source.kind == Kind::XavierUniform;
  const double deviation = source.first / std::sqrt(is_xavier        ? (fan_in + fan_out) / 2
                                                    : source.fan_out ? fan_out
                                                                     : fan_in);
  if (source.kind == Kind::XavierNormal || source.kind == Kind::KaimingNormal) return {Kind::Normal, 0, deviation};
  const double bound = std::sqrt(3.0) * deviation;
  return {Kind::Uniform, -bound, bound};
}

void check_integer_range(const source::Random& source, DType dtype) {
  if (source.kind != Kind::Uniform) fail("only \"uniform\" can draw {} values", name_of(dtype));
  if (source.first != std::trunc(source.first) || source.second != std::trunc(source.second) ||
      source.first >= source.second) {
    fail("\"uniform\" draws {} values from [low, high), so it needs integers with low < high", name_of(dtype));
  }
  if (source.first < static_cast<double>(lowest_integer(dtype)) ||
      source.second > static_cast<double>(highest_integer(dtype)) + 1) {
    fail("the range [{}, {}) does not fit {}", source.first, source.second, name_of(dtype));
  }
}

}  // namespace

void check_random(const source::Random& source, DType dtype, size_t rank) {
  if (!std::isfinite(source.second - source.first)) fail("a random source needs finite numbers");
  if (!is_float(dtype)) return check_integer_range(source, dtype);
  if (source.kind == Kind::Normal) {
    if (source.second < 0) fail("the standard deviation {} is negative", source.second);
  } else if (source.kind == Kind::Uniform) {
    if (source.first > source.second) fail("the low end {} is above the high end {}", source.first, source.second);
  } else if (rank < 2) {
    fail("Xavier and Kaiming initialisers need a shape [out, in, ...] of at least two axes");
  } else if (source.first < 0) {
    fail("the gain {} is negative", source.first);
  }
}

Tensor draw_random(const source::Random& source, DType dtype, const Shape& shape, uint64_t seed,
                   std::string_view name) {
  check_random(source, dtype, shape.size());
  Tensor tensor(dtype, shape);
  if (tensor.size() == 0) return tensor;
  const source::Random plain = scale_by_fan(source, shape);
  const uint64_t stream = stream_of(seed, name);
  in_parallel(ceil_div(tensor.size(), kShare), tensor.size() / kShare, [&](int64_t share) {
    const int64_t first = share * kShare;
    (is_float(dtype) ? fill_reals : fill_integers)(plain, stream, first, std::min(first + kShare, tensor.size()),
                                                   tensor);
  });
  return tensor;
}

}  // namespace gradc
