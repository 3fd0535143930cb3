// Every failure is an Error: a message for the user, and its kind.
#pragma once

#include <fmt/format.h>

#include <new>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "support/option.h"

namespace gradc {

// In rising order of gravity. The numbers are public: the program exits with them.
enum class ErrorKind {
  Mismatch = 1,   // A check ran, and failed.
  BadInput,       // The user's graph, file or options are at fault.
  SystemFailure,  // The device, the system or gradc is at fault.
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorKind::BadInput, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void fail_system(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorKind::SystemFailure, fmt::format(format, std::forward<Args>(args)...));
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
    throw Error(error.kind(), fmt::format("{}: {}", place, error.what()));
  }
}

// Every exception as an Error, for the places that report one and go on.
// Call it inside a catch block.
inline Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {ErrorKind::SystemFailure, "out of host memory"};
  } catch (const std::system_error& error) {
    return {ErrorKind::SystemFailure, error.what()};
  } catch (const std::exception& error) {
    return {ErrorKind::SystemFailure, std::string("internal error: ") + error.what()};
  }
}

}  // namespace gradc
