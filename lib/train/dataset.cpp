#include "train/dataset.h"

#include <algorithm>
#include <cstring>

#include <map>
#include "model/standardise.h"
#include "model/table_keys.h"
#include "support/error.h"
#include "support/files.h"
#include "support/mapped_pages.h"
#include "support/text.h"
#include "tensor_io/deflate.h"

namespace gradc::train {
namespace {

constexpr int64_t kPieceElements = int64_t{1} << 21;

Column load_column(Batching& batching, const TensorDecl& declared, const TensorSpec& given) {
  DimBinder binder{batching.model.dims};
  if (batching.own_size) binder.dims[batching.dimension] = *batching.own_size;
  for (const auto& [name, size] : batching.session.dims) {
    binder.dims[name] = size;
    binder.fixed_by[name] = hint("{} or ", Option::Dim) + "other data";
  }
  HeadedTensor table = realize_table(given, declared, binder, batching.session.seed, batching.session.tables);
  if (auto taken = binder.taken_shapes.extract(declared.name)) {
    if (taken.mapped().empty()) fail("input {} is one number, which has no rows", in_quotes(declared.name));
    binder.fixed_by.erase(std::get<std::string>(std::exchange(taken.mapped()[0], batching.dimension)));
    batching.model.tensors[batching.model.symbol(declared.name).index].shape = std::move(taken.mapped());
  }
  batching.model.tensors[batching.model.symbol(declared.name).index].names_are_hints = false;  // Its shape is settled.
  // Later files for this input are matched to the first. One column has no other to be taken for.
  if (table.headings.size() > 1) batching.session.tables.headings.emplace(declared.name, table.headings);
  for (const auto& fixed : binder.fixed_by) {
    if (fixed.first != batching.dimension) batching.session.dims[fixed.first] = binder.dims[fixed.first];
  }
  std::string place = "input " + in_quotes(declared.name);
  if (const auto* file = std::get_if<source::File>(&given.source)) place += " (" + printable(file->path.native()) + ")";
  const auto kept = std::make_shared<const HeadedTensor>(std::move(table));
  return {declared.name, place, declared.dtype,
          kept->values,  kept,  allows_missing(given.table) || allows_missing(declared.table)};
}

Dataset of_equal_length(std::vector<Column> columns) {
  Dataset set{std::move(columns)};
  for (const Column& column : set.columns) {
    if (column.values.shape()[0] == set.rows()) continue;
    const Column& longer = column.values.shape()[0] > set.rows() ? column : set.columns[0];
    const bool may_have_heading = std::abs(column.values.shape()[0] - set.rows()) == 1 &&
                                  longer.values.size() == longer.values.shape()[0] && longer.values.at(0).real == 0;
    fail("the data differs in length: {} has {} rows, but {} has {}{}", set.columns[0].place, set.rows(), column.place,
         column.values.shape()[0],
         may_have_heading ? hint("; if the first 0 is a heading, as pandas writes, give {}", Option::Header) : "");
  }
  if (set.rows() == 0) fail("{} has no rows", set.columns[0].place);
  return set;
}

}  // namespace

int64_t Column::row_bytes() const { return values.byte_size() / values.shape()[0]; }

Tensor Column::gather(std::span<const int64_t> rows, DType converted) const {
  Shape shape = values.shape();
  shape[0] = std::ssize(rows);
  Tensor batch(values.dtype(), shape);
  const int64_t bytes = row_bytes();
  for (size_t i = 0; bytes > 0 && i < rows.size(); ++i) {
    std::memcpy(&batch.mutable_bytes()[i * bytes], &values.bytes()[rows[i] * bytes], bytes);
  }
  return within(place, [&] { return convert_values(batch, converted); });
}

void Column::for_each_piece(DType converted, const std::function<void(int64_t, const Tensor&)>& visit) const {
  const int64_t rows = values.shape()[0];
  const int64_t most = std::max<int64_t>(kPieceElements / std::max<int64_t>(values.size() / rows, 1), 1);
  for (int64_t first = 0; first < rows; first += most) {
    const Tensor piece = values.rows(first, std::min(most, rows - first));
    const std::string where = first == 0 ? place : fmt::format("{}, counting from row {}", place, first);
    visit(first, within(where, [&] { return convert_values(piece, converted); }));
    release_pages(piece.bytes());
  }
}

std::string Column::fingerprint() const {
  uint32_t crc = 0;
  for_each_piece(dtype, [&](int64_t /*first_row*/, const Tensor& piece) {
    if (piece.size() > 0) crc = checksum(piece.bytes(), crc);
  });
  return fmt::format("{} {:08x}", format_type(dtype, values.shape()), crc);
}

Dataset load_dataset(Batching& batching, const std::set<std::string>& needed) {
  std::vector<Column> columns;
  std::vector<const TensorDecl*> generated;
  for (const TensorDecl& declared : batching.model.tensors) {
    const TensorSpec* given = find_supply(batching.given, declared.name);
    if (declared.role != Role::Input || (given == nullptr && !needed.contains(declared.name))) continue;
    if (given == nullptr && fills_any_shape(declared.source)) {
      if (find_supply(batching.session.supplied, declared.name) == nullptr) generated.push_back(&declared);
    } else if (batching.cuts(declared)) {
      columns.push_back(load_column(batching, declared, given ? *given : TensorSpec{.source = declared.source}));
    }
  }
  // With no other data, the graph's random inputs are the data set.
  const bool has_data = !columns.empty();
  for (const TensorDecl* declared : generated) {
    if (has_data && std::holds_alternative<source::Random>(declared->source)) {
      fail("input {} is not given, and would be random values beside the data of {}: give it with {} {}=FILE",
           in_quotes(declared->name), columns[0].place, Option::Input, printable(declared->name));
    }
    if (!has_data && batching.cuts(*declared))
      columns.push_back(load_column(batching, *declared, {.source = declared->source}));
  }
  if (columns.empty()) fail("there is no data: give it with {} NAME=FILE", Option::Input);
  return of_equal_length(std::move(columns));
}

Dataset load_validation(Batching& batching, const NamedSpecs& supplies, const Dataset& like) {
  for (const auto& supply : supplies) {
    const TensorDecl& declared = batching.model.tensor(supply.first);
    if (std::ranges::count(like.columns, declared.name, &Column::input) == 0) {
      fail("{} {} is not part of the training data", name_of(declared.role), in_quotes(declared.name));
    }
  }
  std::vector<Column> columns;
  for (const Column& column : like.columns) {
    const TensorSpec* given = find_supply(supplies, column.input);
    if (given == nullptr) fail("input {} is missing: give it with {} too", in_quotes(column.input), Option::Validation);
    columns.push_back(load_column(batching, batching.model.tensor(column.input), *given));
  }
  return of_equal_length(std::move(columns));
}

void supply_statistics(Batching& batching, const Dataset& set, const std::vector<bool>& is_held_out) {
  std::map<std::string, Statistics> by_input;
  for (const TensorDecl& state : batching.model.tensors) {
    const TensorDecl* input = input_of_statistic(batching.model, state);
    if (input == nullptr || find_supply(batching.session.supplied, state.name) != nullptr) continue;
    const auto column = std::ranges::find(set.columns, input->name, &Column::input);
    if (column == set.columns.end()) {
      fail("input {} cannot be standardised, since it is not part of the training data", in_quotes(input->name));
    }
    const auto entry = by_input.try_emplace(input->name, *input, *column->table);
    Statistics& statistics = entry.first->second;
    if (entry.second) {
      column->for_each_piece(column->dtype, [&](int64_t first_row, const Tensor& piece) {
        for (int64_t row = 0; row < piece.shape()[0]; ++row) {
          if (!is_held_out[first_row + row]) statistics.add(piece.rows(row, 1));
        }
      });
    }
    batching.session.supplied.push_back({state.name, {.source = source::Data{statistics.value_of(state)}}});
  }
}

TensorSpec bytes_as_rows(const std::filesystem::path& path, const TensorDecl& declared, const Dims& dims) {
  if (declared.shape.empty()) fail("{} is a scalar, which has no rows", in_quotes(declared.name));
  Shape shape = resolve_extents({declared.shape.begin() + 1, declared.shape.end()}, dims);
  const int64_t row = element_count(shape);
  const FileBytes file = map_file(path);
  const auto size = static_cast<int64_t>(file.size);
  if (row == 0 || size < row) {
    fail("{} has {} bytes, but a row of {} takes {}", printable(path.native()), size, in_quotes(declared.name), row);
  }
  shape.insert(shape.begin(), size / row);
  return {.source = source::Data{Tensor(DType::U8, shape, file.data)}};
}

}  // namespace gradc::train
