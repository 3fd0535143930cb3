#include "train/feed.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "compiler/passes.h"
#include "diagnose/non_finite.h"
#include "runtime/saved_params.h"
#include "support/error.h"
#include "support/mapped_pages.h"
#include "support/text.h"
#include "train/literal_batch.h"

namespace gradc::train {

using rows::Probes;
using rows::RowFlow;

namespace {

constexpr int64_t kHostMemory = int64_t{256} << 20;
constexpr int64_t kStreamingWindow = int64_t{64} << 20;  // Mapped bytes between two releases.
constexpr int64_t kFaultBytes = int64_t{64} << 10;       // Linux maps this much around each page that is read.
// Primes, which few of a graph's own sizes divide. The large one shows what only a large batch would, such as x[:1000].
constexpr std::array<int64_t, 3> kProbeRows = {11, 103, 107};
constexpr int64_t kLargeProbeRows = 65521;
constexpr const char* kRowsInput = "rows of the batch";
constexpr const char* kTableRows = "rows in the tables";  // A dimension, where they hold just a batch.

std::string table_name(const Column& column) { return "rows of " + column.input; }

NamedSpecs::value_type list_of_rows(const std::vector<int64_t>& rows) {
  return {kRowsInput, {.source = source::Data{Tensor::of_integers(DType::I32, {std::ssize(rows)}, rows)}}};
}

int64_t total_rows(std::span<const Dataset> sets) {
  int64_t rows = 0;
  for (const Dataset& set : sets) rows += set.rows();
  return rows;
}

// Pixels stay bytes on the device, and become floats as a batch is taken.
DType table_dtype(const std::vector<Dataset>& sets, size_t column) {
  const Column& first = sets[0].columns[column];
  const auto is_bytes = [&](const Dataset& set) { return set.columns[column].values.dtype() == DType::U8; };
  return size_of(first.dtype) > 1 && std::ranges::all_of(sets, is_bytes) ? DType::U8 : first.dtype;
}

bool fits_device(const std::vector<Dataset>& sets, const DeviceInfo& device, std::optional<int64_t> memory) {
  int64_t bytes = 0;
  for (size_t column = 0; column < sets[0].columns.size(); ++column) {
    for (const Dataset& set : sets) bytes += set.columns[column].values.size() * size_of(table_dtype(sets, column));
  }
  return total_rows(sets) <= INT32_MAX && bytes <= memory.value_or(device.memory_bytes / 2);
}

bool fits_host(const std::vector<Dataset>& sets, std::optional<int64_t> memory) {
  int64_t bytes = 0;
  for (const Dataset& set : sets) {
    for (const Column& column : set.columns) bytes += column.values.byte_size();
  }
  return bytes <= memory.value_or(kHostMemory);
}

// Each data input becomes a node of the same name.
void take_batches_from_tables(Model& model, const std::vector<Dataset>& sets, const std::string& dimension,
                              const Extent& table_rows) {
  for (size_t i = 0; i < sets[0].columns.size(); ++i) {
    const Column& column = sets[0].columns[i];
    std::vector<Extent> shape(column.values.shape().begin(), column.values.shape().end());
    shape[0] = table_rows;
    const std::string taken = "the batch of " + column.input;
    model.tensors[model.symbol(column.input).index] = {table_name(column), Role::Input, table_dtype(sets, i),
                                                       std::move(shape)};
    model.nodes.push_back({taken, "take", {{.name = table_name(column)}, {.name = kRowsInput}}});
    model.nodes.push_back({column.input, "cast", {{.name = taken}}, Json::Object{{"dtype", name_of(column.dtype)}}});
  }
  model.tensors.push_back({kRowsInput, Role::Input, DType::I32, {dimension}});
  model.link();
}

}  // namespace

Feed::Feed(const Batching& batching, std::vector<Dataset> sets, int64_t batch_size,
           const std::shared_ptr<DevicePool>& devices, Reading reading, std::optional<int64_t> memory)
    : sets_(std::move(sets)),
      batching_(batching),
      devices_(devices),
      has_tables_(reading != Reading::Once && !devices->get(batching.session.device)->info().uses_host_memory),
      is_resident_(has_tables_ && reading == Reading::EveryRowOften &&
                   fits_device(sets_, devices->get(batching.session.device)->info(), memory)),
      keeps_pages_(reading != Reading::Once && fits_host(sets_, memory)),
      model_(model_for(has_tables_)),
      session_(open(model_, batch_size)) {
  if (is_resident_) upload();
}

std::shared_ptr<Model> Feed::model_for(bool with_tables) const {
  auto model = std::make_shared<Model>(batching_.model);
  for (const Column& column : sets_[0].columns) model->tensors[model->symbol(column.input).index].source = {};
  const Extent table_rows = is_resident_ ? Extent(total_rows(sets_)) : Extent(kTableRows);
  if (with_tables) take_batches_from_tables(*model, sets_, batching_.dimension, table_rows);
  return model;
}

Session Feed::open(const std::shared_ptr<Model>& model, int64_t batch_size) const {
  SessionOptions options = batching_.session;
  options.dims[batching_.dimension] = batch_size;
  if (has_tables_ && !is_resident_) options.dims[kTableRows] = batch_size;
  return {model, devices_, options};
}

void Feed::upload() {
  for (size_t column = 0; column < sets_[0].columns.size(); ++column) {
    session_.bind_in_pieces(table_name(sets_[0].columns[column]), [&](const Session::Append& append) {
      for (const Dataset& set : sets_) {
        set.columns[column].for_each_piece(table_dtype(sets_, column),
                                           [&](int64_t /*first_row*/, const Tensor& piece) { append(piece); });
      }
    });
  }
}

NamedSpecs Feed::batch(size_t set, std::span<const int64_t> rows) {
  latest_set_ = set;
  latest_rows_.assign(rows.begin(), rows.end());
  if (is_resident_) {
    std::vector<int64_t> in_whole(rows.begin(), rows.end());
    const int64_t first = total_rows(std::span(sets_).first(set));
    for (int64_t& row : in_whole) row += first;
    return {list_of_rows(in_whole)};
  }
  if (!keeps_pages_) limit_mapped_pages(sets_[set], std::ssize(rows));
  return has_tables_ ? as_tables(set, rows) : as_inputs(set, rows);
}

NamedSpecs Feed::as_inputs(size_t set, std::span<const int64_t> rows) const {
  NamedSpecs supplies;
  for (const Column& column : sets_[set].columns) {
    supplies.push_back({column.input, {.source = source::Data{column.gather(rows, column.dtype)}}});
  }
  return supplies;
}

NamedSpecs Feed::as_tables(size_t set, std::span<const int64_t> rows) const {
  std::vector<int64_t> in_order(rows.size());
  std::iota(in_order.begin(), in_order.end(), 0);
  NamedSpecs supplies = {list_of_rows(in_order)};
  for (size_t i = 0; i < sets_[set].columns.size(); ++i) {
    const Column& column = sets_[set].columns[i];
    supplies.push_back({table_name(column), {.source = source::Data{column.gather(rows, table_dtype(sets_, i))}}});
  }
  return supplies;
}

std::optional<diagnose::Fault> Feed::find_non_finite(const Call& call) {
  const Step step{.set = as_inputs(latest_set_, latest_rows_), .call = call};
  if (!has_tables_) return diagnose::find_non_finite(session_, step);
  // The search widens every tensor that a kernel reads, so it runs in a session with no tables.
  Session streamed = open(model_for(false), std::ssize(latest_rows_));
  std::vector<std::string> results = requested_outputs(*model_, call);
  std::ranges::copy(training_roots(*model_), std::back_inserter(results));
  const std::set<std::string> needed = needed_for(*model_, results);
  NamedSpecs learned;
  for (const TensorDecl& declared : model_->tensors) {
    if (!is_learned(declared) || !needed.contains(declared.name)) continue;
    learned.push_back({declared.name, {.source = source::Data{session_.read(declared.name)}}});
  }
  streamed.bind(learned);
  streamed.bind_hidden_state(session_.read_hidden_state());
  return diagnose::find_non_finite(streamed, step);
}

std::string Feed::trace_to_data(const diagnose::Fault& fault) const {
  std::string text;
  for (const Column& column : sets_[latest_set_].columns) {
    const auto found = find_non_finite_value(*column.table, latest_rows_, column.allows_missing);
    if (found && (!found->is_missing || fault.node.name == column.input)) {
      text += fmt::format("; {} has {}", column.place, found->text);
    }
  }
  return text;
}

void Feed::limit_mapped_pages(const Dataset& set, int64_t rows) {
  for (const Column& column : set.columns) mapped_bytes_ += rows * (column.row_bytes() + kFaultBytes);
  if (mapped_bytes_ < kStreamingWindow) return;
  for (const Column& column : set.columns) release_pages(column.values.bytes());
  mapped_bytes_ = 0;
}

CallProgram Feed::build(const Step& step, const std::function<void()>& bind) {
  const auto before = session_.snapshot();
  try {
    bind();
    CallProgram built = session_.program(step);
    session_.restore(*before);
    return built;
  } catch (...) {
    session_.restore(*before);
    throw;
  }
}

CallProgram Feed::program(const Call& call, int64_t rows, const std::optional<optim::Update>& update) {
  return build({.call = call, .update = update}, [&] { session_.bind(batch(0, std::vector<int64_t>(rows))); });
}

RowFlow Feed::row_flow(const Call& call, int64_t rows) {
  Probes probes;
  // As `program`, with no data, and with every op as its plain decomposition.
  const auto probe = [&](int64_t size) {
    probes.add(size,
               compiler::decompose(build({.call = call}, [&] { session_.bind(batching_.dimension, size); }).program));
  };
  try {
    for (const int64_t size : {kProbeRows[0], kProbeRows[1]}) probe(size);
    try {
      probe(kLargeProbeRows);
    } catch (const Error&) {
      probe(kProbeRows[2]);
    }
  } catch (const Error&) {
    probes = {};
    probes.add(rows, compiler::decompose(program(call, rows).program));
  }
  std::vector<RowFlow::SlotRows> slots;
  for (const Slot& slot : probes.program().slots) {
    const bool is_data = slot.name == kRowsInput || std::ranges::count(sets_[0].columns, slot.name, &Column::input) > 0;
    const bool is_repeated = model_->symbols.contains(slot.name) &&
                             find_supply(batching_.session.supplied, slot.name) == nullptr &&
                             std::holds_alternative<source::Number>(model_->tensor(slot.name).source);
    using enum RowFlow::SlotRows;
    slots.push_back(is_data ? Data : is_repeated ? Repeated : Other);
  }
  return {std::move(probes), std::move(slots), batching_.was_number ? model_->dims.at(batching_.dimension) : 0};
}

bool Feed::accepts(const Call& call, int64_t rows) {
  try {
    program(call, rows);
    return true;
  } catch (const Error&) {
    return false;
  }
}

void Feed::allow_batch_sizes(Call call, const std::vector<int64_t>& sizes, const Note& note) {
  const auto refused = std::ranges::find_if(sizes, [&](int64_t rows) { return rows > 0 && !accepts(call, rows); });
  if (refused == sizes.end()) return;
  const auto own = model_->dims.find(batching_.dimension);
  const int64_t written =
      own != model_->dims.end() && own->second > 0 && accepts(call, own->second) ? own->second : sizes.front();
  if (!accepts(call, written)) return;

  const std::set<std::string> needed = needed_for(*model_, requested_outputs(*model_, call));
  const auto shapes_at = [&](const std::vector<std::string>& names, int64_t rows) {
    call.outputs = names;
    call.dumps.clear();
    const Program built = program(call, rows).program;
    std::vector<Shape> shapes;
    for (size_t i = 0; i < names.size(); ++i) shapes.push_back(built.graph[built.outputs[i]].shape);
    return shapes;
  };
  const std::vector<std::string> freed =
      free_literal_batch(*model_, needed, batching_.dimension, written, *refused, shapes_at);
  for (const std::string& name : freed) {
    batching_.model.nodes[batching_.model.symbol(name).index] = model_->nodes[model_->symbol(name).index];
  }
  if (freed.empty()) return;
  note(fmt::format("note: node {}{} is written for a batch of {}, and now follows the batch's size",
                   in_quotes(freed[0]), freed.size() > 1 ? fmt::format(", like {} more,", freed.size() - 1) : "",
                   written));
}

void Feed::check_batch_size(const Call& call, int64_t rows, std::string_view advice) {
  try {
    for (const TensorDecl& declared : session_.model().tensors) {
      const bool resizes = std::ranges::count(declared.shape, Extent(batching_.dimension)) > 0 &&
                           session_.dims().at(batching_.dimension) != rows;
      if (resizes && declared.role != Role::Input) {
        fail("{} {} has the size of a full batch", name_of(declared.role), in_quotes(declared.name));
      }
    }
    program(call, rows);
  } catch (const Error& error) {
    throw Error(error.kind(),
                fmt::format("with a batch of {}: {}; {}{}", rows, error.what(), advice,
                            batching_.was_number ? ", or write the batch axis as a named dimension" : ""));
  }
}

void add_stats(Stats& total, const Stats& call) {
  for (const auto count : {&Stats::launches, &Stats::kernels, &Stats::recorded, &Stats::uploads, &Stats::upload_bytes,
                           &Stats::downloads, &Stats::download_bytes}) {
    total.*count += call.*count;
  }
  for (const auto size : {&Stats::recordings, &Stats::arena_bytes, &Stats::unplanned_bytes}) {
    total.*size = std::max(total.*size, call.*size);
  }
}

}  // namespace gradc::train
