// Progress on standard error: a bar that redraws itself on a terminal, and elsewhere a plain line now and then.
#pragma once

#include <chrono>
#include <functional>
#include <string>

namespace gradc::cli {

class ProgressBar {
 public:
  struct Text {
    std::string title;  // "epoch 2/5"
    double part = 0;    // How much of the bar is filled.
    std::string detail{};
  };

  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  // `rows` more are done, and with them `fraction` of the whole job. `text` is called only when it is time to draw.
  void advance(int64_t rows, double fraction, const std::function<Text()>& text);
  void clear();  // Call it before printing anything else.

 private:
  using Clock = std::chrono::steady_clock;

  bool is_terminal_;
  bool is_drawn_ = false;
  bool has_begun_ = false;
  Clock::time_point begun_;
  Clock::time_point drawn_;
  double first_fraction_ = 0;
  int64_t rows_ = 0;
};

std::string format_rate(double rows_per_second);  // "12.3k rows/s"

}  // namespace gradc::cli
