// How a message names a choice of the user's. Only a front end knows what it calls one, or whether it offers it at all.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <utility>

namespace gradc {

// As a checkpoint's settings have it: "batch_size".
struct OptionKey {
  std::string_view text;
};

struct Option {
  // Giving a model its values
  static constexpr OptionKey Input{"input"};
  static constexpr OptionKey Params{"params"};
  static constexpr OptionKey PartialParams{"partial_params"};
  static constexpr OptionKey Dim{"dim"};
  static constexpr OptionKey Seed{"seed"};
  static constexpr OptionKey Header{"header"};
  static constexpr OptionKey NoHeader{"no_header"};
  // Running it
  static constexpr OptionKey Device{"device"};
  static constexpr OptionKey Limits{"limits"};
  static constexpr OptionKey Eager{"eager"};
  static constexpr OptionKey NoFuse{"no_fuse"};
  static constexpr OptionKey Training{"training"};
  static constexpr OptionKey Memory{"memory"};
  static constexpr OptionKey Output{"output"};
  static constexpr OptionKey Dump{"dump"};
  static constexpr OptionKey Profile{"profile"};
  static constexpr OptionKey Report{"report"};
  // Training it
  static constexpr OptionKey LearningRate{"lr"};
  static constexpr OptionKey Freeze{"freeze"};
  static constexpr OptionKey TrainOnly{"train_only"};
  static constexpr OptionKey Loss{"loss"};
  static constexpr OptionKey Lora{"lora"};
  static constexpr OptionKey LoraOn{"lora_on"};
  static constexpr OptionKey Mpi{"mpi"};
  static constexpr OptionKey BatchSize{"batch_size"};
  static constexpr OptionKey Accumulate{"accumulate"};
  static constexpr OptionKey DropLast{"drop_last"};
  static constexpr OptionKey Validation{"validation"};
  static constexpr OptionKey ValidationSplit{"validation_split"};
  static constexpr OptionKey Monitor{"monitor"};
  static constexpr OptionKey Checkpoint{"checkpoint"};
  // Testing and importing it
  static constexpr OptionKey Update{"update"};
  static constexpr OptionKey Against{"against"};
  static constexpr OptionKey AllowNan{"allow_nan"};
  static constexpr OptionKey Junit{"junit"};
  static constexpr OptionKey Overwrite{"overwrite"};
  // Whole commands
  static constexpr OptionKey FindNonFinite{"find_non_finite"};
  static constexpr OptionKey ListOnnxOps{"list_onnx_ops"};
  static constexpr OptionKey WriteBaseline{"write_baseline"};
};

// A front end sets this once, before it starts a thread or a worker process.
inline std::string (*front_end_name)(OptionKey) = nullptr;

// This is also what fmt prints for one.
inline std::string option_name(OptionKey key) { return front_end_name != nullptr ? front_end_name(key) : "an option"; }

// The part of a message that advises an option. It is empty where there are none, as in the installed library:
//   fail("dimension {} has no value{}", name, hint(": give it with {}", Option::Dim));
template <class... Args>
std::string hint(fmt::format_string<Args...> format, Args&&... args) {
  return front_end_name != nullptr ? fmt::format(format, std::forward<Args>(args)...) : "";
}

}  // namespace gradc

template <>
struct fmt::formatter<gradc::OptionKey> : formatter<std::string_view> {
  auto format(gradc::OptionKey key, format_context& context) const {
    return formatter<std::string_view>::format(gradc::option_name(key), context);
  }
};
