#include "train/predict.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "support/error.h"
#include "support/text.h"
#include "train/check_data.h"
#include "train/feed.h"

namespace gradc {
namespace {

constexpr int64_t kPredictionBatchSize = 256;

// The graph's outputs that the given data is enough for.
std::vector<std::string> computable_outputs(const Batching& batching) {
  const Model& model = batching.model;
  std::vector<bool> tensor_lacks;
  for (const TensorDecl& declared : model.tensors) {
    // Labels that the graph holds for an example of its own do not belong to the user's data.
    const bool has_own = std::holds_alternative<source::Number>(declared.source) ||
                         (batching.given.empty() && !std::holds_alternative<source::None>(declared.source));
    tensor_lacks.push_back(batching.cuts(declared) && !batching.is_given(declared.name) && !has_own);
  }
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

void warn_of_random_params(const Model& model, const std::set<std::string>& needed, const Supplies& supplies,
                           const Note& note) {
  const auto is_param = [&](const auto& supply) { return model.tensor(supply.first).role == Role::Param; };
  const auto is_random = [&](const TensorDecl& declared) {
    return declared.role == Role::Param && needed.contains(declared.name) &&
           std::holds_alternative<source::Random>(declared.source);
  };
  if (std::ranges::none_of(supplies, is_param) && std::ranges::any_of(model.tensors, is_random)) {
    note("warning: the params have their random first values: give trained ones with --params");
  }
}

// One output, over all batches.
class Joiner {
 public:
  // `other` is its shape in a batch of `other_rows`, if the graph takes a second size.
  Joiner(const Node& output, int64_t rows, const Shape* other, int64_t other_rows, int64_t all_rows)
      : all_rows_(all_rows) {
    Shape shape = output.shape;
    for (size_t axis = 0; axis < shape.size() && !axis_; ++axis) {
      const bool grows =
          other != nullptr ? shape[axis] > 0 && shape[axis] * other_rows == (*other)[axis] * rows : shape[axis] == rows;
      if (grows && shape[axis] % rows == 0) axis_ = axis;
    }
    if (other != nullptr) {
      Shape expected = shape;
      if (axis_) expected[*axis_] = shape[*axis_] / rows * other_rows;
      if (expected != *other) fail("its shape {} cannot be joined along one batch axis", format_shape(shape));
    }
    if (axis_) shape[*axis_] = shape[*axis_] / rows * all_rows;
    joined_ = Tensor(output.dtype, shape);
    if (!axis_) sums_.resize(joined_.size());
  }

  void add(const Tensor& part, int64_t first_row, int64_t rows) {
    if (!axis_) return add_to_mean(part, first_row, rows);
    if (part.size() == 0) return;
    const int64_t outer = element_count(std::span(part.shape()).first(*axis_));
    const int64_t row_bytes = part.byte_size() / outer / rows;
    for (int64_t i = 0; i < outer; ++i) {
      std::memcpy(&joined_.mutable_bytes()[(i * all_rows_ + first_row) * row_bytes],
                  &part.bytes()[i * rows * row_bytes], rows * row_bytes);
    }
  }

  Tensor result() const {
    if (!varies_) return joined_;
    return Tensor::of_reals(is_float(joined_.dtype()) ? joined_.dtype() : DType::F64, joined_.shape(), sums_);
  }

 private:
  void add_to_mean(const Tensor& part, int64_t first_row, int64_t rows) {
    if (first_row == 0) joined_ = part;
    varies_ = varies_ || !part.same_bits(joined_);
    const double share = static_cast<double>(rows) / static_cast<double>(all_rows_);
    for (int64_t i = 0; i < part.size(); ++i) sums_[i] += share * part.at(i).real;
  }

  int64_t all_rows_;
  std::optional<size_t> axis_;
  Tensor joined_;
  std::vector<double> sums_;
  bool varies_ = false;
};

std::vector<Joiner> make_joiners(Feed& feed, const Call& call, int64_t batch_size) {
  const std::vector<std::string>& names = call.outputs.value();
  const int64_t rows = feed.sets()[0].rows();
  const int64_t other_size = rows % batch_size > 0 ? rows % batch_size : batch_size + 1;
  const Program full = feed.program(call, batch_size);
  std::optional<Program> other;
  if (feed.accepts(call, other_size)) other = feed.program(call, other_size);
  std::vector<Joiner> joiners;
  for (size_t i = 0; i < names.size(); ++i) {
    // One batch needs no joining, whatever its shapes.
    const Shape* other_shape = other && rows > batch_size ? &other->graph[other->outputs[i]].shape : nullptr;
    within("output " + in_quotes(names[i]),
           [&] { joiners.emplace_back(full.graph[full.outputs[i]], batch_size, other_shape, other_size, rows); });
  }
  return joiners;
}

}  // namespace

CallResult predict(const Model& model, const std::shared_ptr<DevicePool>& devices, const SessionOptions& session,
                   const PredictOptions& options) {
  const std::string file = printable(model.path.native());
  Batching batching = within(file, [&] { return find_batching(model, session); });
  Call call = options.call;
  if (!call.outputs) call.outputs = computable_outputs(batching);
  if (call.outputs->empty() && call.dumps.empty()) {
    if (model.outputs.empty()) fail("{}: the graph has no outputs: name one with --output", file);
    call.outputs.reset();
    options.note("warning: every output of the graph needs more than the given data; --output names another node");
  }
  const std::vector<std::string> names = requested_outputs(model, call);
  call = {.outputs = names, .training = false, .eager = call.eager, .options = call.options, .advances_state = false};

  const std::set<std::string> needed = needed_for(model, names);
  warn_of_random_params(model, needed, session.supplied, options.note);
  const Dataset set = within(file, [&] { return load_dataset(batching, needed, options.note); });
  const int64_t preferred = batching.was_number || session.dims.contains(batching.dimension)
                                ? batching.own_size.value_or(kPredictionBatchSize)
                                : kPredictionBatchSize;
  const int64_t batch_size = std::clamp<int64_t>(options.batch_size.value_or(preferred), 1, set.rows());
  // Each row is read once, so nothing is gained by holding any.
  Feed feed(batching, {set}, batch_size, -1, devices);
  std::vector<Joiner> joiners = within(file, [&] {
    feed.allow_batch_sizes(call, {batch_size, set.rows() % batch_size}, options.note);
    feed.check_batch_size(call, batch_size, "check the graph and --batch-size");
    if (const int64_t last = set.rows() % batch_size; last > 0) {
      feed.check_batch_size(call, last, "give a whole number of batches");
    }
    check_data(set, model, feed.program(call, batch_size), feed.session().variables().dims());
    return make_joiners(feed, call, batch_size);
  });

  CallResult joined{feed.session().device().info().id, {}, {}, {}};
  for (int64_t first = 0; first < set.rows(); first += batch_size) {
    std::vector<int64_t> rows(std::min(batch_size, set.rows() - first));
    std::iota(rows.begin(), rows.end(), first);
    const CallResult result = feed.session().call({.set = feed.batch(0, rows), .call = call});
    for (size_t i = 0; i < joiners.size(); ++i) joiners[i].add(result.outputs[i].second, first, std::ssize(rows));
    add_stats(joined.stats, result.stats);
    options.after_batch(first + std::ssize(rows), set.rows());
  }
  for (size_t i = 0; i < joiners.size(); ++i) joined.outputs.emplace_back(names[i], joiners[i].result());
  return joined;
}

}  // namespace gradc
