// The model runs as it is, on a past that always has the caches' capacity. That is right only if nothing but the mask
// shows the unused part, so each value that joins the tokens' work is compared with what it is in the model's own loop.
#include <algorithm>

#include "decode/head.h"
#include "decode/onnx_decoder.h"
#include "decode/position_tables.h"
#include "ops/shapes.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::decode {
namespace {

constexpr int64_t kProbedPast = 2;
constexpr int64_t kProbedBatch = 3;

bool has_flag(const NodeDecl& node, std::string_view name) {
  const Json* flag = node.attributes.find(name);
  return flag != nullptr && (flag->is_bool() ? flag->as_bool() : flag->as_number() != 0);
}

// The names that the inputs decide, if only by their shapes.
std::set<std::string> downstream_of(const Model& model, const StandIns& inputs) {
  std::set<std::string> names;
  for (const auto& input : inputs) names.insert(input.first);
  for (const NodeDecl& node : model.nodes) {
    if (std::ranges::none_of(node.args, [&](const Argument& argument) { return names.contains(argument.name); }))
      continue;
    names.insert(node.name);
    names.insert(node.results.begin(), node.results.end());
  }
  return names;
}

class FixedPast {
 public:
  FixedPast(const OnnxDecoder& decoder, const Lengths& lengths)
      : decoder_(decoder),
        model_(decoder.model(true)),
        lengths_(lengths),
        is_shared_(shares_past_and_present(decoder)),
        state_(model_, model_.dims, OnnxDecoder::kTime, lengths),
        editor_(state_.editor()) {}

  StatefulModel build(const Sampling& sampling) && {
    if (!decoder_.has_mask()) fail("it has no input 'attention_mask', with which to hide the unused part of a cache");
    const std::unique_ptr<Probe> batch = probe_causal_batch();
    const std::unique_ptr<Probe> single = decoder_.probe(kProbedPast, 1);
    Probe& own = batch ? *batch : *single;
    const int64_t steps = batch ? kProbedBatch : 1;
    editor_.supply(OnnxDecoder::kTokens, state_.tokens());
    editor_.supply(OnnxDecoder::kMask, mask());
    decoder_.supply_positions(editor_, state_.positions());
    match_own_loop(own, steps);
    for (const OnnxDecoder::Past& past : decoder_.pasts()) add_cache(past);

    const int64_t vocabulary = vocabulary_of(own[OnnxDecoder::kLogits], steps);
    const std::string hidden = batch ? decoder_.head_input(true, own) : OnnxDecoder::kLogits;
    StatefulModel made = std::move(state_).finish(OnnxDecoder::kLogits, hidden, vocabulary, sampling);
    made.reads_whole_caches = !is_shared_;
    // GroupQueryAttention counts its own positions, the padding's too.
    made.padding_limit = !batch ? 0 : is_shared_ ? decoder_.longest_context(lengths_.capacity) : lengths_.capacity;
    return made;
  }

 private:
  // Null unless the model can be seen to hide later tokens. One that was traced on a single token may not.
  std::unique_ptr<Probe> probe_causal_batch() const {
    std::unique_ptr<Probe> probe;
    try {
      probe = decoder_.probe(kProbedPast, kProbedBatch);
    } catch (const Error&) {
      return nullptr;
    }
    const auto is_causal_op = [&](const NodeDecl& node) {
      return probe->has(node.name) &&
             (node.op == OnnxDecoder::kGroupQuery || has_flag(node, "is_causal") || has_flag(node, "unidirectional"));
    };
    const auto hides_next_token = [&](const std::string& name) {
      constexpr int64_t kKeys = kProbedPast + kProbedBatch;
      const Shape& shape = (*probe)[name].shape;
      if (shape.size() < 2 || element_count(shape) == 0 ||
          part_of(shape, shape.size() - 2) != Shape{kProbedBatch, kKeys})
        return false;
      const Tensor values = probe->evaluate(name).rounded();
      return values.at(kProbedPast + 1).real != values.at(kKeys + kProbedPast + 1).real;
    };
    const bool is_causal = std::ranges::any_of(model_.nodes, is_causal_op) ||
                           std::ranges::any_of(joining_values(model_, *probe), hides_next_token);
    return is_causal ? std::move(probe) : nullptr;
  }

  std::string mask() {
    const std::string places = editor_.add_node("places", "arange", {}, {{"end", lengths_.capacity}, {"dtype", "i32"}});
    std::string is_used = editor_.add_node("mask", "lt", {places, is_shared_ ? state_.end() : state_.start()});
    if (!is_shared_) {
      const Json::Array pads = {Json(Json::Array{0, OnnxDecoder::kTime})};
      is_used = editor_.add_node("mask", "pad", {is_used}, {{"pads", pads}, {"value", 1}});
    }
    return editor_.add_node("mask", "unsqueeze", {is_used});
  }

  // Where the probes' tokens are among the keys, with the unused part between them or after them.
  std::vector<int64_t> used_keys(int64_t steps) const {
    return joined({count_from(0, kProbedPast), count_from(is_shared_ ? kProbedPast : lengths_.capacity, steps)});
  }

  std::unique_ptr<Probe> probe_at_capacity(int64_t steps) const {
    StandIns inputs = decoder_.inputs(kProbedPast, steps);
    Tensor is_used(DType::I64, {1, lengths_.capacity + (is_shared_ ? 0 : steps)});
    for (const int64_t key : used_keys(steps)) is_used.set(key, Scalar::of_integer(1));
    inputs[OnnxDecoder::kMask] = is_used;
    for (const OnnxDecoder::Past& past : decoder_.pasts()) inputs[past.input] = past.with_length(lengths_.capacity);
    return decoder_.probe(true, std::move(inputs));
  }

  void match_own_loop(Probe& own, int64_t steps) {
    const std::unique_ptr<Probe> full = probe_at_capacity(steps);
    const std::set<std::string> varying = downstream_of(model_, decoder_.inputs(0, 1));
    const int64_t keys = lengths_.capacity + (is_shared_ ? 0 : steps);
    std::optional<PositionTables> tables;
    bool hides_unused = is_shared_;
    for (const std::string& name : joining_values(model_, own)) {
      if (!varying.contains(name)) continue;
      const Tensor wanted = own.evaluate(name).rounded();
      const std::optional<size_t> axis =
          full->has(name) ? differing_axis(wanted.shape(), (*full)[name].shape) : std::nullopt;
      if (axis && (*full)[name].shape[*axis] == keys) {
        const Tensor given = full->evaluate(name).rounded();
        hides_unused |= select_along(given, *axis, {0}).reals() != select_along(given, *axis, {kProbedPast}).reals();
        // Not by bits, since a mask that is made by multiplying has zeros of either sign.
        if (select_along(given, *axis, used_keys(steps)).reals() == wanted.reals()) continue;
      } else if (!axis && full->has(name)) {
        // A table of positions may not reach as far as the capacity.
        if (evaluates_to(*full, name, wanted)) continue;
        if (!tables)
          tables.emplace(decoder_, true, std::max(lengths_.context, kProbedPast + steps), editor_, state_.positions());
        if (tables->replace(name, own, kProbedPast)) continue;
      }
      fail("{} depends on the length of the past in a way that a cache of {} positions would change", in_quotes(name),
           lengths_.capacity);
    }
    if (!hides_unused) fail("its attention does not heed 'attention_mask'");
    for (const NodeDecl& node : model_.nodes) {
      if (node.attributes.find("left_window_size") != nullptr && own.has(node.name))
        fail("{}: its window would count the unused part of a cache", place_of(node));
    }
  }

  static bool evaluates_to(Probe& probe, const std::string& name, const Tensor& wanted) {
    try {
      return probe.evaluate(name).rounded().same_bits(wanted);
    } catch (const Error&) {
      return false;
    }
  }

  // The concat of the past and the new positions, if it is what the model gives back.
  const NodeDecl* joining_concat(const OnnxDecoder::Past& past) const {
    for (Symbol symbol = model_.symbol(past.output); !symbol.is_tensor;) {
      const NodeDecl& node = model_.nodes[symbol.index];
      if (node.op == "concat" && node.args.size() == 2 && node.args[0].name == past.input) return &node;
      if ((node.op != "identity" && node.op != "onnx.Identity") || node.args[0].kind != Argument::Kind::Name) break;
      symbol = model_.symbol(node.args[0].name);
    }
    return nullptr;
  }

  void add_cache(const OnnxDecoder::Past& past) {
    const std::string cache = state_.add_cache(past.dtype, past.with_length(lengths_.capacity));
    editor_.redirect(past.input, cache);
    if (is_shared_) {
      editor_.tensor(cache).next = past.output;
    } else if (const NodeDecl* concat = joining_concat(past)) {
      // Reading the cache after its update lets that be in place. The mask hides what was written.
      const std::string updated = state_.update_cache(cache, concat->args[1].name, past.axis);
      editor_.node(concat->name).args[0].name = updated;
    } else {
      const Json::Object new_part = {{"axis", past.axis}, {"start", lengths_.capacity}};
      state_.update_cache(cache, editor_.add_node("update", "slice", {past.output}, new_part), past.axis);
    }
  }

  const OnnxDecoder& decoder_;
  const Model& model_;
  Lengths lengths_;
  bool is_shared_;
  StateBuilder state_;
  ModelEditor& editor_;
};

}  // namespace

bool shares_past_and_present(const OnnxDecoder& decoder) {
  const Model& model = decoder.model(true);
  return std::ranges::all_of(decoder.pasts(), [&](const OnnxDecoder::Past& past) {
    const Symbol& present = model.symbol(past.output);
    return !present.is_tensor && model.nodes[present.index].op == OnnxDecoder::kGroupQuery;
  });
}

StatefulModel with_fixed_past(const OnnxDecoder& decoder, const Lengths& lengths, const Sampling& sampling) {
  return FixedPast(decoder, lengths).build(sampling);
}

}  // namespace gradc::decode
