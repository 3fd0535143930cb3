#include "model/step_lines.h"

#include <cstdio>
#include <utility>

#include "support/encoding.h"
#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace gradc {
namespace {

bool holds_a_step(std::string_view line) {
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  while (true) {
    line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
    const size_t comment_end = line.starts_with("/*") ? line.find("*/", 2) : std::string_view::npos;
    if (comment_end == std::string_view::npos) return !line.empty() && line[0] != '#' && !line.starts_with("//");
    line.remove_prefix(comment_end + 2);
  }
}

}  // namespace

StepLines::StepLines(const std::string& path)
    : name_(path == "-" ? "standard input" : printable(path)), from_input_(path == "-") {
  if (from_input_) return;
  folder_ = std::filesystem::path(path).parent_path();
  const FileBytes bytes = map_file(path);
  text_ = within(name_, [&] { return to_utf8(bytes.text()); });
}

int StepLines::next_byte() {
  if (from_input_) return ::getchar_unlocked();
  return position_ < text_.size() ? static_cast<uint8_t>(text_[position_++]) : EOF;
}

bool StepLines::read_line() {
  line_.clear();
  int byte = next_byte();
  if (after_return_ && byte == '\n') byte = next_byte();
  for (; byte != EOF && byte != '\n' && byte != '\r'; byte = next_byte()) {
    if (line_.size() == kMaxStreamBytes) {
      fail("{}: line {} is past the limit of {}", name_, number_ + 1, format_bytes(kMaxStreamBytes));
    }
    line_ += static_cast<char>(byte);
  }
  if (from_input_ && number_ == 0 && is_wide_text(line_)) {
    if (byte != EOF) line_ += static_cast<char>(byte);
    decode_rest_of_input();
    return read_line();
  }
  after_return_ = byte == '\r';
  return byte != EOF || !line_.empty();
}

// UTF-16 and UTF-32 come from a saved file and not from a program that waits for answers, so all of it can be read.
void StepLines::decode_rest_of_input() {
  text_ = within(name_, [&] {
    const FileBytes rest = collect_bytes(0, kMaxStreamBytes, [](std::span<std::byte> target) {
      return std::fread(target.data(), 1, target.size(), stdin);
    });
    return to_utf8(std::exchange(line_, {}).append(rest.text()));
  });
  from_input_ = false;
}

bool StepLines::next() {
  while (read_line()) {
    ++number_;
    if (holds_a_step(line_)) return true;
  }
  return false;
}

Json StepLines::json() const {
  const std::string_view start = std::string_view(line_).substr(line_.find_first_not_of(" \t"));
  if (start.starts_with('[') || start == "{") {
    fail("a step is a JSON object on one line, with no list around the steps: 'jq -c' writes them so");
  }
  try {
    return parse_json(line_);
  } catch (const Error& error) {
    constexpr std::string_view kOwnLine = "line 1, ";  // place() has the true one.
    const std::string_view message = error.what();
    fail("{}", message.substr(message.starts_with(kOwnLine) ? kOwnLine.size() : 0));
  }
}

std::string StepLines::place() const { return fmt::format("{}: line {}", name_, number_); }

}  // namespace gradc
