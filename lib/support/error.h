// Every failure is an Error: a message for the user and the exit status that goes with it.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace gradc {

enum class ExitStatus { Success = 0, Mismatch = 1, BadInput = 2, SystemFailure = 3 };

class Error : public std::runtime_error {
 public:
  Error(ExitStatus status, const std::string& message) : std::runtime_error(message), status_(status) {}
  ExitStatus status() const { return status_; }

 private:
  ExitStatus status_;
};

// The user's graph, file or flags are at fault.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ExitStatus::BadInput, fmt::format(format, std::forward<Args>(args)...));
}

// The device or the system is at fault.
template <class... Args>
[[noreturn]] void fail_system(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ExitStatus::SystemFailure, fmt::format(format, std::forward<Args>(args)...));
}

// gradc is at fault. Throws where an assert would abort, so that a session outlives the bug.
inline void ensure(bool holds, std::string_view invariant) {
  if (!holds) fail_system("internal error: expected that {}", invariant);
}

// Runs `work`, and puts "`place`: " before the message of any Error that it throws.
template <class Work>
decltype(auto) within(std::string_view place, Work&& work) {
  try {
    return std::forward<Work>(work)();
  } catch (const Error& error) {
    throw Error(error.status(), fmt::format("{}: {}", place, error.what()));
  }
}

}  // namespace gradc
