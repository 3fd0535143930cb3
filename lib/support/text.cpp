#include "support/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unicode/uchar.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <numeric>

#include "support/encoding.h"

namespace gradc {
namespace {

constexpr size_t kLongestQuote = 200;

// Edits between two words, where a change of case is free and a swap of neighbours counts once.
size_t edit_distance(std::string_view a, std::string_view b) {
  const auto same = [](unsigned char x, unsigned char y) { return std::tolower(x) == std::tolower(y); };
  std::vector<size_t> older(b.size() + 1);
  std::vector<size_t> previous(b.size() + 1);
  std::vector<size_t> current(b.size() + 1);
  std::iota(current.begin(), current.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(previous);
    previous.swap(current);
    current[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      current[j] =
          std::min({previous[j] + 1, current[j - 1] + 1, previous[j - 1] + (same(a[i - 1], b[j - 1]) ? 0 : 1)});
      if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1])) {
        current[j] = std::min(current[j], older[j - 2] + 1);
      }
    }
  }
  return current[b.size()];
}

bool is_mark(int32_t character) { return u_charType(character) == U_NON_SPACING_MARK; }

// As when macOS writes é as e and an accent.
bool has_combining_marks(std::string_view text) {
  while (!text.empty()) {
    if (is_mark(take_character(text))) return true;
  }
  return false;
}

// In a terminal's columns, of which colour sequences take none.
size_t display_width(std::string_view text) {
  size_t width = 0;
  while (!text.empty()) {
    const int32_t character = take_character(text);
    const int32_t kind = u_getIntPropertyValue(character, UCHAR_EAST_ASIAN_WIDTH);
    if (character == '\x1b') {
      text.remove_prefix(text.find('m') + 1);
    } else if (!is_mark(character)) {
      width += kind == U_EA_WIDE || kind == U_EA_FULLWIDTH ? 2 : 1;
    }
  }
  return width;
}

// What would drive a terminal or reorder its text, and what XML cannot hold.
bool is_unprintable(int32_t character) {
  const UCharDirection direction = u_charDirection(character);
  return u_charType(character) == U_CONTROL_CHAR || (U_IS_BMP(character) && U_IS_UNICODE_NONCHAR(character)) ||
         direction == U_LEFT_TO_RIGHT_OVERRIDE || direction == U_RIGHT_TO_LEFT_OVERRIDE;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::string_view before = text;
    const int32_t character = take_character(text);
    if (character >= 0 && !is_unprintable(character)) {
      result += before.substr(0, before.size() - text.size());
    } else {
      result += character < 0x80 ? fmt::format("\\x{:02x}", static_cast<uint8_t>(before[0]))
                                 : fmt::format("\\u{:04x}", character);
    }
  }
  return result;
}

std::string in_quotes(std::string_view text) {
  if (text.size() <= kLongestQuote) return "'" + printable(text) + "'";
  size_t cut = kLongestQuote;
  while (cut > 0 && U8_IS_TRAIL(text[cut])) --cut;
  return "'" + printable(text.substr(0, cut)) + "...'";
}

std::string suggestion(std::string_view word, const std::vector<std::string_view>& candidates) {
  if (word.size() > kLongestQuote) return "";
  size_t best = std::max<size_t>(2, word.size() / 2) + 1;
  std::string_view nearest;
  for (const std::string_view candidate : candidates) {
    if (candidate.size() >= word.size() + best) continue;
    if (const size_t distance = edit_distance(word, candidate); distance < best) {
      best = distance;
      nearest = candidate;
    }
  }
  if (nearest.empty()) return "";
  const bool may_look_alike = has_combining_marks(word) != has_combining_marks(nearest);
  return fmt::format(" (did you mean {}?{})", in_quotes(nearest),
                     may_look_alike ? " Only one of the two has its accents as separate characters" : "");
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  return fmt::to_string(fmt::join(parts, separator));
}

std::string format_bytes(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  double amount = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  return fmt::format("{:.1f} {}", amount, kUnits[unit]);
}

std::string format_microseconds(double microseconds) {
  if (microseconds < 1e3) return fmt::format("{:.1f} us", microseconds);
  if (microseconds < 1e6) return fmt::format("{:.2f} ms", microseconds / 1e3);
  return fmt::format("{:.2f} s", microseconds / 1e6);
}

std::string format_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], display_width(row[i]));
  }
  std::string table;
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - display_width(row[i]), ' ');
      line += i < alignment.size() && alignment[i] == 'r' ? padding + row[i] : row[i] + padding;
      line += "  ";
    }
    line.erase(line.find_last_not_of(' ') + 1);
    table += line + '\n';
  }
  return table;
}

std::string escape_markup(std::string_view text) {
  constexpr std::string_view kSpecial = "&<>\"'";
  constexpr std::array<std::string_view, 5> kEntities = {"&amp;", "&lt;", "&gt;", "&quot;", "&#39;"};
  std::string escaped;
  for (const char byte : printable(text)) {
    const size_t special = kSpecial.find(byte);
    escaped += special < kEntities.size() ? kEntities[special] : std::string_view(&byte, 1);
  }
  return escaped;
}

}  // namespace gradc
