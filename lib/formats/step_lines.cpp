#include "formats/step_lines.h"

#include <cstdio>

#include "support/encoding.h"
#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace gradc {

StepLines::StepLines(const std::string& path)
    : name_(path == "-" ? "standard input" : printable(path)), from_input_(path == "-") {
  if (from_input_) return;
  folder_ = std::filesystem::path(path).parent_path();
  const FileBytes bytes = map_file(path);
  text_ = within(name_, [&] { return to_utf8(bytes.text()); });
}

bool StepLines::read_line() {
  if (!from_input_) {
    if (position_ >= text_.size()) return false;
    const size_t end = std::min(text_.find('\n', position_), text_.size());
    line_ = text_.substr(position_, end - position_);
    position_ = end + 1;
    return true;
  }
  line_.clear();
  int byte = 0;
  while ((byte = std::getchar()) != EOF && byte != '\n') line_ += static_cast<char>(byte);
  return byte != EOF || !line_.empty();
}

bool StepLines::next() {
  while (read_line()) {
    ++number_;
    const size_t first = line_.find_first_not_of(" \t\r");
    if (first != std::string::npos && line_[first] != '#' && line_.compare(first, 2, "//") != 0) return true;
  }
  return false;
}

std::string StepLines::place() const { return fmt::format("{}: line {}", name_, number_); }

}  // namespace gradc
