#pragma once

#include "support/error.h"

namespace gradc::cli {

enum class ExitStatus { Success = 0, Mismatch = 1, BadInput = 2, SystemFailure = 3 };

inline ExitStatus exit_status_of(ErrorKind kind) { return static_cast<ExitStatus>(kind); }

}  // namespace gradc::cli
