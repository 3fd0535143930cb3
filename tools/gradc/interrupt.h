// Turns SIGINT and SIGTERM into a request to stop. Another, a second or more later, ends the process at once.
// If standard output is full when the signal comes, nothing more is written to it.
#pragma once

#include "output.h"

namespace gradc::cli {

void catch_interrupts();
void interrupt_on(int signal);  // A further signal that means the same.
bool is_interrupted();
ExitStatus interrupted_status();  // 128 plus the signal, as a shell reports it.

}  // namespace gradc::cli
