// Low-rank adapters (LoRA). A matrix W with one means W + alpha / rank * B A, for the new params `W.lora_a`, which is
// [rank, in], and `W.lora_b`, which is [out, rank].
#pragma once

#include <map>
#include <string>
#include <vector>

#include "model/model.h"

namespace gradc::finetune {

constexpr const char* kDownSuffix = ".lora_a";
constexpr const char* kUpSuffix = ".lora_b";
constexpr const char* kAdapterPattern = "*.lora_[ab]";

struct Adapter {
  int64_t rank = 0;
  double alpha = 0;
  bool operator==(const Adapter&) const = default;
};

using Adapters = std::map<std::string, Adapter>;  // By the name of the matrix.

// For the matrices that the patterns name, or whose readers they name. With none, for those that are multiplied and are
// no embedding tables. Fails on a pattern that names no matrix.
Adapters choose_adapters(const Model& model, const std::vector<std::string>& patterns, Adapter adapter);

// Freezes every param that the model has, and adds the adapters, whose first values change no result. Each node keeps
// its name and gives its adapted value, but for the transposes and casts of a matrix.
void add_adapters(Model& model, const Adapters& adapters);
Adapters adapters_of(const Model& model);

// Gives an adapted model a node for the whole of each adapted matrix. Returns their names, by the matrices'.
std::map<std::string, std::string> add_merged_matrices(Model& model);

}  // namespace gradc::finetune
