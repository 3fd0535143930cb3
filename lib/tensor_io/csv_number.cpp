#include "tensor_io/csv_text.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <string>

namespace gradc {
namespace {

constexpr std::string_view kMinusSign = "\u2212";
constexpr std::array<std::string_view, 7> kGroupMarks = {",", ".", " ", "'", "\u2019", "\u00a0", "\u202f"};

// Exactly `text`, in C's spelling.
std::optional<CsvNumber> parse_plain(std::string_view text) {
  int64_t integer = 0;
  if (const auto [end, error] = std::from_chars(text.begin(), text.end(), integer);
      error == std::errc() && end == text.end()) {
    return CsvNumber{integer == 0 && text[0] == '-' ? Scalar::of_real(-0.0) : Scalar::of_integer(integer), true};
  }
  double real = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), real);
  if (error == std::errc::invalid_argument || end != text.end()) return std::nullopt;
  if (error == std::errc::result_out_of_range) {
    const size_t exponent = text.find_first_of("eE");
    if (exponent == std::string_view::npos || text[exponent + 1] != '-') return std::nullopt;
    real = text[0] == '-' ? -0.0 : 0.0;
  }
  return CsvNumber{Scalar::of_real(real), false, text.find('.') != std::string_view::npos ? '.' : '\0'};
}

// Moves leading digits in groups of three from `text` to `digits`, and returns the mark between the groups.
std::string_view take_groups(std::string_view& text, std::string& digits) {
  const size_t lead = std::min(text.find_first_not_of("0123456789"), text.size());
  if (lead < 1 || lead > 3 || text[0] == '0') return {};
  for (const std::string_view mark : kGroupMarks) {
    std::string_view rest = text.substr(lead);
    std::string taken(text.substr(0, lead));
    while (rest.starts_with(mark) &&
           std::min(rest.find_first_not_of("0123456789", mark.size()), rest.size()) == mark.size() + 3) {
      taken += rest.substr(mark.size(), 3);
      rest.remove_prefix(mark.size() + 3);
    }
    if (taken.size() == lead) continue;
    digits += taken;
    text = rest;
    return mark;
  }
  return {};
}

std::optional<CsvNumber> parse_local(std::string_view text) {
  std::string plain = text.starts_with('-') || text.starts_with(kMinusSign) ? "-" : "";
  if (text.starts_with('+') || !plain.empty()) text.remove_prefix(text.starts_with(kMinusSign) ? kMinusSign.size() : 1);
  if (text.starts_with('-') || text.ends_with(',')) return std::nullopt;

  // One mark is a decimal mark, even where it could separate thousands.
  std::string_view rest = text;
  std::string grouped = plain;
  const std::string_view group_mark = take_groups(rest, grouped);
  const bool is_punctuation = group_mark == "," || group_mark == ".";
  const bool one_mark = is_punctuation && text.find_first_of(",.") == text.find_last_of(",.");
  const bool is_grouped = !group_mark.empty() && !one_mark;
  if (is_grouped && !rest.empty() && (rest.starts_with(group_mark) || rest.find_first_of(",.") != 0))
    return std::nullopt;
  plain = is_grouped ? grouped + std::string(rest) : plain + std::string(text);

  const size_t comma = plain.find(',');
  if (comma != std::string_view::npos) plain[comma] = '.';
  std::optional<CsvNumber> number = parse_plain(plain);
  if (!number) return std::nullopt;
  if (comma != std::string_view::npos || (is_grouped && group_mark == ".")) number->decimal_mark = ',';
  if (is_grouped && group_mark == ",") number->decimal_mark = '.';
  number->may_be_grouped = one_mark && rest.empty();
  return number;
}

}  // namespace

std::optional<CsvNumber> parse_csv_number(std::string_view cell) {
  if (cell.empty()) return std::nullopt;
  if (auto number = parse_plain(cell)) return number;
  for (const std::string_view word : {"false", "true"}) {
    if (cell.size() == word.size() && ::strncasecmp(cell.data(), word.data(), word.size()) == 0) {
      return CsvNumber{Scalar::of_integer(word == "true" ? 1 : 0), true};
    }
  }
  return parse_local(cell);
}

}  // namespace gradc
