// What a command gives back. Results go to standard output, and everything else to standard error.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "support/error.h"

namespace gradc::cli {

enum class ExitStatus { Success = 0, Mismatch = 1, BadInput = 2, SystemFailure = 3 };

inline ExitStatus exit_status_of(ErrorKind kind) { return static_cast<ExitStatus>(kind); }

// Flushes, so that a script reading a pipe gets each answer at once. A failed write is a system failure.
void write_output(std::string_view text);
void write_note(std::string_view line);
void keep_quiet();  // From now on those two write nothing. Errors still show.
// Prints the error, and under `json` an {"error": ...} line as the result. Returns its status.
ExitStatus report_error(const Error& error, bool json) noexcept;

enum class Style : uint8_t { Bold = 1, Dim = 2, Red = 31, Green = 32, Yellow = 33 };
// Plain unless standard output is a terminal and NO_COLOR is unset or empty.
std::string styled(Style style, std::string_view text);

}  // namespace gradc::cli
