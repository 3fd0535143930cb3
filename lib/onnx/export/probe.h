// gradc knows a value's shape only once dimensions are bound. So the exporter elaborates the model at several sizes,
// and learns from these probes the dtype and rank of each value, and which of its axes follow a dimension.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "model/elaborate.h"
#include "onnx/export/exporter.h"

namespace gradc::onnx::exporting {

// An op may be built in another way for an axis that is shorter than one of its settings, which only a small size
// shows. There are two, since one may happen to equal another size of the model.
constexpr std::array<int64_t, 2> kSmallSizes = {2, 3};

// What the frames of one probe share.
struct Probe {
  TensorValues& values;
  uint64_t seed;
  Dims dims;
  bool is_guess = false;   // Its sizes are made up, so it fails rather than compute anything large.
  bool is_sample = false;  // Its sizes are neither so small nor so large that an op builds something special for them.
  int64_t small_size = 0;  // If it was made to give one dimension that size.
  Graph graph{};
  std::vector<const TensorDecl*> slots{};  // Null for the random counter.
  std::unordered_map<NodeId, Tensor> known{};
  std::vector<bool> follows_inputs{};  // For the first so many nodes.
};

// What a node's op was given, and what it asked for.
struct Built {
  std::vector<Value> args{};
  bool reads_values = false;  // For a shape or a setting.
  bool reads_inputs = false;  // One of those may differ from call to call, or from pass to pass.
  bool draws = false;
};

// A model or a body, as one probe elaborates it.
class Frame : public ModelEnvironment {
 public:
  static constexpr std::string_view kCounterName = "";

  // A body's `tensors` are given.
  Frame(const Model& model, std::shared_ptr<Probe> probe, const std::vector<Value>& tensors = {});

  Value value(const std::string& name);
  bool can_build(const std::vector<std::string>& names);
  const Built& built(const std::string& node) const { return built_.at(node); }
  bool any_reads_inputs() const;
  // Of the values that were asked for, and of the tensors. Null for any other node.
  const std::string* name_of(NodeId id) const;

  bool follows_inputs(Value x);
  Value stand_in(Value example, bool changes);  // For an argument of a body.
  Results build_and_note(const Op& op, OpCall& call, const std::vector<Subgraph>& bodies);

  const std::shared_ptr<Probe>& probe() const { return probe_; }
  const Dims& dims() const override { return probe_->dims; }
  Tensor known(Value x) override;

 private:
  bool training() const override { return false; }
  uint64_t seed() const override { return probe_->seed; }
  Value tensor(const TensorDecl& declared) override;
  Value random_counter() override;
  Value load(const std::filesystem::path& path, const std::string& name) override;
  void print(const std::string& /*name*/, Value /*x*/) override {}

  Value add_slot(const TensorDecl* declared, DType dtype, Shape shape);
  std::optional<Tensor> given(NodeId id);

  const Model& model_;
  std::shared_ptr<Probe> probe_;
  std::vector<Value> tensors_;
  Elaborator elaborator_;
  std::unordered_map<NodeId, std::string> names_;
  std::unordered_map<std::string, Built> built_;
  Built building_;
  Value counter_;
};

using Frames = std::vector<std::shared_ptr<Frame>>;  // One for each probe, or null where it could not be built.

// At `dims`, or failing that with other sizes for `open`, since an ONNX model does not say which it needs.
std::shared_ptr<Frame> first_frame(const Model& model, const Probe& like, const std::vector<std::string>& open,
                                   const std::vector<std::string>& outputs);

struct Survey {
  Frames frames;
  std::set<std::string> unmoved{};     // The dimensions that have one size in all of them.
  std::optional<std::string> rigid{};  // The only such, if it could not be made smaller either.
};
Survey survey(const Model& model, const std::shared_ptr<Frame>& first, const std::vector<std::string>& open,
              const std::vector<std::string>& outputs);

}  // namespace gradc::onnx::exporting
