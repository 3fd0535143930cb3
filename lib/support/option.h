// How a message names a choice of the user's. Only a front end knows what it calls one, or whether it offers it at all.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace gradc {

enum class Option : uint8_t {
  // Giving a model its values
  Input,
  Params,
  PartialParams,
  Dim,
  Seed,
  Header,
  NoHeader,
  // Running it
  Device,
  Limits,
  Eager,
  NoFuse,
  Training,
  Output,
  Dump,
  Profile,
  Report,
  // Training it
  LearningRate,
  Freeze,
  BatchSize,
  Accumulate,
  DropLast,
  Validation,
  ValidationSplit,
  Monitor,
  Checkpoint,
  // Testing and importing it
  Update,
  AllowNan,
  Junit,
  Overwrite,
  // Whole commands
  FindNonFinite,
  ListOnnxOps,
  WriteBaseline,
};

// A front end calls this once, before it starts a thread or a worker process.
void set_option_names(std::string_view (*name_of)(Option));
bool options_have_names();

// The front end's name for it, or else "an option". This is also what fmt prints for an Option.
std::string_view option_name(Option option);

// The part of a message that advises an option. It is empty where there are none, as in the installed library:
//   fail("dimension {} has no value{}", name, hint(": give it with {}", Option::Dim));
template <class... Args>
std::string hint(fmt::format_string<Args...> format, Args&&... args) {
  return options_have_names() ? fmt::format(format, std::forward<Args>(args)...) : "";
}

}  // namespace gradc

template <>
struct fmt::formatter<gradc::Option> : formatter<std::string_view> {
  auto format(gradc::Option option, format_context& context) const {
    return formatter<std::string_view>::format(gradc::option_name(option), context);
  }
};
