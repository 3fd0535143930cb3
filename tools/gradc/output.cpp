#include "output.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "support/json.h"

namespace gradc::cli {
namespace {

bool is_quiet = false;

}  // namespace

void keep_quiet() { is_quiet = true; }

void write_output(std::string_view text) {
  if (is_quiet) return;
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail_system("cannot write to standard output: {}", std::strerror(errno));
  }
}

void write_note(std::string_view line) {
  if (is_quiet) return;
  std::fwrite(line.data(), 1, line.size(), stderr);
  if (!line.ends_with('\n')) std::fputc('\n', stderr);
}

ExitStatus report_error(const Error& error, bool json) noexcept {
  is_quiet = false;
  try {
    write_note(fmt::format("gradc: error: {}", error.what()));
    if (json) write_output(Json(Json::Object{{"error", error.what()}}).dump() + "\n");
    return exit_status_of(error.kind());
  } catch (...) {
    return ExitStatus::SystemFailure;
  }
}

std::string styled(Style style, std::string_view text) {
  static const bool in_colour = [] {
    const char* no_colour = std::getenv("NO_COLOR");
    return isatty(STDOUT_FILENO) != 0 && (no_colour == nullptr || *no_colour == 0);
  }();
  return in_colour ? fmt::format("\x1b[{}m{}\x1b[0m", static_cast<int>(style), text) : std::string(text);
}

}  // namespace gradc::cli
