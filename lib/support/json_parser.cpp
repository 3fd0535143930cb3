// JSON as people save it is first rewritten as strict JSON, which nlohmann's SAX parser then turns into a Json.
#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "support/encoding.h"
#include "support/error.h"
#include "support/json.h"
#include "support/text.h"

namespace gradc {
namespace {

constexpr size_t kMaxNesting = 128;
constexpr size_t kMaxValues = 10'000'000;  // Keys count too.
constexpr size_t kFewKeys = 16;            // Up to here a scan for a duplicate beats a hash set.

constexpr std::array<std::pair<std::string_view, std::string_view>, 3> kBareWords = {
    {{"NaN", R"("nan")"}, {"Infinity", R"("inf")"}, {"-Infinity", R"("-inf")"}}};

// Text with its comments and trailing commas blanked and Python's bare words quoted. Lines keep their numbers.
class StrictText {
 public:
  explicit StrictText(std::string_view source) {
    text_.reserve(source.size());
    char previous = '[';
    size_t open_comma = std::string::npos;  // A comma after a value, with nothing yet after it.
    while (!source.empty()) {
      const char next = source[0];
      if (next == ' ' || next == '\t' || next == '\n' || next == '\r') {
        text_ += next == '\r' && !source.starts_with("\r\n") ? '\n' : next;
        source.remove_prefix(1);
      } else if (source.starts_with("//") || source.starts_with("/*")) {
        source.remove_prefix(blank_comment(source));
      } else {
        if ((next == ']' || next == '}') && open_comma != std::string::npos) text_[open_comma] = ' ';
        open_comma = next == ',' && previous != '[' && previous != '{' ? text_.size() : std::string::npos;
        previous = next;
        source.remove_prefix(copy_token(source));
      }
    }
  }

  std::string_view text() const { return text_; }

  [[noreturn]] void fail_at(size_t offset, std::string_view cause) const {
    const std::string_view before = text().substr(0, offset);
    const size_t start = before.rfind('\n') + 1;
    int64_t column = 1 + std::count_if(before.begin() + start, before.end(), [](char c) { return (c & 0xc0) != 0x80; });
    for (const auto& [end, growth] : rewrites_) column -= end > start && end <= offset ? growth : 0;
    fail("line {}, column {}: {}", 1 + std::count(before.begin(), before.end(), '\n'), column, cause);
  }

 private:
  size_t blank_comment(std::string_view source) {
    size_t length = 0;
    if (source[1] == '/') {
      length = std::min(source.find_first_of("\r\n"), source.size());
    } else {
      length = source.find("*/", 2);
      if (length == std::string_view::npos) fail_at(text_.size(), "this comment is never closed");
      length += 2;
    }
    for (const char byte : source.substr(0, length)) text_ += byte == '\n' ? '\n' : ' ';
    return length;
  }

  size_t copy_token(std::string_view source) {
    if (source[0] == '\0') fail_at(text_.size(), "a zero byte, which JSON cannot hold");
    for (const auto& [bare, quoted] : kBareWords) {
      if (source[0] != bare[0] || !source.starts_with(bare)) continue;
      text_ += quoted;
      rewrites_.emplace_back(text_.size(), std::ssize(quoted) - std::ssize(bare));
      return bare.size();
    }
    if (source[0] != '"') {
      text_ += source[0];
      return 1;
    }
    size_t length = 1;
    while (length < source.size() && source[length] != '"') length += source[length] == '\\' ? 2 : 1;
    length = std::min(length + 1, source.size());
    text_ += source.substr(0, length);
    return length;
  }

  std::string text_;
  std::vector<std::pair<size_t, int64_t>> rewrites_;  // Where each quoted word ends, and how much longer it became.
};

// An iterator that shows how far the parser has read, which the SAX interface does not tell.
struct Cursor {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  const char** position;

  reference operator*() const { return **position; }
  Cursor& operator++() {
    ++*position;
    return *this;
  }
  bool operator==(const Cursor& other) const { return *position == *other.position; }
};

// nlohmann's message, less its own prefix and position, or a better one for a common slip.
std::string explain(std::string_view message, std::string_view rest) {
  const auto says = [&](std::string_view part) { return message.find(part) != std::string_view::npos; };
  if (says("number overflow")) return "this number is too large for f64";
  if (says("ill-formed UTF-8")) return "the text is not UTF-8; save the file as UTF-8";
  if (says("after backslash")) return R"(an unknown escape; write a backslash as \\, or use / in a path)";
  if (rest.empty()) return "the JSON ends too early; is the file cut short, or a bracket or quote missing?";
  if (rest.starts_with('\'') || rest.starts_with("“")) return "JSON needs plain double quotes";
  if (rest.starts_with("True") || rest.starts_with("False") || rest.starts_with("None")) {
    return "JSON spells these true, false and null";
  }
  if (const size_t start = message.find(" - "); start != std::string_view::npos) message.remove_prefix(start + 3);
  message = message.substr(0, message.find("; last read"));
  if (message == "invalid literal")
    return "invalid JSON at " + in_quotes(rest.substr(0, std::min<size_t>(rest.find('\n'), 20)));
  const bool after_value = message.ends_with("expected '}'") || message.ends_with("expected ']'");
  return fmt::format("invalid JSON: {}{}", printable(message), after_value ? " or a comma" : "");
}

class Builder {
 public:
  explicit Builder(const StrictText& source) : source_(source), position_(source.text().data()), counted_(position_) {}

  Json build() {
    const char* end = position_ + source_.text().size();
    nlohmann::json::sax_parse(Cursor{&position_}, Cursor{&end}, this);
    return std::move(root_);
  }

  bool null() { return add({}); }
  bool boolean(bool value) { return add(value); }
  // Only a number with a minus sign comes here, so a zero is -0.
  bool number_integer(int64_t value) { return value == 0 ? add(-0.0) : add(value); }
  bool number_unsigned(uint64_t value) { return value > INT64_MAX ? add(static_cast<double>(value)) : add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(const std::string& value) { return add(value); }
  static bool binary(const nlohmann::json::binary_t& /*value*/) { return false; }
  bool start_array(size_t /*size*/) { return open(Json::Array{}); }
  bool start_object(size_t /*size*/) { return open(Json::Object{}); }
  bool end_array() { return close(); }
  bool end_object() { return close(); }

  bool key(const std::string& name) {
    Frame& frame = frames_.back();
    Json::Object& members = frame.container->as_object();
    if (members.size() == kFewKeys) {
      for (const auto& member : members) frame.keys.insert(member.first);
    }
    if (members.size() < kFewKeys ? frame.container->find(name) != nullptr : !frame.keys.insert(name).second) {
      fail_here(
          fmt::format("duplicate key {}, first given on line {}", in_quotes(name), frame.container->at(name).line()));
    }
    ++values_;
    members.emplace_back(name, Json());
    return true;
  }

  bool parse_error(size_t read, const std::string& /*token*/, const std::exception& error) {
    const size_t offset = std::min(read - 1, source_.text().size());
    source_.fail_at(offset, explain(error.what(), source_.text().substr(offset)));
  }

 private:
  struct Frame {
    Json* container;
    std::unordered_set<std::string> keys{};
  };

  [[noreturn]] void fail_here(std::string_view cause) const {
    source_.fail_at(position_ - source_.text().data() - 1, cause);
  }

  Json& place(Json value) {
    if (++values_ > kMaxValues)
      fail_here(fmt::format("past the limit of {} JSON values; put large tensors in files", kMaxValues));
    // The last character read may be the line break that ended a number.
    for (; counted_ + 1 < position_; ++counted_) line_ += *counted_ == '\n' ? 1 : 0;
    value.set_line(line_);
    if (frames_.empty()) return root_ = std::move(value);
    Json& parent = *frames_.back().container;
    if (parent.is_array()) return parent.as_array().emplace_back(std::move(value));
    return parent.as_object().back().second = std::move(value);
  }

  bool add(Json value) {
    place(std::move(value));
    return true;
  }

  bool open(Json container) {
    if (frames_.size() == kMaxNesting) fail_here(fmt::format("nesting is past the limit of {} levels", kMaxNesting));
    frames_.push_back({&place(std::move(container))});
    return true;
  }

  bool close() {
    frames_.pop_back();
    return true;
  }

  const StrictText& source_;
  const char* position_;
  const char* counted_;  // Line breaks before this are in `line_`.
  int line_ = 1;
  size_t values_ = 0;
  Json root_;
  std::vector<Frame> frames_;
};

}  // namespace

Json parse_json(std::string_view text) {
  const StrictText strict(to_utf8(text));
  if (strict.text().find_first_not_of(" \t\r\n") == std::string_view::npos)
    fail("expected JSON, but the text is empty");
  return Builder(strict).build();
}

}  // namespace gradc
