#include "onnx/import/translation.h"

#include <algorithm>

#include "onnx/operators/table.h"

namespace gradc::onnx {
namespace {

const Op& op_of(const NodeDecl& node) {
  const Op* op = node.op.starts_with(kOpPrefix) ? find_row(node.op) : find_native_op(node.op);
  ensure(op != nullptr, "a rule names a known op");
  return *op;
}

Scalar readable(const Tensor& tensor, int64_t index) {
  const Scalar value = tensor.at(index);
  return tensor.dtype() == DType::F32 ? Scalar::of_real(shortest_digits(static_cast<float>(value.real))) : value;
}

// An end of "as far as it goes" is written as the largest i64, which is past what an attribute may hold.
int64_t limited(int64_t value) { return std::clamp(value, -kMaxElements, kMaxElements); }

std::optional<Json> as_attribute(const Tensor& value, AttributeType type) {
  const bool is_list = type == AttributeType::Integers || type == AttributeType::Numbers;
  const bool is_integral = type == AttributeType::Integers || type == AttributeType::Integer;
  if (!is_list && value.size() != 1) return std::nullopt;
  Json::Array list;
  for (int64_t i = 0; i < value.size(); ++i) {
    list.push_back(is_integral ? Json(value.at(i).integer) : element_json(value, i));
  }
  return is_list ? Json(std::move(list)) : list[0];
}

template <class Read, class Result>
Result read_attribute(const NodeDecl& node, std::string_view name, Result fallback, Read read) {
  const Json* value = node.attributes.find(name);
  if (value == nullptr) return fallback;
  return within(fmt::format("attribute '{}'", name), [&] { return std::invoke(read, *value); });
}

void trim(std::vector<Argument>& args) {
  while (!args.empty() && args.back().kind == Argument::Kind::Absent) args.pop_back();
}

}  // namespace

Json element_json(const Tensor& tensor, int64_t index) {
  const Scalar value = readable(tensor, index);
  return is_float(tensor.dtype()) ? Json(value.real) : Json(value.integer);
}

Translation::Translation(const FileNode& from, ModelBuilder& into)
    : file(from), builder(into), node{"", fmt::format("{}{}", kOpPrefix, from.op), {}, from.attributes} {
  std::ranges::transform(file.inputs, std::back_inserter(node.args), named);
  trim(node.args);
  node.results = file.outputs;
  // A Split has as many parts as outputs, named or not.
  while (file.op != "Split" && node.results.back().empty()) node.results.pop_back();
  for (std::string& name : node.results) name = name.empty() ? builder.fresh_name("unused") : name;
  node.name = node.results.front();
  node.results.erase(node.results.begin());
}

int64_t Translation::integer(std::string_view name, int64_t fallback) const {
  return read_attribute(node, name, fallback, &Json::as_integer);
}

double Translation::number(std::string_view name, double fallback) const {
  return read_attribute(node, name, fallback, &Json::as_number);
}

std::string Translation::text(std::string_view name, std::string_view fallback) const {
  return read_attribute(node, name, std::string(fallback), &Json::as_string);
}

std::vector<int64_t> Translation::integers(std::string_view name, std::vector<int64_t> fallback) const {
  return read_attribute(node, name, std::move(fallback), [](const Json& list) {
    std::vector<int64_t> values;
    std::ranges::transform(list.as_array(), std::back_inserter(values), &Json::as_integer);
    return values;
  });
}

void Translation::set_compactly(std::string_view name, const std::vector<int64_t>& values) {
  const bool is_uniform = !values.empty() && std::ranges::count(values, values[0]) == std::ssize(values);
  set(name, is_uniform ? Json(values[0]) : Json(Json::Array(values.begin(), values.end())));
}

void Translation::rename(std::string_view from, std::string_view to) {
  if (const Json* value = node.attributes.find(from)) set(to, *value);
  drop(from);
}

void Translation::drop(std::string_view name) {
  std::erase_if(node.attributes.as_object(), [&](const auto& member) { return member.first == name; });
}

void Translation::drop(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) drop(name);
}

void Translation::spell_out_floats() {
  if (const Op* row = find_row(node.op)) {
    for (const Attribute& attribute : row->attributes) {
      if (attribute.type != AttributeType::Number || attribute.fallback.empty() || has(attribute.name)) continue;
      const Json fallback = parse_json(attribute.fallback);
      if (!fallback.is_integer()) set(attribute.name, fallback);
    }
  }
  const auto spell_out = [](Json& value) {
    if (value.is_number() && !value.is_integer()) value = double{static_cast<float>(value.as_number())};
  };
  for (auto& [name, value] : node.attributes.as_object()) {
    spell_out(value);
    if (!value.is_array()) continue;
    Json::Array list = value.as_array();
    std::ranges::for_each(list, spell_out);
    value = std::move(list);
  }
}

void Translation::inline_settings() {
  const Op* row = find_row(node.op);
  if (row == nullptr) return;
  const std::vector<Parameter> parameters = row->parameters();
  for (size_t i = 0; i < std::min(parameters.size(), node.args.size()); ++i) {
    const auto attribute = std::ranges::find(row->attributes, parameters[i].name, &Attribute::name);
    if (attribute == row->attributes.end() || !input(i).value) continue;
    if (std::optional<Json> value = as_attribute(*input(i).value, attribute->type)) {
      set(attribute->name, std::move(*value));
      node.args[i] = named("");
    }
  }
  trim(node.args);
  for (const std::string_view name : {"starts", "ends", "steps"}) {
    std::vector<int64_t> bounds = integers(name);
    std::ranges::transform(bounds, bounds.begin(), limited);
    if (has(name)) set(name, Json::Array(bounds.begin(), bounds.end()));
  }
}

// A number takes its partner's dtype, so one operand must keep its name.
void Translation::inline_scalars() {
  const std::string_view signature = op_of(node).signature;
  const size_t first = node.op == "where" ? 1 : 0;
  if (node.op.starts_with(kOpPrefix) || !signature.ends_with("a, b") || node.args.size() != first + 2) return;
  for (const size_t i : {first + 1, first}) {
    const ValueInfo& info = input(i);
    if (!info.is_literal || !info.value || info.rank != 0 || info.dtype == DType::Bool) continue;
    if (info.dtype != input(i == first ? first + 1 : first).dtype) continue;
    node.args[i] = {.kind = Argument::Kind::Number, .number = readable(*info.value, 0)};
    return;
  }
}

void Translation::check_attribute(const std::string& name, Json& value) {
  const std::vector<Attribute>& taken = op_of(node).attributes;
  if (value.is_null() || std::ranges::count(taken, name, &Attribute::name) == 0) {
    return refuse(fmt::format("attribute {} of {}", in_quotes(name), file.op));
  }
  if (name == "dtype" || name == "output_dtype" || name == "output_datatype") {
    const int64_t type = integer(name, 0);
    if (const std::optional<DType> dtype = dtype_of(type)) {
      value = name_of(*dtype);
    } else {
      refuse("type " + name_of_type(type));
    }
  }
  const std::vector<std::string_view> choices = op_of(node).find_attribute(name)->choices;
  if (choices.empty()) return;
  for (const Json& word : value.is_array() ? value.as_array() : Json::Array{value}) {
    if (std::ranges::count(choices, word.as_string()) > 0) continue;
    refuse(fmt::format("attribute {} = {} of {}", in_quotes(name), in_quotes(word.as_string()), file.op));
  }
}

void Translation::finish() {
  drop({"saturate", "round_mode"});  // They concern only the 8-bit floats, which are refused by type.
  for (auto& [name, value] : node.attributes.as_object()) check_attribute(name, value);
  inline_scalars();
  const std::vector<Attribute>& taken = op_of(node).attributes;
  std::erase_if(node.attributes.as_object(), [&](const auto& member) {
    const auto declared = std::ranges::find(taken, member.first, &Attribute::name);
    return declared != taken.end() && !declared->fallback.empty() &&
           parse_json(declared->fallback).dump() == member.second.dump();
  });
}

}  // namespace gradc::onnx
