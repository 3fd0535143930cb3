#include "model/open_shape.h"

#include "support/error.h"

namespace gradc {

bool has_any_shape(const TensorDecl& declared) {
  return declared.role == Role::Input && declared.shape == std::vector<Extent>{std::string(kAnyAxes)};
}

std::optional<std::vector<Extent>> shape_taken_from(const Shape& given, const TensorDecl& declared,
                                                    const DimBinder& binder) {
  const auto own_name = [&](size_t axis) { return fmt::format("{}.{}", declared.name, axis); };
  std::vector<Extent> shape;
  if (has_any_shape(declared)) {
    if (given.size() > kMaxRank) fail("rank {} is past the limit of {}", given.size(), kMaxRank);
    while (shape.size() < given.size()) shape.emplace_back(own_name(shape.size()));
    return shape;
  }
  if (!declared.names_are_hints || given.size() != declared.shape.size()) return std::nullopt;
  shape = declared.shape;
  Dims earlier_axes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const auto* name = std::get_if<std::string>(&declared.shape[axis]);
    if (name == nullptr) {
      if (shape[axis] != Extent(given[axis])) return std::nullopt;
      continue;
    }
    const auto owner = binder.fixed_by.find(*name);
    const bool is_fixed = owner != binder.fixed_by.end();
    if (is_fixed && owner->second == option_name(Option::Dim)) continue;
    const int64_t size = is_fixed ? binder.dims.at(*name) : earlier_axes.emplace(*name, given[axis]).first->second;
    if (size != given[axis]) shape[axis] = own_name(axis);
  }
  return shape != declared.shape ? std::optional(shape) : std::nullopt;
}

}  // namespace gradc
