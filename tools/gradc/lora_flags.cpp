#include "lora_flags.h"

#include <cfloat>

#include <algorithm>
#include "finetune/adapters.h"
#include "graph_flags.h"

namespace gradc::cli {
namespace {

constexpr int64_t kLargestRank = 1 << 16;

void check_same_adapters(const finetune::Adapters& saved, int64_t rank, std::optional<double> alpha) {
  for (const auto& [name, adapter] : saved) {
    if (adapter.rank == rank && adapter.alpha == alpha.value_or(adapter.alpha)) continue;
    fail("the saved adapter of {} has rank {} and alpha {}: leave out --lora to go on with it, or merge it first",
         in_quotes(name), adapter.rank, adapter.alpha);
  }
}

}  // namespace

std::vector<Flag> LoraFlags::flags() {
  return {Flag{"--lora", &rank, "RANK", "Freeze the params, and train and save low-rank adapters of their matrices"}
              .between(1, kLargestRank),
          {"--lora-on", &patterns, "NAME",
           "Adapt the matrices of this name, scope or pattern (default: the weights of products, but no embedding)"},
          Flag{"--lora-alpha", &alpha, "X", "Scale each adapter by X / RANK (default: RANK)"}.between(
              DBL_MIN, FLT_MAX, "a number above 0")};
}

void LoraFlags::adapt(Model& model, optim::Update& update) const {
  if (!rank && (alpha || !patterns.empty())) fail("--lora-on and --lora-alpha need --lora RANK");
  const finetune::Adapters saved = finetune::adapters_of(model);
  if (!rank && saved.empty()) return;
  if (saved.empty()) {
    const finetune::Adapter adapter{*rank, alpha.value_or(static_cast<double>(*rank))};
    finetune::add_adapters(model, finetune::choose_adapters(model, patterns, adapter));
  } else if (rank) {
    check_same_adapters(saved, *rank, alpha);
    for (const auto& chosen : patterns.empty() ? saved : finetune::choose_adapters(model, patterns, {})) {
      if (!saved.contains(chosen.first))
        fail("--lora-on names {}, which has no saved adapter: merge the saved ones first", in_quotes(chosen.first));
    }
  }
  if (update.train_only.empty()) return;
  update.train_only.emplace_back(finetune::kAdapterPattern);
  for (TensorDecl& tensor : model.tensors) tensor.is_frozen &= update.is_frozen(tensor.name);
}

void note_adapters(const Model& model) {
  const finetune::Adapters adapters = finetune::adapters_of(model);
  if (adapters.empty()) return;
  const auto is_trained = [](const TensorDecl& tensor) { return tensor.role == Role::Param && !tensor.is_frozen; };
  const auto others = std::ranges::count_if(model.tensors, is_trained) - 2 * std::ssize(adapters);
  const std::string which =
      adapters.size() == 1 ? "adapter of" : fmt::format("adapters of {} matrices, such as", adapters.size());
  const std::string rest = others == 0 ? "" : fmt::format(", and {} other param{}", others, others == 1 ? "" : "s");
  show_note(fmt::format("note: training the {} {}{}", which, in_quotes(adapters.begin()->first), rest));
}

}  // namespace gradc::cli
