#include "model/step_lines.h"

#include <cstdio>
#include <utility>

#include "support/encoding.h"
#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace gradc {
namespace {

constexpr int64_t kMostCallsInLine = 1'000'000;  // diff and shrink hold every step.

bool holds_a_step(std::string_view line) {
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  while (true) {
    line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
    const size_t comment_end = line.starts_with("/*") ? line.find("*/", 2) : std::string_view::npos;
    if (comment_end == std::string_view::npos) return !line.empty() && line[0] != '#' && !line.starts_with("//");
    line.remove_prefix(comment_end + 2);
  }
}

int64_t calls_in_loop(const Json& loop) {
  if (loop.find("repeat") == nullptr || loop.find("steps") == nullptr)
    fail(R"(a line that repeats is {{"repeat": N, "steps": [...]}})");
  loop.allow_keys({"repeat", "steps", "about"});
  const int64_t rounds = within("repeat", [&] { return loop.at("repeat").as_integer(); });
  const int64_t steps = within("steps", [&] { return std::ssize(loop.at("steps").as_array()); });
  if (rounds < 0) fail("repeat: expected 0 or more, not {}", rounds);
  if (steps > 0 && rounds > kMostCallsInLine / steps)
    fail("{} rounds of {} step(s) are past the limit of {} calls for a line", rounds, steps, kMostCallsInLine);
  return rounds * steps;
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
  ++made_;
  while (made_ >= end_) {
    if (!read_line()) return false;
    ++number_;
    if (holds_a_step(line_)) take_line();
  }
  return true;
}

void StepLines::take_line() {
  steps_.clear();
  error_.reset();
  repeats_ = false;
  made_ = 0;
  end_ = 1;
  try {
    Json line = parse_line();
    if (!line.is_object() || (line.find("repeat") == nullptr && line.find("steps") == nullptr)) {
      steps_.push_back(std::move(line));
      return;
    }
    end_ = calls_in_loop(line);
    steps_ = line.at("steps").as_array();
    repeats_ = true;
  } catch (const Error& error) {
    error_ = error;
  }
}

const Json& StepLines::json() const {
  if (error_) throw Error(*error_);
  return steps_[made_ % std::ssize(steps_)];
}

Json StepLines::parse_line() const {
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

std::string StepLines::place() const {
  if (!repeats_) return fmt::format("{}: line {}", name_, number_);
  return fmt::format("{}: line {}, round {}, step {}", name_, number_, made_ / std::ssize(steps_),
                     made_ % std::ssize(steps_));
}

}  // namespace gradc
