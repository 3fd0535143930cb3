#include "decode/position_tables.h"

#include <algorithm>
#include <numeric>

#include "ops/shapes.h"

namespace gradc::decode {

PositionTables::PositionTables(const OnnxDecoder& decoder, bool has_past, int64_t context, ModelEditor& editor,
                               std::string positions)
    : length_(context),
      whole_(decoder.probe(has_past, decoder.inputs(0, context))),
      editor_(editor),
      positions_(std::move(positions)) {}

bool PositionTables::replace(const std::string& name, Probe& few, int64_t first) {
  const int64_t steps = few[OnnxDecoder::kTokens].shape[1];
  const std::optional<size_t> axis =
      whole_->has(name) ? differing_axis(few[name].shape, (*whole_)[name].shape) : std::nullopt;
  if (!axis || few[name].shape[*axis] != steps || (*whole_)[name].shape[*axis] != length_) return false;
  Tensor table = whole_->evaluate(name).rounded();
  if (!select_along(table, *axis, count_from(first, steps)).same_bits(few.evaluate(name).rounded())) return false;
  // Each layer may compute the same one.
  auto lookup = std::ranges::find_if(
      lookups_, [&](const Lookup& other) { return other.axis == *axis && other.table.same_bits(table); });
  if (lookup == lookups_.end()) {
    std::string rows =
        editor_.add_node("rows", "take", {editor_.add_constant("table", table), positions_}, {{"axis", *axis}});
    lookup = lookups_.insert(lookup, {std::move(table), *axis, std::move(rows)});
  }
  editor_.redirect(name, lookup->name);
  return true;
}

std::optional<size_t> differing_axis(const Shape& a, const Shape& b) {
  if (a.size() != b.size() || a == b) return std::nullopt;
  const auto axis = static_cast<size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
  return with_size(a, axis, b[axis]) == b ? std::optional(axis) : std::nullopt;
}

Tensor select_along(const Tensor& x, size_t axis, const std::vector<int64_t>& places) {
  Tensor selected(x.dtype(), with_size(x.shape(), axis, std::ssize(places)));
  const int64_t run = element_count(part_of(x.shape(), axis + 1)) * size_of(x.dtype());
  auto next = selected.mutable_bytes().begin();
  for (int64_t outer = 0; outer < element_count(part_of(x.shape(), 0, axis)); ++outer) {
    for (const int64_t place : places)
      next = std::ranges::copy(x.bytes().subspan((outer * x.shape()[axis] + place) * run, run), next).out;
  }
  return selected;
}

std::vector<int64_t> count_from(int64_t first, int64_t count) {
  std::vector<int64_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

}  // namespace gradc::decode
