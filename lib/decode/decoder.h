// Continues a sequence of token ids with a language model:
//
//   Decoder decoder(model, devices, {.longest_prompt = std::ssize(prompt), .most_tokens = 20});
//   for (Token token = decoder.start(prompt); !is_last(token); token = decoder.next()) ...
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "decode/sampling.h"
#include "runtime/benchmark.h"
#include "runtime/session.h"

namespace gradc::decode {

using Token = int64_t;

struct DecoderOptions {
  int64_t longest_prompt = 1;        // It decides the size of the prompt's batches.
  int64_t most_tokens = 1;           // New ones, after such a prompt. The context is cut to what these two need...
  std::optional<int64_t> context{};  // ...unless it is given here. It cannot exceed the model's own.
  Sampling sampling{};
  SessionOptions session{};
  compiler::CompileOptions compile{};
  std::function<void(const std::string& line)> note{};  // Hears if the model must be run in a slower way.
};

// Of the latest sequence. The first new token comes from the prompt's last batch, and counts in neither.
struct Progress {
  int64_t prompt_tokens = 0;
  double prompt_seconds = 0;
  int64_t steps = 0;
  double step_seconds = 0;
};

struct KernelProfile {
  std::vector<KernelTiming> prompt;
  std::vector<KernelTiming> token;
};

class Decoder {
 public:
  // Errors start with the model's file.
  Decoder(const Model& model, std::shared_ptr<DevicePool> devices, DecoderOptions options);
  Decoder(Decoder&&) noexcept;
  ~Decoder();

  int64_t vocabulary() const;
  // How many tokens it can read. The last token of a sequence is never read.
  int64_t context() const;
  // Fails on a prompt that `start` would refuse, or that leaves no room for `count` new tokens.
  void check(std::span<const Token> prompt, int64_t count = 1) const;

  // Begins a new sequence, and gives its first new token. The first call also loads the weights and compiles.
  Token start(std::span<const Token> prompt);
  // Fails when the context is full.
  Token next();

  const Progress& progress() const;
  const Stats& stats() const;  // Totals since it was made. The sizes are the largest.
  const Session& session() const;

  // Times each kernel at the latest sequence's lengths, and ends that sequence.
  KernelProfile profile();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace gradc::decode
