#include "model/shape_fit.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

using Extents = std::vector<Extent>;

// The values that `sizes` gives the dimensions of `declared`, or nothing where they do not match axis for axis.
std::optional<Dims> match(const Shape& sizes, const Extents& declared) {
  if (sizes.size() != declared.size()) return std::nullopt;
  Dims dims;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const auto* name = std::get_if<std::string>(&declared[axis]);
    const int64_t wanted =
        name != nullptr ? dims.emplace(*name, sizes[axis]).first->second : std::get<int64_t>(declared[axis]);
    if (wanted != sizes[axis]) return std::nullopt;
  }
  return dims;
}

// Tries every way to deal a file's axes out, in order, to the declared ones. An axis dealt none has size 1.
class MergeSearch {
 public:
  MergeSearch(const Shape& given, Fit fit, const Extents& declared, const Dims& current)
      : given_(given), sizes_(given), fit_(fit), declared_(declared), current_(current) {
    std::erase(sizes_, 1);
    deal(0);
  }

  std::set<Dims> matches;

 private:
  void deal(size_t first) {
    if (merged_.size() == declared_.size()) {
      if (const auto dims = first == sizes_.size() ? match(merged_, declared_) : std::nullopt) matches.insert(*dims);
      return;
    }
    for (size_t count = 0; first + count <= sizes_.size(); ++count) {
      merged_.push_back(element_count(std::span(sizes_).subspan(first, count)));
      if (keeps_rows() && (count < 2 || may_merge_from(first))) deal(first + count);
      merged_.pop_back();
    }
  }

  // A file with fewer axes may be a single row.
  bool keeps_rows() const {
    if (fit_ != Fit::Rows || merged_.size() > 1 || !is_named(declared_[0]) || given_.empty()) return true;
    return merged_[0] == given_[0] || (merged_[0] == 1 && given_.size() < declared_.size());
  }

  // A dimension fits any size, so it proves no merge right unless it has that size already or is the whole of a row.
  bool may_merge_from(size_t first) const {
    if (std::ranges::none_of(declared_, is_named)) return true;
    if (first == 0 && given_[0] != 1) return false;
    const auto* name = std::get_if<std::string>(&declared_[merged_.size() - 1]);
    if (name == nullptr || (declared_.size() == 2 && merged_.size() == 2)) return true;
    return current_.contains(*name) && current_.at(*name) == merged_.back();
  }

  const Shape& given_;
  Shape sizes_;
  Fit fit_;
  const Extents& declared_;
  const Dims& current_;
  Shape merged_;
};

bool differs(const Dims::value_type& dim, const DimBinder& binder) {
  const auto current = binder.dims.find(dim.first);
  return current != binder.dims.end() && current->second != dim.second;
}

Dims::const_iterator find_conflict(const Dims& dims, const DimBinder& binder) {
  return std::ranges::find_if(
      dims, [&](const auto& dim) { return binder.fixed_by.contains(dim.first) && differs(dim, binder); });
}

Dims fit_axes(const Shape& given, Fit fit, const Extents& declared, const DimBinder& binder) {
  const std::optional<Dims> direct = match(given, declared);
  if (direct && find_conflict(*direct, binder) == direct->end()) return *direct;
  std::set<Dims> matches;
  if (fit != Fit::Exact && given.size() <= kMaxRank && declared.size() <= kMaxRank) {
    matches = MergeSearch(given, fit, declared, binder.dims).matches;
  }
  if (!direct && matches.empty()) {
    const char* rule = std::ranges::any_of(declared, is_named)
                           ? "; rows are never merged or split to fit a named dimension"
                           : "; only adjacent axes may merge, and axes of size 1 come or go";
    fail("shape {} does not fit the declared {}{}", format_shape(given), format_extents(declared),
         fit == Fit::Exact ? "" : rule);
  }

  std::multimap<int64_t, const Dims*> by_changes;
  for (const Dims& dims : matches) {
    if (find_conflict(dims, binder) != dims.end()) continue;
    by_changes.emplace(std::ranges::count_if(dims, [&](const auto& dim) { return differs(dim, binder); }), &dims);
  }
  if (by_changes.empty()) {
    const auto& [name, size] = *find_conflict(direct ? *direct : *matches.begin(), binder);
    fail("shape {} makes dimension {} {}, but {} makes it {}", format_shape(given), in_quotes(name), size,
         binder.fixed_by.at(name), binder.dims.at(name));
  }
  const auto best = by_changes.begin();
  if (by_changes.count(best->first) > 1) {
    fail("shape {} fits the declared {} both as {} and as {}{}", format_shape(given), format_extents(declared),
         format_shape(resolve_extents(declared, *best->second)),
         format_shape(resolve_extents(declared, *std::next(best)->second)),
         hint(": give a dimension with {}", Option::Dim));
  }
  return *best->second;
}

// "[batch, 3] with batch = 4 from input 'x'".
std::string describe(const Extents& declared, const Dims& dims, const DimBinder& binder) {
  std::vector<std::string> values;
  for (const auto& [name, size] : dims) {
    const auto owner = binder.fixed_by.find(name);
    values.push_back(fmt::format("{} = {}{}", printable(name), size,
                                 owner != binder.fixed_by.end() ? " from " + owner->second : ""));
  }
  return format_extents(declared) + (values.empty() ? "" : " with " + join(values, ", "));
}

Dims fit_count(int64_t count, const Extents& declared, const DimBinder& binder) {
  Dims dims;
  std::set<std::string> unknown;
  std::set<std::string> changeable;
  for (const Extent& extent : declared) {
    const auto* name = std::get_if<std::string>(&extent);
    if (name == nullptr) continue;
    if (const auto current = binder.dims.find(*name); current == binder.dims.end()) {
      unknown.insert(*name);
    } else {
      dims.insert(*current);
      if (!binder.fixed_by.contains(*name)) changeable.insert(*name);
    }
  }
  if (unknown.empty() && element_count(resolve_extents(declared, dims)) == count) return dims;

  const std::set<std::string>& open = unknown.empty() ? changeable : unknown;
  if (open.size() > 1) {
    fail("a flat list of {} values cannot decide between the dimensions of {}: nest it, or give its \"shape\"", count,
         describe(declared, dims, binder));
  }
  if (open.size() == 1) {
    const std::string& name = *open.begin();
    dims[name] = 1;
    const int64_t others = element_count(resolve_extents(declared, dims));
    const auto uses = static_cast<double>(std::ranges::count(declared, Extent(name)));
    const int64_t quotient = others > 0 ? count / others : 0;
    dims[name] = std::llround(std::pow(static_cast<double>(quotient), 1 / uses));
    if (others > 0 && element_count(resolve_extents(declared, dims)) == count) return dims;
    dims.erase(name);
  }
  fail("{} value{} not fit the declared shape {}", count, count == 1 ? " does" : "s do",
       describe(declared, dims, binder));
}

}  // namespace

Shape fit_shape(const Shape& given, Fit fit, const Extents& declared, DimBinder& binder, const std::string& owner) {
  const Dims dims =
      fit == Fit::Flat ? fit_count(element_count(given), declared, binder) : fit_axes(given, fit, declared, binder);
  for (const auto& [name, size] : dims) {
    binder.dims[name] = size;
    binder.fixed_by.emplace(name, owner);
  }
  return resolve_extents(declared, dims);
}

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
