// With no past, a decoder is a model of whole sequences. Where its masks prove to be causal, they give way to causal
// attention, and its positions to tables. It is then decoded, and checked, as any graph is.
#include <algorithm>
#include <cmath>

#include "decode/causal_model.h"
#include "decode/onnx_decoder.h"
#include "decode/position_tables.h"
#include "onnx/operators/table.h"
#include "support/error.h"

namespace gradc::decode {
namespace {

constexpr int64_t kProbedSteps = 4;
constexpr double kHidingMask = -1e4;  // The highest that exporters use.

std::vector<const NodeDecl*> attentions_in(const Model& model, const Probe& probe) {
  std::vector<const NodeDecl*> found;
  for (const NodeDecl& node : model.nodes) {
    if ((node.op == "attention" || node.op == onnx::kSpelledAttention) && probe.has(node.name)) found.push_back(&node);
  }
  return found;
}

bool has_transposed_keys(const NodeDecl& attention) { return attention.op == onnx::kSpelledAttention; }

// For each query and key, whether the one sees the other.
std::vector<bool> seen_keys(const NodeDecl& attention, Probe& probe, int64_t queries, int64_t keys) {
  constexpr size_t kMask = 3;
  constexpr size_t kKeep = 4;
  const auto operand = [&](size_t index, int64_t otherwise) {
    if (index >= attention.args.size() || attention.args[index].kind == Argument::Kind::Absent)
      return Tensor::filled(DType::Bool, {1, 1}, Scalar::of_integer(otherwise));
    const std::string& name = attention.args[index].name;
    Shape shape = attention.args[index].kind == Argument::Kind::Name ? probe[name].shape : Shape{0};
    shape.insert(shape.begin(), 2, 1);
    const Shape last = {shape.end() - 2, shape.end()};
    if (element_count(shape) != element_count(last) || element_count(last) == 0)
      fail("{}: its mask is not the same for every head", place_of(attention));
    return probe.evaluate(name).rounded().reshaped(last);
  };
  const Tensor mask = operand(kMask, 1);
  const Tensor keep = operand(kKeep, 1);
  std::vector<bool> seen;
  for (int64_t score = 0; score < queries * keys; ++score) {
    const auto at = [&](const Tensor& x) {
      return x.at(score / keys % x.shape()[0] * x.shape()[1] + score % keys % x.shape()[1]).real;
    };
    const double added = mask.dtype() != DType::Bool ? at(mask) : at(mask) != 0 ? 0 : kHidingMask;
    if (!(added <= kHidingMask) && (added != 0 || at(keep) == 0))
      fail("{}: its mask does more than hide keys", place_of(attention));
    seen.push_back(added == 0);
  }
  return seen;
}

void check_window(const NodeDecl& attention, Probe& probe, int64_t past, int64_t steps, int64_t window) {
  std::vector<bool> wanted;
  for (int64_t query = past; query < past + steps; ++query) {
    for (int64_t key = 0; key < past + steps; ++key) wanted.push_back(key <= query && key > query - window);
  }
  if (seen_keys(attention, probe, steps, past + steps) != wanted)
    fail("{}: its mask is neither causal nor a sliding window", place_of(attention));
}

// How many keys each attention's queries see, or 0 for all. A mask of the whole context would be too large to compute,
// so this goes by its first rows and its last two.
std::vector<int64_t> windows_of(const OnnxDecoder& decoder, Probe& first, int64_t context) {
  const std::unique_ptr<Probe> last = decoder.probe(context - 1, 1);
  const std::unique_ptr<Probe> before = decoder.probe(context - 2, 1);
  const std::vector<const NodeDecl*> early = attentions_in(decoder.model(false), first);
  const std::vector<const NodeDecl*> late = attentions_in(decoder.model(true), *last);
  if (early.empty() || early.size() != late.size() || late != attentions_in(decoder.model(true), *before))
    fail("its attention is not of a form that is recognised");
  std::vector<int64_t> windows;
  for (size_t i = 0; i < early.size(); ++i) {
    const std::vector<bool> seen = seen_keys(*late[i], *last, 1, context);
    const int64_t window = std::max<int64_t>(std::count(seen.begin(), seen.end(), true), 1);
    check_window(*late[i], *last, context - 1, 1, window);
    check_window(*late[i], *before, context - 2, 1, window);
    check_window(*early[i], first, 0, kProbedSteps, window);
    windows.push_back(window == context ? 0 : window);
  }
  return windows;
}

struct Unrepeated {
  std::string name;
  double factor = 1;
};

// The factor, if `operand` is `source` times one, with each of its heads repeated.
std::optional<double> repeat_factor(Probe& probe, const std::string& operand, bool is_transposed,
                                    const std::string& source) {
  const Node& from = probe[source];
  Shape shape = probe[operand].shape;
  if (shape.size() != 4 || from.shape.size() != 4 || from.dtype != probe[operand].dtype || from.size() == 0)
    return std::nullopt;
  if (is_transposed) std::swap(shape[2], shape[3]);
  if (differing_axis(shape, from.shape) != 1 || shape[1] % from.shape[1] != 0) return std::nullopt;
  const reference::Array marked(from.dtype, from.shape);
  for (int64_t i = 0; i < marked.size(); ++i) marked[i].real = static_cast<double>(i % 2 == 0 ? i + 1 : -i - 1);
  const NodeId id = probe.id_of(source);
  const reference::Array result =
      probe.evaluate(operand, [&](NodeId node) { return node == id ? std::optional(marked) : std::nullopt; });
  const int64_t head_size = shape[2] * shape[3];
  for (int64_t i = 0; i < result.size(); ++i) {
    const int64_t inner = i % head_size;
    const int64_t place = is_transposed ? inner % shape[2] * shape[3] + inner / shape[2] : inner;
    const double wanted = result[0].real * marked[i / head_size / (shape[1] / from.shape[1]) * head_size + place].real;
    if (!(std::abs(result[i].real - wanted) <= 1e-12 * std::abs(wanted))) return std::nullopt;
  }
  return result[0].real;
}

// Exporters repeat a shared head for each query head. The cache should hold it once.
std::optional<Unrepeated> behind_repeats(const Model& model, Probe& probe, const std::string& operand,
                                         bool is_transposed) {
  constexpr int kLongestWay = 12;  // In nodes.
  std::string source = operand;
  for (int step = 0; step < kLongestWay; ++step) {
    source = only_data_argument(model, probe, source);
    if (source.empty()) break;
    if (const std::optional<double> factor = repeat_factor(probe, operand, is_transposed, source))
      return Unrepeated{source, *factor};
  }
  return std::nullopt;
}

void make_causal(ModelEditor& editor, const Model& model, Probe& probe, const NodeDecl& attention, int64_t window) {
  const bool is_transposed = has_transposed_keys(attention);
  const Json* axis = attention.attributes.find("axis");
  const Json* given_scale = attention.attributes.find("scale");
  const auto is_name = [](const Argument& argument) { return argument.kind == Argument::Kind::Name; };
  if (!std::ranges::all_of(std::span(attention.args).first(3), is_name) || probe[attention.name].shape.size() != 4 ||
      (axis != nullptr && axis->as_integer() != -1 && axis->as_integer() != 3) ||
      (given_scale == nullptr && !is_transposed) || attention.attributes.find("causal") != nullptr)
    fail("{}: it is not of a form that is recognised", place_of(attention));
  const std::string& keys = attention.args[1].name;
  const std::string& values = attention.args[2].name;
  const std::optional<Unrepeated> k = behind_repeats(model, probe, keys, is_transposed);
  const std::optional<Unrepeated> v = behind_repeats(model, probe, values, false);
  const NewArgument own_keys = k ? k->name : is_transposed ? editor.add_node("keys", "transpose", {keys}) : keys;
  const double scale = (given_scale != nullptr ? given_scale->as_number() : 1) * (k ? k->factor : 1);
  editor.node(attention.name) = {attention.name,
                                 "attention",
                                 {attention.args[0], own_keys, NewArgument(v && v->factor == 1 ? v->name : values)},
                                 Json::Object{{"causal", true}, {"scale", scale}, {"window", window}}};
}

}  // namespace

StatefulModel with_bounded_attention(const OnnxDecoder& decoder, const Lengths& lengths, const Sampling& sampling) {
  const Model& model = decoder.model(false);
  const int64_t context = std::max(lengths.context, 2 * kProbedSteps);
  const std::unique_ptr<Probe> few = decoder.probe(0, kProbedSteps);
  const std::vector<int64_t> windows = windows_of(decoder, *few, context);

  Model edited = model;
  ModelEditor editor(edited, "decode.");
  const std::string time = OnnxDecoder::kTime;
  editor.tensor(OnnxDecoder::kTokens).shape = {1, time};
  const std::string positions = editor.add_node("sequence", "arange", {}, {{"end", time}, {"dtype", "i32"}});
  decoder.supply_positions(editor, positions);
  if (decoder.has_mask())
    editor.supply(OnnxDecoder::kMask,
                  editor.add_node("mask", "broadcast", {1}, {{"shape", extents_to_json({1, time})}}));
  for (const OnnxDecoder::Past& past : decoder.pasts())
    editor.redirect(past.input, editor.add_constant("nothing", Tensor(past.dtype, past.with_length(0))));
  PositionTables tables(decoder, false, context, editor, positions);
  for (const std::string& name : joining_values(model, *few)) tables.replace(name, *few, 0);
  for (size_t i = 0; const NodeDecl* attention : attentions_in(model, *few))
    make_causal(editor, model, *few, *attention, windows[i++]);

  std::move(editor).finish({OnnxDecoder::kLogits});
  const CausalModel causal{std::move(edited),
                           model.dims,
                           time,
                           OnnxDecoder::kTokens,
                           OnnxDecoder::kLogits,
                           positions,
                           decoder.head_input(false, *few)};
  return with_caches(causal, lengths, sampling);
}

}  // namespace gradc::decode
