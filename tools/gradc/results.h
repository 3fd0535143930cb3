// A call's tensors and stats, as text and as JSON.
#pragma once

#include <string>

#include "runtime/call.h"

namespace gradc::cli {

// For a person: a heading, then aligned rows, with the middle of a long axis left out.
std::string format_tensor(const std::string& name, const Tensor& tensor);
std::string format_stats(const Stats& stats);
std::string format_result(const CallResult& result, bool with_stats);

Json stats_json(const Stats& stats);
// One line. Without `with_data`, each tensor has only its dtype and shape.
std::string result_json(const CallResult& result, bool with_data, bool on_software = false);

}  // namespace gradc::cli
