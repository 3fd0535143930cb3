#include "decode/stateful_model.h"

namespace gradc::decode {

StateBuilder::StateBuilder(const Model& model, Dims dims, std::string time, const Lengths& lengths)
    : made_{model, std::move(dims), std::move(time)}, editor_(made_.model, "decode.") {
  const auto add_integers = [&](std::string_view name, Role role, std::vector<Extent> shape) {
    return editor_.add_tensor(name, {"", role, DType::I32, std::move(shape), source::Number{}});
  };
  made_.prompt = add_integers("prompt", Role::Input, {1, lengths.batch});
  made_.span = add_integers("span", Role::Input, {2});
  made_.position = add_integers("position", Role::State, {});
  made_.last = add_integers("last", Role::State, {1, 1});

  const auto part_of_span = [&](std::string_view role, int index) {
    const std::string part = editor_.add_node(role, "slice", {made_.span}, {{"start", index}, {"stop", index + 1}});
    return editor_.add_node(role, "squeeze", {part});
  };
  const NewArgument steps = NewArgument::dimension(made_.time);
  is_prompt_ = editor_.add_node("is_prompt", "gt", {steps, 1});
  tokens_ = by_phase("tokens", made_.prompt, made_.last);
  start_ = by_phase("start", part_of_span("first", 0), made_.position);
  count_ = part_of_span("count", 1);
  end_ = editor_.add_node("end", "add", {start_, steps});
  const std::string offsets = editor_.add_node("offsets", "arange", {}, {{"end", made_.time}, {"dtype", "i32"}});
  next_ = by_phase("next", editor_.add_node("next", "add", {start_, count_}), end_);
  const std::string places = editor_.add_node("places", "add", {offsets, start_});
  // Padding repeats the last position, since a table of positions may end there.
  const std::string last = editor_.add_node("last_place", "sub", {next_, 1});
  positions_ = by_phase("positions", editor_.add_node("places", "minimum", {places, last}), places);
  made_.padding_limit = lengths.capacity;
}

// The other value is never built.
std::string StateBuilder::by_phase(std::string_view role, const std::string& for_prompt, const std::string& for_token) {
  return editor_.add_node(role, "onnx.If", {is_prompt_, for_prompt, for_token});
}

std::string StateBuilder::add_cache(DType dtype, const Shape& shape) {
  const TensorDecl cache{"", Role::State, dtype, {shape.begin(), shape.end()}, source::Number{}};
  return made_.caches.emplace_back(editor_.add_tensor("cache", cache));
}

std::string StateBuilder::update_cache(const std::string& cache, const std::string& update, size_t axis) {
  std::string updated = editor_.add_node("store", "update_slice", {cache, update, start_}, {{"axis", axis}});
  editor_.tensor(cache).next = updated;
  return updated;
}

StatefulModel StateBuilder::finish(const std::string& logits, const std::string& hidden, int64_t vocabulary,
                                   const Sampling& sampling) && {
  const std::string index = editor_.add_node("row", "unsqueeze", {editor_.add_node("row", "sub", {count_, 1})});
  const std::string row = by_phase("row", editor_.add_node("row", "take", {hidden, index}, {{"axis", 1}}), hidden);
  editor_.redirect(hidden, row);
  const std::string token = add_sampling(editor_, hidden == logits ? row : logits, vocabulary, sampling);
  editor_.tensor(made_.last).next = token;
  editor_.tensor(made_.position).next = next_;
  std::move(editor_).finish({token});
  made_.vocabulary = vocabulary;
  return std::move(made_);
}

}  // namespace gradc::decode
