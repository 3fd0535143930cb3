#include "decode/head.h"

#include <algorithm>

#include "model/model_editor.h"
#include "support/error.h"

namespace gradc::decode {

bool is_head_input(const Model& model, const Dims& dims, const Probe& probe, const std::string& hidden,
                   const std::string& logits, const std::vector<std::string>& sequences) {
  const Node& whole = probe[hidden];
  const Shape& all_logits = probe[logits].shape;
  if (whole.shape.size() != 3 || whole.shape[0] != 1 || whole.shape[1] != all_logits[1]) return false;
  Model head = model;
  ModelEditor editor(head, "decode.");
  const std::string row = editor.add_tensor("row", {"", Role::Input, whole.dtype});
  editor.redirect(hidden, row);
  std::move(editor).finish({logits});
  const std::set<std::string> needed = needed_for(head, {logits});
  if (std::ranges::any_of(sequences, [&](const std::string& name) { return needed.contains(name); })) return false;
  try {
    return Probe(head, dims, {logits}, {{row, Shape{1, 1, whole.shape[2]}}})[logits].shape ==
           Shape{1, 1, all_logits[2]};
  } catch (const Error&) {
    return false;  // Such as a reshape to the length of the batch.
  }
}

int64_t vocabulary_of(const Node& logits, int64_t steps) {
  constexpr int64_t kLargestVocabulary = 1 << 30;
  const Shape& shape = logits.shape;
  if (!is_float(logits.dtype) || shape.size() != 3 || shape[0] != 1 || shape[1] != steps || shape[2] == 0 ||
      shape[2] > kLargestVocabulary) {
    fail("the logits of {} tokens are {}, but must be floats of shape [1, {}, vocabulary]", steps,
         format_type(logits.dtype, shape), steps);
  }
  return shape[2];
}

}  // namespace gradc::decode
