#include "regression/json_edit.h"

#include <algorithm>
#include <unordered_map>

#include "support/encoding.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::regression {
namespace {

constexpr size_t kLongestLine = 100;

// Equal, whatever the order of their members.
bool same_value(const Json& a, const Json& b) {
  if (a.is_array() && b.is_array()) return std::ranges::equal(a.as_array(), b.as_array(), same_value);
  if (!a.is_object() || !b.is_object()) return a.dump() == b.dump();
  std::unordered_map<std::string_view, const Json*> members;
  for (const auto& [key, value] : b.as_object()) members.emplace(key, &value);
  return a.as_object().size() == members.size() && std::ranges::all_of(a.as_object(), [&](const auto& member) {
           return members.contains(member.first) && same_value(member.second, *members[member.first]);
         });
}

bool holds_objects(const Json& json) {
  return json.is_array() && !json.as_array().empty() && json.as_array()[0].is_object();
}

// `separator` is what comes before a sibling. If it starts a line, a long object takes a line for each member.
std::string lay_out(const Json& json, const std::string& separator) {
  std::string line = json.dump();
  if (line.size() <= kLongestLine || separator == " " || !(json.is_object() || holds_objects(json))) return line;
  const std::string inner = separator + (separator.ends_with('\t') ? "\t" : "  ");
  std::vector<std::string> parts;
  if (json.is_object()) {
    for (const auto& [key, value] : json.as_object()) parts.push_back(Json(key).dump() + ": " + lay_out(value, inner));
  } else {
    for (const Json& element : json.as_array()) parts.push_back(lay_out(element, inner));
  }
  return line.front() + inner + join(parts, "," + inner) + separator + line.back();
}

// Walks text beside the value that it parsed to, and copies or replaces each part.
class Editor {
 public:
  explicit Editor(std::string_view text)
      : text_(text),
        plain_(blank_comments(std::string(text))),
        newline_(text.find("\r\n") != std::string_view::npos ? "\r\n" : "\n") {}

  std::string edit(const Json& old, const Json& wanted) {
    out_ += take_gap();
    edit_value(old, wanted);
    return std::move(out_) + std::string(text_.substr(position_));
  }

 private:
  char next() const { return position_ < text_.size() ? text_[position_] : '\0'; }
  std::string_view take_until(size_t end) {
    const size_t start = std::exchange(position_, std::min(end, text_.size()));
    return text_.substr(start, position_ - start);
  }

  std::string_view take_gap() { return take_until(plain_.find_first_not_of(" \t\r\n", position_)); }  // With comments.
  std::string_view take_mark(char mark) { return next() == mark ? text_.substr(position_++, 1) : std::string_view(); }

  void edit_value(const Json& old, const Json& wanted) {
    if (old.is_object() && wanted.is_object()) return edit_object(old.as_object(), wanted.as_object());
    if (holds_objects(old) && holds_objects(wanted) && old.as_array().size() == wanted.as_array().size()) {
      return edit_list(old.as_array(), wanted.as_array());
    }
    const std::string_view written = take_until(old.place.end);
    out_ += same_value(old, wanted) ? std::string(written) : wanted.dump();
  }

  void edit_list(const Json::Array& old, const Json::Array& wanted) {
    out_ += take_mark('[');
    for (size_t i = 0; i < old.size(); ++i) {
      out_ += take_gap();
      edit_value(old[i], wanted[i]);
      out_ += take_gap();
      out_ += take_mark(',');
    }
    out_ += take_gap();
    out_ += take_mark(']');
  }

  void edit_object(const Json::Object& old, const Json::Object& wanted) {
    std::unordered_map<std::string_view, const Json*> unwritten;
    for (const auto& [key, value] : wanted) unwritten.emplace(key, &value);
    out_ += take_mark('{');
    size_t end_of_members = out_.size();  // In `out_`, just after the last value that was kept.
    std::optional<size_t> last_comma;     // In `out_`, after that value.
    bool any_kept = false;
    bool ends_in_comma = false;
    std::string separator = " ";
    for (const auto& [key, value] : old) {
      const std::string_view gap = take_gap();
      if (const size_t line = gap.rfind('\n'); line != std::string_view::npos) {
        separator = newline_ + std::string(gap.substr(line + 1, gap.find_first_not_of(" \t", line + 1) - line - 1));
      }
      const auto found = unwritten.extract(key);
      if (!found.empty() || gap.find('/') != std::string_view::npos) out_ += gap;
      if (found.empty()) {
        take_until(value.place.end);
        const std::string_view after = take_gap();
        ends_in_comma = !take_mark(',').empty();
        if (!ends_in_comma || after.find('/') != std::string_view::npos) out_ += after;
        continue;
      }
      out_ += take_until(value.place.begin);
      edit_value(value, *found.mapped());
      any_kept = true;
      end_of_members = out_.size();
      out_ += take_gap();
      ends_in_comma = next() == ',';
      last_comma = ends_in_comma ? std::optional(out_.size()) : std::nullopt;
      out_ += take_mark(',');
    }
    out_ += take_gap();
    if (last_comma && !ends_in_comma) out_.erase(*last_comma, 1);

    std::string added;
    for (const auto& [key, value] : wanted) {
      if (!unwritten.contains(key)) continue;
      added += fmt::format("{}{}: {}", any_kept ? "," + separator : "", Json(key).dump(), lay_out(value, separator));
      any_kept = true;
    }
    out_.insert(end_of_members, added);
    out_ += take_mark('}');
  }

  std::string_view text_;
  std::string plain_;
  std::string newline_;
  size_t position_ = 0;
  std::string out_;
};

}  // namespace

std::optional<std::string> edit_json(std::string_view bytes, const Json& wanted) {
  const Json old = parse_json(bytes);
  if (same_value(old, wanted)) return std::nullopt;
  const std::string text = to_utf8(bytes);
  const bool has_mark =
      bytes.starts_with(kByteOrderMark) || bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
  std::string edited = std::string(has_mark ? kByteOrderMark : "") + Editor(text).edit(old, wanted);
  ensure(same_value(parse_json(edited), wanted), "the edited JSON reads back as intended");
  return edited;
}

}  // namespace gradc::regression
