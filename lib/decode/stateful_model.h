// A language model with the state that lets it go on from call to call: its caches, its position and its last token.
// With the dimension `time` at 1, a call reads the last token. At any other size it reads a batch of the prompt.
#pragma once

#include <string>
#include <vector>

#include "decode/sampling.h"
#include "model/model_editor.h"

namespace gradc::decode {

struct Lengths {
  int64_t context;   // Tokens stand at positions below this.
  int64_t capacity;  // Of the caches, which also hold the padding of a prompt's last batch.
  int64_t batch;     // Of the prompt.
};

struct StatefulModel {
  Model model;  // Its one output is the sampled token.
  Dims dims;
  std::string time;
  int64_t vocabulary = 0;

  std::string prompt{};    // An input, i32[1, batch].
  std::string span{};      // An input, i32[2]: the batch's position, and how many of its tokens are not padding.
  std::string position{};  // State, i32[]: of the last token.
  std::string last{};      // State, i32[1, 1].
  std::vector<std::string> caches{};
  bool reads_whole_caches = false;  // They must then start as zeros.
  int64_t padding_limit = 0;        // A batch must end by here. What is left of a prompt goes a token at a time.
};

// What every kind of model gains. The caller connects these values to the model's own, and then calls `finish`.
class StateBuilder {
 public:
  StateBuilder(const Model& model, Dims dims, std::string time, const Lengths& lengths);

  ModelEditor& editor() { return editor_; }
  // All are i32.
  const std::string& tokens() const { return tokens_; }        // [1, time]
  const std::string& positions() const { return positions_; }  // [time]
  const std::string& start() const { return start_; }          // [], the first of the positions.
  const std::string& end() const { return end_; }              // [], past the last, padding included.

  // Returns the name of new state, whose `next` the caller must set.
  std::string add_cache(DType dtype, const Shape& shape);
  // Sets that to the cache with `update` written at start() along an axis, and returns it.
  std::string update_cache(const std::string& cache, const std::string& update, size_t axis);

  // `hidden` is where the logits can be narrowed to the last position. See head.h.
  StatefulModel finish(const std::string& logits, const std::string& hidden, int64_t vocabulary,
                       const Sampling& sampling) &&;

 private:
  std::string by_phase(std::string_view role, const std::string& for_prompt, const std::string& for_token);

  StatefulModel made_;
  ModelEditor editor_;
  std::string is_prompt_;
  std::string tokens_;
  std::string start_;
  std::string count_;
  std::string next_;  // Past the last position that is not padding.
  std::string end_;
  std::string positions_;
};

}  // namespace gradc::decode
