// nlohmann's parser takes no trailing comma or bare NaN, and tells no positions. So the text is first made strict, with
// every byte kept in its place, and the parser's events are then turned into a Json.
#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <unordered_map>
#include <unordered_set>

#include "support/encoding.h"
#include "support/error.h"
#include "support/json.h"
#include "support/text.h"

namespace gradc {
namespace {

constexpr size_t kMaxBytes = size_t{2} << 30;
constexpr size_t kMaxNesting = 128;
constexpr size_t kMaxValues = 10'000'000;  // Keys count too.
constexpr size_t kFewKeys = 16;            // Up to here a scan for a duplicate beats a hash set.

constexpr std::string_view kSpace = " \t\r\n";

// As Python writes them, and the strings that stand for them.
constexpr std::array<std::pair<std::string_view, std::string_view>, 3> kBareWords = {
    {{"NaN", "nan"}, {"Infinity", "inf"}, {"-Infinity", "-inf"}}};

[[noreturn]] void fail_at(std::string_view text, size_t offset, std::string_view cause) {
  const std::string_view before = text.substr(0, offset);
  const std::string_view line = before.substr(before.rfind('\n') + 1);
  fail("line {}, column {}: {}", 1 + std::ranges::count(before, '\n'),
       1 + std::ranges::count_if(line, [](char byte) { return (byte & 0xc0) != 0x80; }), cause);
}

// The position after the string or the single byte at `at`.
size_t step_over(std::string_view text, size_t at) {
  if (text[at] != '"') return at + 1;
  for (++at; at < text.size() && text[at] != '"';) at += text[at] == '\\' ? 2 : 1;
  return at + 1;
}

using BareWords = std::unordered_map<size_t, size_t>;  // From the position of a stand-in to its index in kBareWords.

// Blanks each trailing comma, and puts a 0 between spaces in place of each bare word.
BareWords make_strict(std::string& text) {
  BareWords words;
  char previous = '[';
  for (size_t at = text.find_first_not_of(kSpace), next = 0; at < text.size(); at = next) {
    if (text[at] == '\0') fail_at(text, at, "a zero byte, which JSON cannot hold");
    for (size_t i = 0; i < kBareWords.size(); ++i) {
      const std::string_view word = kBareWords[i].first;
      if (text[at] != word[0] || text.compare(at, word.size(), word) != 0) continue;
      std::fill_n(&text[at], word.size(), ' ');
      text[++at] = '0';
      words[at] = i;
    }
    next = std::min(text.find_first_not_of(kSpace, step_over(text, at)), text.size());
    const bool follows_value = previous != '[' && previous != '{';
    previous = text[at];
    if (text[at] == ',' && follows_value && (text[next] == ']' || text[next] == '}')) text[at] = ' ';
  }
  return words;
}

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
  explicit Builder(std::string text) : text_(std::move(text)), words_(make_strict(text_)), position_(text_.data()) {}

  Json build() {
    const char* end = position_ + text_.size();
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
    take_token();
    members.emplace_back(name, Json());
    return true;
  }

  bool parse_error(size_t read, const std::string& /*token*/, const std::exception& error) {
    const size_t offset = std::min(read - 1, text_.size());
    fail_at(text_, offset, explain(error.what(), std::string_view(text_).substr(offset)));
  }

 private:
  struct Frame {
    Json* container;
    std::unordered_set<std::string> keys{};
  };

  [[noreturn]] void fail_here(std::string_view cause) const { fail_at(text_, position_ - text_.data() - 1, cause); }

  // Moves on to the key, value or bracket that the parser has just read.
  void take_token() {
    const size_t begin = text_.find_first_not_of(" \t\r\n,:", token_.end);
    token_.line += static_cast<int>(std::count(&text_[token_.end], &text_[begin], '\n'));
    token_.begin = begin;
    const bool is_number = text_[begin] == '-' || std::isdigit(text_[begin]) != 0;  // The parser reads past those.
    token_.end = is_number ? std::min(text_.find_first_not_of("+-.0123456789eE", begin), text_.size())
                           : position_ - text_.data();
  }

  Json& place(Json value) {
    if (++values_ > kMaxValues)
      fail_here(fmt::format("past the limit of {} JSON values; put large tensors in files", kMaxValues));
    take_token();
    value.place = token_;
    if (const auto word = words_.find(token_.begin); word != words_.end()) {
      const auto& [bare, name] = kBareWords[word->second];
      value = name;
      value.place = {token_.line, token_.begin - 1, static_cast<uint32_t>(token_.begin - 1 + bare.size())};
    }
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
    take_token();
    frames_.back().container->place.end = token_.end;
    frames_.pop_back();
    return true;
  }

  std::string text_;
  BareWords words_;
  const char* position_;
  Json::Place token_{.line = 1};
  size_t values_ = 0;
  Json root_;
  std::vector<Frame> frames_;
};

}  // namespace

std::string blank_comments(std::string text) {
  for (size_t at = 0; at < text.size(); at = step_over(text, at)) {
    if (text[at] == '\r' && text[at + 1] != '\n') text[at] = '\n';
    if (text[at] != '/' || (text[at + 1] != '/' && text[at + 1] != '*')) continue;
    const bool is_block = text[at + 1] == '*';
    const size_t end = is_block ? text.find("*/", at + 2) : std::min(text.find_first_of("\r\n", at), text.size());
    if (end == std::string::npos) fail_at(text, at, "this comment is never closed");
    std::replace_if(
        &text[at], &text[end + (is_block ? 2 : 0)], [](char byte) { return byte != '\n'; }, ' ');
  }
  return text;
}

Json parse_json(std::string_view text) {
  if (text.size() > kMaxBytes) fail("the JSON is past the limit of {}", format_bytes(kMaxBytes));
  std::string plain = blank_comments(to_utf8(text));
  if (plain.find_first_not_of(kSpace) == std::string::npos) fail("expected JSON, but the text is empty");
  return Builder(std::move(plain)).build();
}

}  // namespace gradc
