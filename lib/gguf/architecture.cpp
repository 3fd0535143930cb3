#include "gguf/architecture.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "gguf/catalogue.h"
#include "gguf/settings.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::gguf {
namespace {

constexpr std::string_view kGapOpening = "${";
constexpr std::string_view kConditionKey = "$if";
constexpr std::array<std::string_view, 4> kOwnSections = {"extends", "settings", "requires", "ignores"};

// A file's text never gets into a graph, where it could be read as an expression.
void require_numbers(const Json& value) {
  if (value.is_array()) {
    std::ranges::for_each(value.as_array(), require_numbers);
  } else if (!value.is_bool() && (value.is_string() || !std::isfinite(value.as_number()))) {
    fail("it is {}, but must be a finite number", printable(value.dump()));
  }
}

Json value_of_gap(std::string_view expression, Settings& settings) {
  return within(in_quotes(expression), [&] {
    Json value = settings.evaluate(expression);
    require_numbers(value);
    return value;
  });
}

// `replace` gives the text for each "${expression}".
template <class Replace>
std::string with_gaps_replaced(std::string_view text, const Replace& replace) {
  std::string result;
  for (size_t start = text.find(kGapOpening); start != std::string_view::npos; start = text.find(kGapOpening)) {
    const size_t end = text.find('}', start);
    if (end == std::string_view::npos) fail("{} has no closing brace", in_quotes(text.substr(start)));
    result += text.substr(0, start);
    result += replace(text.substr(start + kGapOpening.size(), end - start - kGapOpening.size()));
    text.remove_prefix(end + 1);
  }
  return result += text;
}

Json filled_text(std::string_view text, Settings& settings) {
  if (text.starts_with(kGapOpening) && text.find('}') == text.size() - 1)
    return value_of_gap(text.substr(kGapOpening.size(), text.size() - kGapOpening.size() - 1), settings);
  return with_gaps_replaced(text, [&](std::string_view expression) {
    const std::string value = value_of_gap(expression, settings).dump();
    return value.starts_with('-') ? "(" + value + ")" : value;
  });
}

// Nothing for a choice whose condition fails, if it has no "else". The result has no lines, which would mislead.
std::optional<Json> filled(const Json& json, Settings& settings) {
  if (json.is_string()) return filled_text(json.as_string(), settings);
  if (json.is_array()) {
    Json::Array elements;
    for (const Json& element : json.as_array()) {
      if (std::optional<Json> kept = filled(element, settings)) elements.push_back(*std::move(kept));
    }
    return elements;
  }
  if (!json.is_object()) {
    Json plain = json;
    plain.place = {};
    return plain;
  }
  if (const Json* condition = json.find(kConditionKey)) {
    json.allow_keys({kConditionKey, "then", "else"});
    const Json* chosen = settings.holds(condition->as_string()) ? &json.at("then") : json.find("else");
    return chosen != nullptr ? filled(*chosen, settings) : std::nullopt;
  }
  Json::Object members;
  for (const auto& member : json.as_object()) {
    if (std::optional<Json> kept = within(printable(member.first), [&] { return filled(member.second, settings); }))
      members.emplace_back(member.first, *std::move(kept));
  }
  return members;
}

// Gives the file to each param and constant that has no source, in a graph or a block.
void name_source(Json& body, const std::string& file_name) {
  const auto is_descriptive = [](const auto& member) {
    constexpr std::array<std::string_view, 5> kKeys = {"shape", "dtype", "key", "optional", "about"};
    return std::ranges::count(kKeys, member.first) > 0;
  };
  for (auto& [key, section] : body.as_object()) {
    if (key != "params" && key != "constants" && key != "blocks") continue;
    for (auto& [name, member] : section.as_object()) {
      if (key == "blocks") {
        name_source(member, file_name);
      } else if (member.is_object() && std::ranges::all_of(member.as_object(), is_descriptive)) {
        member.set("file", file_name);
      }
    }
  }
}

Json section_of(const Json& architecture, std::string_view key) {
  const Json* section = architecture.find(key);
  return section != nullptr ? within(key, [&] { return section->as_object(); }) : Json::Object{};
}

void check_requirements(const Json& requirements, Settings& settings) {
  for (const auto& [condition, message] : requirements.as_object()) {
    if (settings.holds(condition)) continue;
    fail("{}", with_gaps_replaced(message.as_string(), [&](std::string_view expression) {
           const Json value = settings.evaluate(expression);
           return value.is_string() ? in_quotes(value.as_string()) : value.dump();
         }));
  }
}

Json specialised(const Json& architecture, Settings& settings) {
  check_requirements(section_of(architecture, "requires"), settings);
  const Json definitions = section_of(architecture, "settings");
  for (const auto& setting : definitions.as_object()) settings.value_of(setting.first);
  Json graph = Json::Object{};
  for (const auto& section : architecture.as_object()) {
    if (std::ranges::count(kOwnSections, section.first) > 0) continue;
    if (std::optional<Json> kept = within(printable(section.first), [&] { return filled(section.second, settings); }))
      graph.set(section.first, *std::move(kept));
  }
  return graph;
}

}  // namespace

Json graph_of_architecture(const std::string& name, const GgufFile& file, const std::string& file_name) {
  const Architecture architecture = find_architecture(name);
  return within(architecture.place, [&] {
    Settings settings(file, name + ".", section_of(architecture.text, "settings"));
    Json graph = specialised(architecture.text, settings);
    const Json ignored = section_of(architecture.text, "ignores");
    for (const std::string& key : settings.unread_keys()) {
      if (ignored.find(key) == nullptr)
        fail("it does not handle the key {}, which may change the result", in_quotes(name + "." + key));
    }
    name_source(graph, file_name);
    return graph;
  });
}

}  // namespace gradc::gguf
