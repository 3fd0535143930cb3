#include "model/realize.h"

#include <algorithm>
#include <cmath>

#include <numeric>
#include <set>
#include "model/random.h"
#include "model/shape_fit.h"
#include "model/table_keys.h"
#include "support/error.h"
#include "support/text.h"
#include "support/threads.h"
#include "tensor/formula.h"
#include "tensor_io/bytes.h"
#include "tensor_io/member_names.h"

namespace gradc {
namespace {

constexpr double kSafeScale = 1000;  // No draw with a smaller mean, spread or gain reaches the largest f16.

std::optional<int64_t> find_overflow(const Tensor& from, const Tensor& to) {
  // Data sets take this conversion on every batch.
  if (to.dtype() == DType::F32) {
    const std::span values(reinterpret_cast<const float*>(to.bytes().data()), to.size());
    if (std::ranges::none_of(values, [](float value) { return std::isinf(value); })) return std::nullopt;
  }
  for (int64_t i = 0; i < to.size(); ++i) {
    if (std::isinf(to.at(i).real) && !std::isinf(from.at(i).real)) return i;
  }
  return std::nullopt;
}

// The part of `binder` that these shapes use, so that trying one tensor costs the same however many dimensions there
// are.
DimBinder binder_for(const DimBinder& binder, std::initializer_list<const std::vector<Extent>*> shapes) {
  DimBinder part;
  for (const std::vector<Extent>* shape : shapes) {
    for (const Extent& extent : *shape) {
      if (!is_named(extent)) continue;
      for (const std::string& name : dimensions_in(std::get<std::string>(extent))) {
        if (const auto size = binder.dims.find(name); size != binder.dims.end()) part.dims.insert(*size);
        if (const auto owner = binder.fixed_by.find(name); owner != binder.fixed_by.end()) part.fixed_by.insert(*owner);
      }
    }
  }
  return part;
}

struct Realizer {
  const TensorSpec& given;
  const TensorDecl& declared;
  DimBinder& binder;
  uint64_t seed;
  const TableRules& tables;

  HeadedTensor run(bool converts) const {
    const std::string owner = fmt::format("{} {}", name_of(declared.role), in_quotes(declared.name));
    const auto* file = std::get_if<source::File>(&given.source);
    HeadedTensor table = within(owner, [&] {
      if (given.table.standardise) fail("\"standardise\" belongs on an input of the graph, not on a value for one");
      return std::visit([&](const auto& source) { return HeadedTensor{load(source)}; }, given.source);
    });
    within(file != nullptr ? fmt::format("{}: {}", owner, printable(file->path.native())) : owner, [&] {
      if (const auto known = tables.headings.find(declared.name); known != tables.headings.end()) {
        match_headings(table, known->second);
      }
      Tensor& values = table.values;
      const auto taken = shape_taken_from(stated_shape(values), declared, binder);
      const std::vector<Extent>& wanted = taken ? *taken : declared.shape;
      const std::vector<Extent> shape = given.shape.value_or(wanted);
      DimBinder trial = binder_for(binder, {&shape, &wanted});
      if (!fills_any_shape(given.source)) {
        const Fit of_file = declared.role == Role::Input ? Fit::Rows : Fit::Merge;
        values = values.reshaped(
            fit_shape(values.shape(), file != nullptr ? of_file : fit_of_list(values.shape()), shape, trial, owner));
      }
      if (given.shape) fit_shape(values.shape(), Fit::Exact, wanted, trial, owner);
      for (const DType narrow : std::set{dtype(), declared.dtype}) {
        if (may_not_convert(values.dtype(), narrow)) check_cells_fit(table, narrow);
      }
      if (converts) values = convert_values(convert_values(values, dtype()), declared.dtype);
      for (const auto& [name, size] : trial.dims) binder.dims[name] = size;
      binder.fixed_by.merge(trial.fixed_by);
      if (taken) binder.taken_shapes[declared.name] = *taken;
    });
    return table;
  }

  DType dtype() const { return given.dtype.value_or(declared.dtype); }
  Shape current_shape() const {
    if (!given.shape && has_any_shape(declared)) return {};
    return resolve_extents(given.shape.value_or(declared.shape), binder.dims);
  }
  Shape stated_shape(const Tensor& values) const {
    return given.shape && std::ranges::none_of(*given.shape, is_named) ? current_shape() : values.shape();
  }
  // Whether the shape is one named dimension, but for axes of size 1.
  bool is_column() const {
    std::vector<Extent> extents = given.shape.value_or(declared.shape);
    std::erase(extents, Extent(int64_t{1}));
    return extents.size() == 1 && is_named(extents[0]) && extents[0] != Extent(std::string(kAnyAxes));
  }

  Tensor load(const source::None& /*none*/) const {
    fail("it has no value: give it a source such as \"data\" or \"file\"{}{}",
         hint(", or use {} {}=FILE", Option::Input, printable(declared.name)),
         declared.role == Role::Param ? hint(" or {} FILE", Option::Params) : "");
  }
  static Tensor load(const source::Data& data) { return data.values; }
  HeadedTensor load(const source::File& file) const {
    if (file.offset) return {read_bare_array(file.path, *file.offset, {dtype(), current_shape()})};
    const std::optional<bool> said = given.table.header ? given.table.header : declared.table.header;
    const TableOptions options{said ? said : tables.header, is_column(), merged_columns(given.table, declared.table)};
    HeadedTensor table = read_table(file, declared.name, options);
    if (given.table.columns && given.table.columns->names_columns() && table.lines.empty()) {
      fail("{}: it is not a CSV table, so it has no headings to pick columns by", printable(file.path.native()));
    }
    if (options.columns.picked.empty() && declared.table.columns) {
      const std::vector<std::string>& order = declared.table.columns->picked;
      if (std::multiset(order.begin(), order.end()) == std::multiset(table.headings.begin(), table.headings.end())) {
        match_headings(table, order);
      }
    }
    return table;
  }
  Tensor load(const source::Random& random) const {
    Tensor values = draw_random(random, dtype(), current_shape(), seed, declared.name);
    const bool may_overflow = is_float(dtype()) && std::abs(random.first) + std::abs(random.second) > kSafeScale;
    for (int64_t i = 0; may_overflow && i < values.size(); ++i) {
      if (std::isinf(values.at(i).real)) fail("its random values overflow {}", name_of(dtype()));
    }
    return values;
  }
  Tensor load(const source::Number& number) const {
    const bool overflows = std::isfinite(number.value.real) && std::isinf(number.value.cast_to(dtype()).real);
    if (overflows || !fits_exactly(number.value, dtype())) {
      fail("{} cannot hold {}", name_of(dtype()), format_scalar(DType::F64, number.value));
    }
    return Tensor::filled(dtype(), current_shape(), number.value);
  }
};

}  // namespace

bool fills_any_shape(const TensorSource& source) {
  return std::holds_alternative<source::Number>(source) || std::holds_alternative<source::Random>(source);
}

Tensor realize(const TensorSpec& given, const TensorDecl& declared, DimBinder& binder, uint64_t seed,
               const TableRules& tables) {
  return Realizer{given, declared, binder, seed, tables}.run(true).values;
}

TracedTensor realize_traced(const TensorSpec& given, const TensorDecl& declared, DimBinder& binder, uint64_t seed,
                            const TableRules& tables) {
  const HeadedTensor table = Realizer{given, declared, binder, seed, tables}.run(true);
  if (table.lines.empty()) return {table.values};
  std::vector<int64_t> rows(table.lines.size());
  std::iota(rows.begin(), rows.end(), 0);
  auto found = find_non_finite_value(table, rows, allows_missing(given.table) || allows_missing(declared.table));
  if (!found) return {table.values};
  found->text = fmt::format("{} has {}", printable(std::get<source::File>(given.source).path.native()), found->text);
  return {table.values, std::make_shared<const NonFiniteValue>(std::move(*found))};
}

HeadedTensor realize_table(const TensorSpec& given, const TensorDecl& declared, DimBinder& binder, uint64_t seed,
                           const TableRules& tables) {
  return Realizer{given, declared, binder, seed, tables}.run(false);
}

bool may_not_convert(DType from, DType to) {
  if (from == to || to == DType::F64) return false;
  if (to == DType::F16) return size_of(from) > 1;
  return !is_float(to) || from == DType::F64 || from == DType::F32;
}

Tensor convert_values(const Tensor& values, DType dtype) {
  Tensor converted = values.converted(dtype);
  if (converted.format() || !is_float(dtype) || !may_not_convert(values.dtype(), dtype)) return converted;
  if (const std::optional<int64_t> index = find_overflow(values, converted)) {
    fail("element {} is {}, which {} cannot hold: it is out of range", *index,
         format_scalar(values.dtype(), values.at(*index)), name_of(dtype));
  }
  return converted;
}

std::filesystem::path file_of(const source::File& source, const std::string& name) {
  std::error_code ignored;
  return std::filesystem::is_directory(source.path, ignored) ? member_path(source.path, source.key.value_or(name))
                                                             : source.path;
}

Tensor own_copy(const Tensor& tensor) {
  if (const auto format = tensor.format()) return Tensor::of_blocks(*format, own_copy(tensor.stored()), tensor.dtype());
  Tensor copy(tensor.dtype(), tensor.shape());
  // The time goes to page faults, which threads take side by side.
  for_ranges(copy.size(), 1, [&, width = size_of(copy.dtype())](int64_t first, int64_t end) {
    std::copy_n(tensor.bytes().data() + first * width, (end - first) * width,
                copy.mutable_bytes().data() + first * width);
  });
  return copy;
}

}  // namespace gradc
