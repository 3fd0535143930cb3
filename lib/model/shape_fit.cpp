#include "model/shape_fit.h"

#include <algorithm>
#include <set>

#include "support/error.h"
#include "support/text.h"
#include "tensor/formula.h"

namespace gradc {
namespace {

using Extents = std::vector<Extent>;

// Adds the dimensions of a formula that is to come to `size`. One that has no value, or else one that is free to
// change, is solved for. Where several have none, the text is the name of a dimension, as "batch-size" is.
bool match_formula(const std::string& text, const Formula& formula, int64_t size, const DimBinder& binder, Dims& dims) {
  Dims tried = dims;
  std::vector<std::string> unknown;
  std::vector<std::string> changeable;
  for (const std::string& name : formula.names()) {
    const auto current = binder.dims.find(name);
    if (dims.contains(name)) continue;
    if (current == binder.dims.end()) {
      unknown.push_back(name);
    } else if (tried.insert(*current); !binder.fixed_by.contains(name)) {
      changeable.push_back(name);
    }
  }
  if (!unknown.empty() || formula.evaluate(tried) != size) {
    const std::vector<std::string>& open = unknown.empty() ? changeable : unknown;
    const std::optional<int64_t> solved = open.size() == 1 ? formula.solve(open[0], size, tried) : std::nullopt;
    if (!solved) return unknown.size() > 1 && dims.emplace(text, size).first->second == size;
    tried[open[0]] = *solved;
  }
  dims = std::move(tried);
  return true;
}

// The values that `sizes` gives the dimensions of `declared`, or nothing where they do not match axis for axis.
std::optional<Dims> match(const Shape& sizes, const Extents& declared, const DimBinder& binder) {
  if (sizes.size() != declared.size()) return std::nullopt;
  Dims dims;
  std::vector<std::pair<size_t, Formula>> formulas;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const auto* name = std::get_if<std::string>(&declared[axis]);
    if (std::optional<Formula> formula = name != nullptr ? Formula::parse(*name, binder.dims) : std::nullopt) {
      formulas.emplace_back(axis, std::move(*formula));
      continue;
    }
    const int64_t wanted =
        name != nullptr ? dims.emplace(*name, sizes[axis]).first->second : std::get<int64_t>(declared[axis]);
    if (wanted != sizes[axis]) return std::nullopt;
  }
  for (const auto& [axis, formula] : formulas) {
    if (!match_formula(std::get<std::string>(declared[axis]), formula, sizes[axis], binder, dims)) return std::nullopt;
  }
  return dims;
}

// The dimensions that a shape depends on, each as often as it appears.
std::vector<std::string> dimensions_of(const Extents& declared, const Dims& known) {
  std::vector<std::string> found;
  for (const Extent& extent : declared) {
    const auto* text = std::get_if<std::string>(&extent);
    if (text == nullptr) continue;
    const std::optional<Formula> formula = Formula::parse(*text, known);
    const std::set<std::string> names = formula ? formula->names() : std::set{*text};
    if (std::ranges::count_if(names, [&](const std::string& name) { return !known.contains(name); }) > 1) {
      found.push_back(*text);
    } else {
      found.insert(found.end(), names.begin(), names.end());
    }
  }
  return found;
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

// The same, with the values that its formulas use.
std::string describe_formulas(const Extents& declared, const DimBinder& binder) {
  Dims used;
  for (const std::string& name : dimensions_of(declared, binder.dims)) {
    if (binder.dims.contains(name) && std::ranges::count(declared, Extent(name)) == 0)
      used[name] = binder.dims.at(name);
  }
  return describe(declared, used, binder);
}

// Tries every way to deal a file's axes out, in order, to the declared ones. An axis dealt none has size 1.
class MergeSearch {
 public:
  MergeSearch(const Shape& given, Fit fit, const Extents& declared, const DimBinder& binder)
      : given_(given), sizes_(given), fit_(fit), declared_(declared), binder_(binder) {
    std::erase(sizes_, 1);
    deal(0);
  }

  std::set<Dims> matches;

 private:
  void deal(size_t first) {
    if (merged_.size() == declared_.size()) {
      if (const auto dims = first == sizes_.size() ? match(merged_, declared_, binder_) : std::nullopt)
        matches.insert(*dims);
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
    return is_bound(*name, binder_.dims) && size_of_dim(*name, binder_.dims) == merged_.back();
  }

  const Shape& given_;
  Shape sizes_;
  Fit fit_;
  const Extents& declared_;
  const DimBinder& binder_;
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
  const std::optional<Dims> direct = match(given, declared, binder);
  if (direct && find_conflict(*direct, binder) == direct->end()) return *direct;
  std::set<Dims> matches;
  if (fit != Fit::Exact && given.size() <= kMaxRank && declared.size() <= kMaxRank) {
    matches = MergeSearch(given, fit, declared, binder).matches;
  }
  if (!direct && matches.empty()) {
    const char* rule = std::ranges::any_of(declared, is_named)
                           ? "; rows are never merged or split to fit a named dimension"
                           : "; only adjacent axes may merge, and axes of size 1 come or go";
    fail("shape {} does not fit the declared {}{}", format_shape(given), describe_formulas(declared, binder),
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

std::optional<int64_t> size_for_count(int64_t count, const Extents& declared, const std::string& name,
                                      const Dims& dims) {
  Dims with_name = dims;
  with_name[name] = 0;
  std::string product = "1";
  for (const Extent& extent : declared) {
    const auto* text = std::get_if<std::string>(&extent);
    product += " * " + (text != nullptr ? as_factor(*text, with_name) : std::to_string(std::get<int64_t>(extent)));
  }
  const std::optional<Formula> formula = Formula::parse(product, {});
  return formula ? formula->solve(name, count, dims) : std::nullopt;
}

Dims fit_count(int64_t count, const Extents& declared, const DimBinder& binder) {
  Dims dims;
  std::set<std::string> unknown;
  std::set<std::string> changeable;
  for (const std::string& name : dimensions_of(declared, binder.dims)) {
    if (const auto current = binder.dims.find(name); current == binder.dims.end()) {
      unknown.insert(name);
    } else {
      dims.insert(*current);
      if (!binder.fixed_by.contains(name)) changeable.insert(name);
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
    if (const std::optional<int64_t> size = size_for_count(count, declared, name, dims)) {
      dims[name] = *size;
      return dims;
    }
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
