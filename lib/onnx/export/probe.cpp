#include "onnx/export/probe.h"

#include <algorithm>
#include <array>
#include <map>

#include "graph/evaluate.h"
#include "onnx/export/generalise.h"
#include "onnx/operators/table.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::onnx::exporting {
namespace {

// Each op again, but telling the frame what it is given. The bodies that ops build have other environments.
const Op& find_noting_op(std::string_view name) {
  static const auto noting = [] {
    std::map<std::string, Op, std::less<>> ops;
    const auto add = [&](const Op& op) {
      const auto build = [&op](OpCall& call, const std::vector<Subgraph>& bodies) {
        if (auto* frame = dynamic_cast<Frame*>(&call.environment())) return frame->build_and_note(op, call, bodies);
        return bodies.empty() ? op.build(call) : op.build_with_bodies(call, bodies);
      };
      Op& copy = ops.emplace(op.name, op).first->second;
      copy.build = [build](OpCall& call) { return build(call, {}); };
      copy.build_with_bodies = build;
    };
    for (const OpFamily& family : op_families()) std::ranges::for_each(family.ops, add);
    for (const Op* op : defined_ops()) add(*op);
    return ops;
  }();
  const auto found = noting.find(name);
  if (found == noting.end()) fail("unknown op {}", in_quotes(name));
  return found->second;
}

std::shared_ptr<Frame> frame_at(const Model& model, const Probe& like, Dims dims, bool is_guess) {
  return std::make_shared<Frame>(model,
                                 std::make_shared<Probe>(Probe{like.values, like.seed, std::move(dims), is_guess}));
}

using Group = std::vector<std::string>;  // Dimensions that change together.

// A decoder's whole length is that of its past and of its new tokens.
struct Sum {
  std::string total, first, second;
};

std::vector<Sum> possible_sums(const std::vector<std::string>& open) {
  constexpr size_t kMostDimensions = 5;
  std::vector<Sum> sums;
  for (size_t total = 0; total < open.size() && open.size() <= kMostDimensions; ++total) {
    for (size_t first = 0; first < open.size(); ++first) {
      for (size_t second = 0; second < first; ++second) {
        if (total != first && total != second) sums.push_back({open[total], open[first], open[second]});
      }
    }
  }
  return sums;
}

// Sizes that share few factors with each other or with the usual widths.
class Surveyor {
 public:
  Surveyor(const Model& model, const Probe& first, const std::vector<std::string>& outputs)
      : model_(model), first_(first), outputs_(outputs) {}

  // Null if the model fails at those sizes. `size` is given a dimension's first size and the number of its group.
  std::shared_ptr<Frame> resized(const std::vector<Group>& groups,
                                 const std::function<int64_t(int64_t, int64_t)>& size) const {
    Dims dims = first_.dims;
    for (int64_t i = 0; i < std::ssize(groups); ++i) {
      for (const std::string& name : groups[i]) dims[name] = size(dims[name], i);
    }
    if (sum_) dims[sum_->total] = dims[sum_->first] + dims[sum_->second];
    const std::shared_ptr<Frame> frame = frame_at(model_, first_, std::move(dims), true);
    return frame->can_build(outputs_) ? frame : nullptr;
  }

  std::vector<Group> movable_groups(const std::vector<std::string>& open) {
    std::vector<Group> groups;
    for (const std::string& name : open) groups.push_back({name});
    const auto all_move = [&] { return resized(groups, [](int64_t, int64_t group) { return kSizes[0] + group; }); };
    if (all_move()) return groups;
    for (const Sum& sum : possible_sums(open)) {
      sum_ = sum;
      if (all_move()) return groups;
    }
    sum_.reset();
    Group tied;
    std::erase_if(groups, [&](const Group& alone) { return !can_move(alone) && (tied.push_back(alone[0]), true); });
    if (tied.size() > 1 && can_move(tied)) groups.push_back(tied);
    return groups;
  }

  void add_frames(const std::vector<Group>& groups, Frames& frames) {
    const auto add_sample = [&](int64_t size, bool multiplies) {
      const int64_t gap = 1 + rounds_++ % 3;  // It varies, so that no dimension is a formula in another.
      const std::shared_ptr<Frame> frame = resized(groups, [&](int64_t first, int64_t group) {
        return (size + group * gap) * (multiplies ? std::max<int64_t>(first, 1) : 1);
      });
      if (frame) add_as_sample(frame, frames);
    };
    for (const int64_t size : kSizes) add_sample(size, false);
    if (const std::optional<int64_t> least = least_size_past_refusals(groups)) add_sample(*least + 2, false);
    for (const bool multiplies : {false, true}) {
      for (const int64_t size : kSpareSizes) {
        if (samples_ <= kFewestSamples) add_sample(size, multiplies);
      }
    }
    for (int64_t alone = 0; alone < std::min(std::ssize(groups), kMostMovedAlone); ++alone) {
      const auto at = [&](int64_t size) {
        return resized(groups,
                       [&](int64_t, int64_t group) { return group == alone ? size : kSpareSizes[0] + 2 * group; });
      };
      for (const int64_t size : kSmallSizes) {
        if (const std::shared_ptr<Frame> frame = at(size)) frames.emplace_back(frame)->probe()->small_size = size;
      }
      std::shared_ptr<Frame> large;
      for (const int64_t size : kLargeSizes) large = large ? large : at(size);
      if (large) add_as_sample(large, frames);
    }
    for (int64_t size = 1; size <= kSpareSizes[0]; ++size) {
      if (const std::shared_ptr<Frame> frame = resized(groups, [&](int64_t, int64_t) { return size; }))
        return frames.push_back(frame);
    }
  }

 private:
  static constexpr ptrdiff_t kMostMovedAlone = 4;
  static constexpr std::array<int64_t, 6> kSizes = {13, 22, 47, 269, 1531, 70001};
  static constexpr std::array<int64_t, 5> kSpareSizes = {7, 10, 5, 9, 6};
  // A slice may stop far along an axis. Samples of several dimensions cannot go so far, since they grow together.
  // The first is past 30 seconds of speech, and a larger one would make the tables of some ops costly.
  static constexpr std::array<int64_t, 3> kLargeSizes = {524309, 140009, 8209};

  void add_as_sample(const std::shared_ptr<Frame>& frame, Frames& frames) {
    Probe& probe = *frames.emplace_back(frame)->probe();
    probe.is_sample = !sum_;  // A sum may be only one of the ways in which the sizes can fit.
    for (NodeId id = 0; id < probe.graph.size(); ++id) probe.is_sample &= probe.graph[id].size() < INT32_MAX;
    samples_ += probe.is_sample || sum_ ? 1 : 0;
  }

  // Where the model refuses the small samples, an op may take another form between the least size that works and the
  // next sample.
  std::optional<int64_t> least_size_past_refusals(const std::vector<Group>& groups) const {
    const auto works = [&](int64_t size) {
      return resized(groups, [&](int64_t, int64_t group) { return size + group; }) != nullptr;
    };
    const auto found = std::ranges::find_if(kSizes, works);
    if (found == kSizes.begin() || found == kSizes.end()) return std::nullopt;
    int64_t refused = found[-1];
    int64_t least = *found;
    while (least - refused > 1) {
      const int64_t middle = refused + (least - refused) / 2;
      (works(middle) ? least : refused) = middle;
    }
    return least;
  }

  bool can_move(const Group& group) const {
    return resized({group}, [](int64_t first, int64_t) { return 2 * std::max<int64_t>(first, 1); }) ||
           resized({group},
                   [](int64_t first, int64_t) { return first == kSpareSizes[0] ? kSpareSizes[1] : kSpareSizes[0]; });
  }

  const Model& model_;
  const Probe& first_;
  const std::vector<std::string>& outputs_;
  std::optional<Sum> sum_;
  int64_t rounds_ = 0;
  size_t samples_ = 0;
};

}  // namespace

Frame::Frame(const Model& model, std::shared_ptr<Probe> probe, const std::vector<Value>& tensors)
    : model_(model),
      probe_(std::move(probe)),
      tensors_(tensors),
      elaborator_(model, find_noting_op, probe_->graph, *this) {}

Value Frame::value(const std::string& name) {
  const Value x = elaborator_.value(name);
  names_.try_emplace(x.id(), name);
  return x;
}

bool Frame::can_build(const std::vector<std::string>& names) {
  try {
    elaborator_.values(names);
    return true;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::BadInput) throw;
    return false;
  }
}

bool Frame::any_reads_inputs() const {
  return std::ranges::any_of(built_, [](const auto& node) { return node.second.reads_inputs; });
}

const std::string* Frame::name_of(NodeId id) const {
  const auto found = names_.find(id);
  return found != names_.end() ? &found->second : nullptr;
}

bool Frame::follows_inputs(Value x) {
  std::vector<bool>& follows = probe_->follows_inputs;
  while (std::ssize(follows) <= x.id()) {
    const Node& node = probe_->graph[static_cast<NodeId>(follows.size())];
    const auto* input = node.as<prim::Input>();
    const TensorDecl* declared = input != nullptr ? probe_->slots[input->slot] : nullptr;
    follows.push_back(input != nullptr
                          ? declared == nullptr || declared->role != Role::Param
                          : std::ranges::any_of(data_args(node), [&](NodeId arg) -> bool { return follows[arg]; }));
  }
  return follows[x.id()];
}

Value Frame::stand_in(Value example, bool changes) {
  const Value x = alias(example);
  if (!follows_inputs(x)) probe_->follows_inputs[x.id()] = changes;
  return x;
}

Results Frame::build_and_note(const Op& op, OpCall& call, const std::vector<Subgraph>& bodies) {
  building_ = {call.args()};
  Results results = bodies.empty() ? op.build(call) : op.build_with_bodies(call, bodies);
  built_[call.name()] = building_;
  return results;
}

Value Frame::add_slot(const TensorDecl* declared, DType dtype, Shape shape) {
  probe_->slots.push_back(declared);
  return {probe_->graph, probe_->graph.add(prim::Input{probe_->slots.size() - 1}, {}, dtype, std::move(shape))};
}

Value Frame::tensor(const TensorDecl& declared) {
  const Value x = within(fmt::format("{} {}", gradc::name_of(declared.role), in_quotes(declared.name)), [&] {
    if (!tensors_.empty()) return tensors_[model_.symbol(declared.name).index];
    Shape shape = resolve_extents(declared.shape, dims());
    element_count(shape);
    if (declared.role != Role::Constant) return add_slot(&declared, declared.dtype, std::move(shape));
    return constant(probe_->graph, probe_->values.read(declared));
  });
  names_[x.id()] = declared.name;
  return x;
}

Value Frame::random_counter() {
  building_.draws = true;
  if (!counter_) counter_ = add_slot(nullptr, DType::I32, {});
  names_[counter_.id()] = kCounterName;
  return counter_;
}

Value Frame::load(const std::filesystem::path& /*path*/, const std::string& /*name*/) {
  fail("ONNX cannot read a file: make it an input");
}

// An input that has no value of its present shape counts as zeros.
std::optional<Tensor> Frame::given(NodeId id) {
  if (const auto found = probe_->known.find(id); found != probe_->known.end()) return found->second;
  const Node& node = probe_->graph[id];
  if (!node.is<prim::Input>()) return std::nullopt;
  const TensorDecl* declared = probe_->slots[node.as<prim::Input>()->slot];
  if (declared != nullptr && (declared->role != Role::Input || probe_->values.has_value(*declared))) {
    if (Tensor value = probe_->values.read(*declared); value.shape() == node.shape) return value;
  }
  return Tensor(node.dtype, node.shape);
}

// A network may lie behind `x`, and behind the next such value too. So its products are kept.
Tensor Frame::known(Value x) {
  constexpr int64_t kLargestGuessed = 1 << 20;
  building_.reads_values = true;
  building_.reads_inputs |= follows_inputs(x);
  const Graph& graph = probe_->graph;
  std::vector<NodeId> wanted = {x.id()};
  bool has_loops = false;
  const auto is_known = [&](NodeId id) { return probe_->known.contains(id) ? std::optional(true) : std::nullopt; };
  evaluate_in_order<bool>(graph, {x.id()}, is_known, [&](NodeId id, const std::vector<bool>&) {
    if (probe_->is_guess && graph[id].size() > kLargestGuessed) fail("a shape takes too long to find");
    has_loops |= graph[id].is<prim::Loop>();
    if (graph[id].is<prim::Contract>()) wanted.push_back(id);
    return true;
  });
  if (has_loops) wanted.resize(1);
  const std::vector<Tensor> values = probe_->values.evaluate(graph, wanted, [&](NodeId id) { return given(id); });
  for (size_t i = 0; i < wanted.size(); ++i) probe_->known[wanted[i]] = values[i];
  return values[0];
}

std::shared_ptr<Frame> first_frame(const Model& model, const Probe& like, const std::vector<std::string>& open,
                                   const std::vector<std::string>& outputs) {
  std::vector<Dims> attempts = {like.dims};
  for (const int64_t size : {2, 8, 32, 224}) {
    Dims& dims = attempts.emplace_back(like.dims);
    for (const std::string& name : open) dims[name] = dims[name] == 1 ? size : dims[name];
  }
  // One may be a Sum.
  for (const std::string& name : open) attempts.emplace_back(like.dims)[name] += 1;
  for (size_t i = 0; i < attempts.size(); ++i) {
    std::shared_ptr<Frame> frame = frame_at(model, like, attempts[i], i > 0);
    if (frame->can_build(outputs)) return frame;
  }
  std::shared_ptr<Frame> failing = frame_at(model, like, like.dims, false);
  try {
    for (const std::string& name : outputs) failing->value(name);
  } catch (const Error& error) {
    const auto is_unset = [&](const std::string& name) { return like.dims.at(name) == 1; };
    if (error.kind() != ErrorKind::BadInput || std::ranges::none_of(open, is_unset)) throw;
    fail("{}{}", error.what(),
         hint(" (if a size is at fault, fix it with {}, or give an example with {})", Option::Dim, Option::Input));
  }
  return failing;
}

Survey survey(const Model& model, const std::shared_ptr<Frame>& first, const std::vector<std::string>& open,
              const std::vector<std::string>& outputs) {
  Survey found{{first}, {open.begin(), open.end()}};
  if (open.empty()) return found;
  Surveyor surveyor(model, *first->probe(), outputs);
  const std::vector<Group> groups = surveyor.movable_groups(open);
  if (!groups.empty()) surveyor.add_frames(groups, found.frames);
  for (const Group& group : groups) {
    for (const std::string& name : group) found.unmoved.erase(name);
  }
  // Where inputs decide shapes, it may be for want of their values that the model failed.
  if (found.unmoved.size() != 1 || first->any_reads_inputs()) return found;
  const std::string& name = *found.unmoved.begin();
  const auto smaller = [](int64_t size, int64_t) { return size > 1 ? size - 1 : size + 1; };
  if (!surveyor.resized({{name}}, smaller)) found.rigid = name;
  return found;
}

}  // namespace gradc::onnx::exporting
