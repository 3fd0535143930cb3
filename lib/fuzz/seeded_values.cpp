// Puts seeded values in the place of a user's data, so that a shrunken graph can be shared.
#include "fuzz/model_edits.h"

#include <algorithm>
#include <cmath>

#include <functional>
#include "fuzz/random_blocks.h"
#include "model/realize.h"
#include "numerics/scales.h"

namespace gradc::fuzz {
namespace {

constexpr int64_t kLongestListOfSizes = 8;
constexpr int64_t kSampled = 1 << 12;  // In elements.

double power_of_two_below(double size) { return size > 0 ? std::ldexp(1.0, std::ilogb(size)) : 0; }

// It stays within the data's own range, where indices are valid and nothing new overflows.
source::Random distribution_like(const Tensor& data) {
  numerics::RootMeanSquare sizes;
  bool has_negative = false;
  bool has_positive = false;
  for (const double value : data.reals()) {
    if (std::isfinite(value)) sizes.add(value);
    has_negative |= value < 0;
    has_positive |= value > 0;
  }
  const double typical = is_float(data.dtype()) ? std::min(2 * sizes.value(), sizes.largest()) : sizes.largest();
  const double reach = power_of_two_below(typical);
  // Integers are rounded down.
  const double high = (has_positive ? reach : 0) + (is_float(data.dtype()) ? 0 : 1);
  return {source::Random::Kind::Uniform, has_negative ? -reach : 0, high};
}

// Only whole blocks are replaced. A few of them show how large the weights are.
Tensor with_seeded_blocks(const Tensor& data, BlockFormat format, uint64_t seed, int64_t first, int64_t end) {
  const BlockTraits& block = traits_of(format);
  const int64_t blocks = data.size() / block.elements;
  const Tensor sample = data.reshaped({blocks, block.elements}).rows(0, std::min(blocks, kSampled / block.elements));
  const source::Random like = distribution_like(sample);
  Tensor mixed = random_blocks(format, data.shape(), std::max(-like.first, like.second), seed).stored();
  const Tensor old = data.stored();
  const int64_t kept_before = std::min(ceil_div(first, block.elements), blocks) * block.bytes;
  const int64_t kept_from = std::min(end / block.elements, blocks) * block.bytes;
  std::ranges::copy(old.bytes().first(kept_before), mixed.mutable_bytes().begin());
  std::ranges::copy(old.bytes().subspan(kept_from), mixed.mutable_bytes().begin() + kept_from);
  return Tensor::of_blocks(format, mixed, data.dtype());
}

Tensor with_seeded(const Tensor& data, const std::string& stream, int64_t first, int64_t end) {
  if (const auto format = data.format())
    return with_seeded_blocks(data, *format, std::hash<std::string>()(stream), first, end);
  const TensorDecl declared{stream, Role::Input, DType::F64, {data.size()}};
  DimBinder binder;
  const Tensor drawn = realize({.source = distribution_like(data)}, declared, binder, 0);
  Tensor mixed(data.dtype(), data.shape());
  for (int64_t i = 0; i < data.size(); ++i) {
    const double real = drawn.at(i).real;
    const Scalar seeded =
        is_float(data.dtype()) ? Scalar::of_real(real) : Scalar::of_real(std::floor(real)).cast_to(data.dtype());
    mixed.set(i, i >= first && i < end ? seeded : data.at(i));
  }
  return mixed;
}

TensorDecl& declaration_named(Case& model, const std::string& name) { return model.tensors[model.symbol(name).index]; }

}  // namespace

std::set<std::string> tensors_with_data(const Case& model) {
  std::set<std::string> names;
  for (const TensorDecl& tensor : model.tensors) {
    const auto* data = std::get_if<source::Data>(&tensor.source);
    const int64_t most_in_graph = tensor.role != Role::Constant ? 0 : is_float(tensor.dtype) ? 1 : kLongestListOfSizes;
    if (data != nullptr && data->values.size() > most_in_graph) names.insert(tensor.name);
  }
  for_each_supply(model.steps, [&](const Json& supply) {
    for (const auto& member : supply.as_object()) names.insert(member.first);
  });
  return names;
}

void seed_tensor(Case& model, const std::string& name, bool as_data) {
  TensorDecl& tensor = declaration_named(model, name);
  if (const auto* data = std::get_if<source::Data>(&tensor.source);
      data != nullptr && !as_data && is_float(tensor.dtype) && !data->values.format()) {
    const source::Random like = distribution_like(data->values.converted(tensor.dtype));
    tensor.source = like.first < like.second ? TensorSource(like) : source::Number{};
  }
  seed_elements(model, name, 0, INT64_MAX);
}

void seed_elements(Case& model, const std::string& name, int64_t first, int64_t end) {
  TensorDecl& tensor = declaration_named(model, name);
  int streams = 0;  // Each step gets other values, as a fault of replay needs.
  edit_data(model, tensor, [&](const Tensor& data) {
    return with_seeded(data.converted(tensor.dtype), name + "/" + std::to_string(streams++), first, end);
  });
}

}  // namespace gradc::fuzz
