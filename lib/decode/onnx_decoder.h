// An ONNX decoder: a model that takes the keys and values of earlier tokens as inputs, and gives them back longer.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "decode/probe.h"
#include "decode/stateful_model.h"

namespace gradc::decode {

inline bool is_onnx_decoder(const Model& model) { return model.symbols.contains("input_ids"); }

class OnnxDecoder {
 public:
  static constexpr const char* kTokens = "input_ids";
  static constexpr const char* kLogits = "logits";
  static constexpr const char* kMask = "attention_mask";
  static constexpr const char* kUsesPast = "use_cache_branch";
  static constexpr const char* kGroupQuery = "onnx.com.microsoft.GroupQueryAttention";
  static constexpr const char* kTime = "decode.time";

  struct Past {
    std::string input;
    std::string output;
    DType dtype;
    Shape shape;  // Of one position.
    size_t axis;

    Shape with_length(int64_t length) const;
  };

  // Fails on an input that it would not know how to fill.
  explicit OnnxDecoder(Model model);

  // Of a merged model, only the branch that is wanted is left. Others are the same with a past and without.
  const Model& model(bool has_past) const { return has_past ? with_past_ : without_past_; }
  const std::vector<Past>& pasts() const { return pasts_; }
  const std::vector<std::string>& position_inputs() const { return position_inputs_; }
  bool has_mask() const { return with_past_.symbols.contains(kMask); }

  // The inputs of the model's own loop, for `steps` tokens after `past` others.
  StandIns inputs(int64_t past, int64_t steps) const;
  std::unique_ptr<Probe> probe(bool has_past, StandIns inputs) const;
  std::unique_ptr<Probe> probe(int64_t past, int64_t steps) const { return probe(past > 0, inputs(past, steps)); }

  // The file states no context, but its tables of positions end somewhere.
  int64_t longest_context(int64_t at_most) const;
  // The input of the product that makes the logits, or failing that the logits.
  std::string head_input(bool has_past, const Probe& probe) const;

  // `positions` is i32[time].
  void supply_positions(ModelEditor& editor, const std::string& positions) const;

 private:
  void bind_depth(const TensorDecl& input);
  void add_past(const TensorDecl& input);

  Model with_past_;
  Model without_past_;
  std::vector<Past> pasts_;
  std::vector<std::string> position_inputs_;
};

// The arguments of nodes that read data, which do not themselves: masks, and whatever comes from positions.
std::vector<std::string> joining_values(const Model& model, const Probe& probe);
// The one argument of a node that has data in it, or an empty string.
std::string only_data_argument(const Model& model, const Probe& probe, const std::string& name);

// With bounded attention over caches. It fails if the model is not one of plain causal attention.
StatefulModel with_bounded_attention(const OnnxDecoder& decoder, const Lengths& lengths, const Sampling& sampling);

// With the model's own attention, over a past of fixed capacity whose unused part is masked.
StatefulModel with_fixed_past(const OnnxDecoder& decoder, const Lengths& lengths, const Sampling& sampling);
// Whether its attention writes into the past and reads no more than it must, as GroupQueryAttention does.
bool shares_past_and_present(const OnnxDecoder& decoder);

}  // namespace gradc::decode
