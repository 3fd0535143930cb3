#include "progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "output.h"

namespace gradc::cli {
namespace {

using namespace std::chrono_literals;

constexpr size_t kBarWidth = 20;
constexpr size_t kDefaultColumns = 80;

size_t terminal_columns() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : kDefaultColumns;
}

std::string format_duration(double seconds) {
  const auto whole = static_cast<int64_t>(std::clamp(seconds + 0.5, 0.0, 1e12));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

// A line that wrapped could not be drawn over.
std::string cut_to(std::string line, size_t columns) {
  if (line.size() < columns) return line;
  size_t end = columns - 1;
  while (end > 0 && (static_cast<unsigned char>(line[end]) & 0xc0) == 0x80) --end;
  line.resize(end);
  return line;
}

}  // namespace

ProgressBar::ProgressBar() : is_terminal_(::isatty(STDERR_FILENO) != 0) {}

void ProgressBar::advance(int64_t rows, double fraction, const std::function<Text()>& text) {
  const Clock::time_point now = Clock::now();
  // The clock starts after the first batch, which compiles.
  if (!std::exchange(has_begun_, true)) {
    begun_ = drawn_ = now;
    first_fraction_ = fraction;
    return;
  }
  rows_ += rows;
  if ((is_drawn_ || !is_terminal_ || drawn_ != begun_) && now - drawn_ < (is_terminal_ ? 100ms : 10s)) return;
  drawn_ = now;
  const Text shown = text();
  const double seconds = std::chrono::duration<double>(now - begun_).count();
  const std::string rate = rows_ > 0 ? format_rate(static_cast<double>(rows_) / seconds) + "  " : "";
  const std::string pace =
      fmt::format("{:3.0f}%  {}{} left  {}", 100 * shown.part, rate,
                  format_duration(seconds * (1 - fraction) / (fraction - first_fraction_)), shown.detail);
  if (!is_terminal_) return write_note(shown.title + " " + pace);
  const std::string filled(static_cast<size_t>(shown.part * kBarWidth), '=');
  const std::string line = fmt::format("{} [{:<{}}] {}", shown.title, filled, kBarWidth, pace);
  std::fputs(("\r" + cut_to(line, terminal_columns()) + "\x1b[K").c_str(), stderr);
  is_drawn_ = true;
}

void ProgressBar::clear() {
  if (!is_terminal_) drawn_ = Clock::now();  // The line that follows shows progress too.
  if (std::exchange(is_drawn_, false)) std::fputs("\r\x1b[K", stderr);
}

std::string format_rate(double rows_per_second) {
  if (rows_per_second >= 999500) return fmt::format("{:.3g}M rows/s", rows_per_second / 1e6);
  if (rows_per_second >= 999.5) return fmt::format("{:.3g}k rows/s", rows_per_second / 1e3);
  return fmt::format("{:.3g} rows/s", rows_per_second);
}

}  // namespace gradc::cli
