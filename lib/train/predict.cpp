#include "train/predict.h"

#include <algorithm>
#include <numeric>

#include "support/error.h"
#include "support/text.h"
#include "train/checks.h"
#include "train/feed.h"
#include "train/joiner.h"

namespace gradc::train {

using rows::RowFlow;
using rows::RowUse;

namespace {

constexpr int64_t kPredictionBatchSize = 256;

bool graph_holds_data(const Batching& batching) {
  const std::set<std::string> needed = needed_for(batching.model, batching.model.outputs);
  return std::ranges::any_of(batching.model.tensors, [&](const TensorDecl& declared) {
    return batching.cuts(declared) && needed.contains(declared.name) &&
           (std::holds_alternative<source::File>(declared.source) ||
            std::holds_alternative<source::Data>(declared.source));
  });
}

bool is_lacking(const Batching& batching, const TensorDecl& declared) {
  if (!batching.cuts(declared) || find_supply(batching.given, declared.name) != nullptr) return false;
  if (std::holds_alternative<source::Number>(declared.source)) return false;
  // Labels that the graph holds for an example of its own do not belong to the user's data, nor random ones to any.
  return !batching.given.empty() || std::holds_alternative<source::None>(declared.source) ||
         (std::holds_alternative<source::Random>(declared.source) && graph_holds_data(batching));
}

// The graph's outputs that the given data is enough for.
std::vector<std::string> computable_outputs(const Batching& batching) {
  const Model& model = batching.model;
  std::vector<bool> tensor_lacks;
  for (const TensorDecl& declared : model.tensors) tensor_lacks.push_back(is_lacking(batching, declared));
  std::vector<bool> node_lacks;
  const auto lacks = [&](const std::string& name) -> bool {
    const Symbol& symbol = model.symbol(name);
    return (symbol.is_tensor ? tensor_lacks : node_lacks)[symbol.index];
  };
  for (const NodeDecl& node : model.nodes) {
    node_lacks.push_back(std::ranges::any_of(node.args, [&](const Argument& argument) {
      return argument.kind == Argument::Kind::Name && lacks(argument.name);
    }));
  }
  std::vector<std::string> outputs = model.outputs;
  std::erase_if(outputs, lacks);
  return outputs;
}

void check_params_are_given(const Model& model, const std::set<std::string>& needed, const NamedSpecs& supplies) {
  std::set<std::string_view> given;
  for (const auto& supply : supplies) given.insert(supply.first);
  for (const TensorDecl& declared : model.tensors) {
    const bool is_random = declared.role == Role::Param && std::holds_alternative<source::Random>(declared.source);
    if (!is_random || declared.is_frozen || !needed.contains(declared.name) || given.contains(declared.name)) continue;
    fail("param {} has only its random first values: give trained ones with {}, or keep these with {}",
         in_quotes(declared.name), Option::Params, Option::PartialParams);
  }
}

std::vector<std::string> outputs_with_rows(const std::vector<std::string>& names, const RowFlow& flow) {
  std::vector<std::string> chosen;
  for (size_t i = 0; i < names.size(); ++i) {
    const NodeId id = flow.output(i);
    const Shape& shape = flow.graph()[id].shape;
    if (shape.empty() || shape[0] != flow.rows()) continue;
    const bool is_per_row = flow[id].kind == RowUse::Kind::PerRow &&
                            (flow.rows() == 1 || flow.row_axis(id).value_or(RowFlow::RowAxis{1, 0}).axis == 0);
    if (is_per_row || flow.probes().growing_axis(id) == 0U) chosen.push_back(names[i]);
  }
  return chosen;
}

}  // namespace

CallResult predict(const Model& model, const std::shared_ptr<DevicePool>& devices, const SessionOptions& session,
                   const PredictOptions& options) {
  const std::string file = printable(model.path.native());
  Batching batching = within(file, [&] { return find_batching(model, session); });
  Call call = options.call;
  if (!call.outputs) call.outputs = computable_outputs(batching);
  if (call.outputs->empty() && call.dumps.empty()) {
    if (model.outputs.empty()) fail("{}: the graph has no outputs: name one with {}", file, Option::Output);
    for (const std::string& name : needed_for(model, model.outputs)) {
      if (!model.symbol(name).is_tensor || !is_lacking(batching, model.tensor(name))) continue;
      fail("{}: every output needs more than the given data: give {} {}=FILE, or name another node with {}", file,
           Option::Input, printable(name), Option::Output);
    }
  }
  const std::vector<std::string> names = requested_outputs(model, call);
  call = {.outputs = names, .training = false, .eager = call.eager, .options = call.options, .advances_state = false};

  if (options.before_batches) options.before_batches(names);
  const std::set<std::string> needed = needed_for(model, names);
  const Dataset set = within(file, [&] { return load_dataset(batching, needed); });
  if (!options.allows_random_params) within(file, [&] { check_params_are_given(model, needed, session.supplied); });
  const int64_t preferred = batching.was_number || session.dims.contains(batching.dimension)
                                ? batching.own_size.value_or(kPredictionBatchSize)
                                : kPredictionBatchSize;
  const int64_t batch_size = std::clamp<int64_t>(options.batch_size.value_or(preferred), 1, set.rows());
  Feed feed(batching, {set}, batch_size, devices, Feed::Reading::Once);
  Joiner joiner = within(file, [&] {
    feed.allow_batch_sizes(call, {batch_size, set.rows() % batch_size}, options.note);
    feed.check_batch_size(call, batch_size, fmt::format("check the graph and {}", Option::BatchSize));
    if (const int64_t last = set.rows() % batch_size; last > 0) {
      feed.check_batch_size(call, last, "give a whole number of batches");
    }
    check_data(set, model, feed.program(call, batch_size).program, feed.session().dims());
    if (options.with_rows) options.with_rows(outputs_with_rows(names, feed.row_flow(call, batch_size)));
    if (batch_size == set.rows()) return Joiner(names);
    return Joiner(names, feed.row_flow(call, batch_size), set.rows());
  });
  call.outputs = joiner.direct_outputs();
  call.intermediates = joiner.taps();

  CallResult joined{feed.session().device().info().id, {}, {}, {}};
  for (int64_t first = 0; first < set.rows(); first += batch_size) {
    std::vector<int64_t> rows(std::min(batch_size, set.rows() - first));
    std::iota(rows.begin(), rows.end(), first);
    const CallResult result = feed.session().call({.set = feed.batch(0, rows), .call = call});
    within(file, [&] { joiner.add_batch(result, std::ssize(rows)); });
    add_stats(joined.stats, result.stats);
    options.after_batch(first + std::ssize(rows), set.rows());
  }
  joined.outputs = joiner.results();
  return joined;
}

}  // namespace gradc::train
