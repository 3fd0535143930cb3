// Results go to standard output, and everything else to standard error.
#pragma once

#include <string>
#include <string_view>

#include "runtime/call.h"
#include "support/error.h"

namespace gradc::cli {

// Flushes, so that a script reading a pipe gets each answer at once. A failed write is a system failure.
void write_output(std::string_view text);
void write_note(std::string_view line);
// Prints the error, and under `json` an {"error": ...} line as the result. Returns its status.
ExitStatus report_error(const Error& error, bool json) noexcept;

enum class Style : uint8_t { Bold = 1, Dim = 2, Red = 31, Green = 32, Yellow = 33 };
// Plain unless standard output is a terminal and NO_COLOR is unset.
std::string styled(Style style, std::string_view text);

// For a person: a heading, then aligned rows, with the middle of a long axis left out.
std::string format_tensor(const std::string& name, const Tensor& tensor);
std::string format_stats(const Stats& stats);
std::string format_result(const CallResult& result, bool with_stats);

Json stats_json(const Stats& stats);
// One line. Without `with_data`, each tensor has only its dtype and shape.
std::string result_json(const CallResult& result, bool with_data);

}  // namespace gradc::cli
