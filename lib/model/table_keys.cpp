#include "model/table_keys.h"

#include <algorithm>
#include <unordered_set>

#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

void check_distinct(const std::vector<std::string>& names) {
  if (names.empty()) fail("the list is empty");
  std::unordered_set<std::string_view> seen;
  for (const std::string& name : names) {
    if (!seen.insert(name).second) fail("{} is listed twice", in_quotes(name));
  }
}

// A year may head a column, and a code may name a category.
std::vector<std::string> parse_words(const Json& json) {
  if (json.is_string()) return {json.as_string()};
  std::vector<std::string> words;
  for (const Json& word : json.as_array()) {
    words.push_back(word.is_integer() ? std::to_string(word.as_integer()) : word.as_string());
  }
  check_distinct(words);
  return words;
}

void parse_categories(const Json& json, ColumnChoice& choice) {
  if (!json.is_object()) {
    choice.categories = parse_words(json.as_array());
    return;
  }
  const std::unordered_set<std::string_view> picked(choice.picked.begin(), choice.picked.end());
  for (const auto& column : json.as_object()) {
    if (!picked.empty() && !picked.contains(column.first)) {
      fail("{} is not one of the \"columns\"{}", in_quotes(column.first),
           suggestion(column.first, {choice.picked.begin(), choice.picked.end()}));
    }
    choice.categories_by_heading[column.first] =
        within(in_quotes(column.first), [&] { return parse_words(column.second.as_array()); });
  }
}

Json words_to_json(const std::vector<std::string>& words) { return Json::Array(words.begin(), words.end()); }

}  // namespace

ColumnChoice choose_columns(const std::vector<std::string>& names) {
  check_distinct(names);
  ColumnChoice choice;
  for (const std::string& name : names) {
    if (name.empty() || name == "!") fail("a column's heading is empty");
    name.starts_with('!') ? choice.omitted.push_back(name.substr(1)) : choice.picked.push_back(name);
  }
  if (!choice.picked.empty() && !choice.omitted.empty()) {
    fail("it takes {} and leaves out {}: name the columns to take, or put ! before each one to leave out",
         in_quotes(choice.picked[0]), in_quotes(choice.omitted[0]));
  }
  return choice;
}

TableLayout parse_table_keys(const Json& tensor) {
  const auto read = [&](std::string_view key, const auto& use) {
    if (const Json* value = tensor.find(key)) within(key, [&] { use(*value); });
  };
  TableLayout layout;
  ColumnChoice choice;
  read("header", [&](const Json& value) { layout.header = value.as_bool(); });
  read("standardise", [&](const Json& value) { layout.standardise = value.as_bool(); });
  read("columns", [&](const Json& value) { choice = choose_columns(parse_words(value)); });
  read("categories", [&](const Json& value) { parse_categories(value, choice); });
  read("missing", [&](const Json& value) {
    choice.allows_missing = value.is_string() && value.as_string() == "nan";
    if (!choice.allows_missing) fail("expected \"nan\", not {}", printable(value.dump()));
  });
  if (!choice.is_plain()) layout.columns = std::make_shared<const ColumnChoice>(std::move(choice));
  return layout;
}

void add_table_keys(const TableLayout& layout, Json& tensor) {
  if (layout.header) tensor.set("header", *layout.header);
  if (layout.standardise) tensor.set("standardise", true);
  if (!layout.columns) return;
  const ColumnChoice& choice = *layout.columns;
  std::vector<std::string> names = choice.picked;
  for (const std::string& name : choice.omitted) names.push_back("!" + name);
  if (!names.empty()) tensor.set("columns", words_to_json(names));
  Json::Object by_heading;
  for (const auto& [heading, words] : choice.categories_by_heading)
    by_heading.emplace_back(heading, words_to_json(words));
  if (choice.has_categories()) {
    tensor.set("categories", by_heading.empty() ? words_to_json(choice.categories) : Json(std::move(by_heading)));
  }
  if (choice.allows_missing) tensor.set("missing", "nan");
}

ColumnChoice merged_columns(const TableLayout& given, const TableLayout& declared) {
  ColumnChoice choice = declared.columns ? *declared.columns : ColumnChoice{};
  choice.omitted_may_be_absent = true;
  if (!given.columns) return choice;
  const ColumnChoice& own = *given.columns;
  if (own.names_columns()) {
    choice.picked = own.picked;
    choice.omitted = own.omitted;
    choice.omitted_may_be_absent = false;
  }
  if (own.has_categories()) {
    choice.categories = own.categories;
    choice.categories_by_heading = own.categories_by_heading;
  }
  choice.allows_missing |= own.allows_missing;
  return choice;
}

}  // namespace gradc
