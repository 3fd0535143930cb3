#include "formats/shape_fit.h"

#include <algorithm>
#include <cmath>
#include <optional>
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

// Tries every way to deal `rest` out, in order, to the axes that `merged` still lacks. An axis dealt none has size 1.
void collect_merges(std::span<const int64_t> rest, Shape& merged, const Extents& declared, std::set<Dims>& matches) {
  if (merged.size() == declared.size()) {
    if (const auto dims = rest.empty() ? match(merged, declared) : std::nullopt) matches.insert(*dims);
    return;
  }
  for (size_t taken = 0; taken <= rest.size(); ++taken) {
    merged.push_back(element_count(rest.first(taken)));
    collect_merges(rest.subspan(taken), merged, declared, matches);
    merged.pop_back();
  }
}

bool differs(const Dims::value_type& dim, const DimBinder& binder) {
  const auto current = binder.dims.find(dim.first);
  return current != binder.dims.end() && current->second != dim.second;
}

Dims::const_iterator find_conflict(const Dims& dims, const DimBinder& binder) {
  return std::find_if(dims.begin(), dims.end(),
                      [&](const auto& dim) { return binder.fixed_by.contains(dim.first) && differs(dim, binder); });
}

Dims fit_axes(const Shape& given, Fit fit, const Extents& declared, const DimBinder& binder) {
  const std::optional<Dims> direct = match(given, declared);
  if (direct && find_conflict(*direct, binder) == direct->end()) return *direct;
  std::set<Dims> matches;
  if (fit == Fit::Merge && given.size() <= kMaxRank && declared.size() <= kMaxRank) {
    Shape sizes = given;
    std::erase(sizes, 1);
    Shape merged;
    collect_merges(sizes, merged, declared, matches);
  }
  if (!direct && matches.empty()) {
    fail("shape {} does not fit the declared {}{}", format_shape(given), format_extents(declared),
         fit == Fit::Merge ? "; only adjacent axes may merge, and axes of size 1 come or go" : "");
  }

  std::multimap<int64_t, const Dims*> by_changes;
  for (const Dims& dims : matches) {
    if (find_conflict(dims, binder) != dims.end()) continue;
    by_changes.emplace(std::count_if(dims.begin(), dims.end(), [&](const auto& dim) { return differs(dim, binder); }),
                       &dims);
  }
  if (by_changes.empty()) {
    const auto& [name, size] = *find_conflict(direct ? *direct : *matches.begin(), binder);
    fail("shape {} makes dimension {} {}, but {} makes it {}", format_shape(given), in_quotes(name), size,
         binder.fixed_by.at(name), binder.dims.at(name));
  }
  const auto best = by_changes.begin();
  if (by_changes.count(best->first) > 1) {
    fail("shape {} fits the declared {} both as {} and as {}: give a dimension with --dim", format_shape(given),
         format_extents(declared), format_shape(resolve_extents(declared, *best->second)),
         format_shape(resolve_extents(declared, *std::next(best)->second)));
  }
  return *best->second;
}

// "[batch, 3] with batch = 4 from --dim".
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
    const auto uses = static_cast<double>(std::count(declared.begin(), declared.end(), Extent(name)));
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

}  // namespace gradc
