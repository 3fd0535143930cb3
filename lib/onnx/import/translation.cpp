#include "onnx/import/translation.h"

#include <algorithm>
#include <functional>

#include "model/tensor_spec.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::onnx {
namespace {

Scalar readable(const Tensor& tensor, int64_t index) {
  const Scalar value = tensor.at(index);
  return tensor.dtype() == DType::F32 ? Scalar::of_real(shortest_digits(static_cast<float>(value.real))) : value;
}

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

void trim(std::vector<Argument>& args) {
  while (!args.empty() && args.back().kind == Argument::Kind::Absent) args.pop_back();
}

}  // namespace

Json element_json(const Tensor& tensor, int64_t index) {
  const Scalar value = readable(tensor, index);
  return is_float(tensor.dtype()) ? Json(value.real) : Json(value.integer);
}

Translation::Translation(const FileNode& from, const Operator& its_row, ModelBuilder& into)
    : file(from), row(its_row), builder(into), node{"", fmt::format("{}{}", kOpPrefix, from.op), {}, from.attributes} {
  for (const std::string& input : file.inputs) node.args.push_back(input.empty() ? absent() : named(input));
  trim(node.args);
  node.results = file.outputs;
  while (!row.has_equal_outputs && node.results.back().empty()) node.results.pop_back();
  for (std::string& name : node.results) name = name.empty() ? builder.fresh_name("unused") : name;
  node.name = node.results.front();
  node.results.erase(node.results.begin());
}

void Translation::run() {
  for (const std::string_view name : row.ignored) drop(name);
  for (size_t i = 0; i < node.args.size() && row.small_types == Operator::SmallTypes::Refused; ++i) {
    if (const SmallType* small = input(i).small_type) return refuse(fmt::format("type {} in {}", small->name, file.op));
  }
  if (input(0).dtype == DType::F64) spell_out_floats();
  if (row.op) inline_settings(*row.op);
  if (row.rule != nullptr) {
    row.rule(*this);
  } else if (!row.target.empty()) {
    become_target();
  }
  if (!row.dtype_attribute.empty()) name_dtype(row.dtype_attribute);

  const Op* op = find_any_op(node.op);
  ensure(op != nullptr, "a row imports as a known op");
  for (const auto& [name, value] : node.attributes.as_object()) check_attribute(*op, name, value);
  inline_scalars(*op);
  std::erase_if(node.attributes.as_object(), [&](const auto& member) {
    const Attribute* declared = op->find_attribute(member.first);
    return declared != nullptr && !declared->fallback.empty() &&
           parse_json(declared->fallback).dump() == member.second.dump();
  });
}

template <class Read>
auto Translation::read(std::string_view name, Read convert) const {
  const Json* given = node.attributes.find(name);
  if (given != nullptr) return within(fmt::format("attribute '{}'", name), [&] { return convert(*given); });
  const Attribute* declared = row.op ? row.op->find_attribute(name) : nullptr;
  return convert(declared != nullptr && !declared->fallback.empty() ? parse_json(declared->fallback) : Json(0));
}

int64_t Translation::integer(std::string_view name) const { return read(name, std::mem_fn(&Json::as_integer)); }
double Translation::number(std::string_view name) const { return read(name, std::mem_fn(&Json::as_number)); }

std::string Translation::text(std::string_view name) const {
  return read(name, [](const Json& value) { return value.as_string(); });
}

std::vector<int64_t> Translation::integers(std::string_view name, std::vector<int64_t> fallback) const {
  if (!has(name)) return fallback;
  return read(name, [](const Json& list) {
    std::vector<int64_t> values;
    std::ranges::transform(list.as_array(), std::back_inserter(values), &Json::as_integer);
    return values;
  });
}

void Translation::set_compactly(std::string_view name, const std::vector<int64_t>& values) {
  const bool is_uniform = !values.empty() && std::ranges::count(values, values[0]) == std::ssize(values);
  set(name, is_uniform ? Json(values[0]) : Json(Json::Array(values.begin(), values.end())));
}

void Translation::name_dtype(std::string_view attribute) {
  if (!has(attribute)) return;
  const int64_t type = integer(attribute);
  const std::optional<DType> dtype = dtype_of(type);
  const SmallType* small = small_type(type);
  if (!dtype) return refuse("type " + name_of_type(type));
  if (small != nullptr && row.small_types == Operator::SmallTypes::Refused)
    return refuse(fmt::format("type {} in {}", small->name, file.op));
  set(attribute, small != nullptr ? small->name : name_of(*dtype));
}

Argument Translation::add_node(std::string_view role, std::string op, std::vector<Argument> args,
                               Json::Object attributes) {
  const std::string name = builder.fresh_name(fmt::format("{}.{}", node.name, role));
  builder.add({name, std::move(op), std::move(args), std::move(attributes)});
  return named(name);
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

// Float attributes and their defaults are f32. Their short digits read better, but f64 arithmetic needs them all.
void Translation::spell_out_floats() {
  if (row.op) {
    for (const Attribute& attribute : row.op->attributes) {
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
    if (value.is_array()) std::ranges::for_each(value.as_array(), spell_out);
  }
}

// Moves each constant argument into the attribute of the same name, where the op has one.
void Translation::inline_settings(const Op& op) {
  const std::vector<Parameter> parameters = op.parameters();
  for (size_t i = 0; i < std::min(parameters.size(), node.args.size()); ++i) {
    const Attribute* attribute = op.find_attribute(parameters[i].name);
    if (attribute == nullptr || !input(i).value) continue;
    if (std::optional<Json> value = as_attribute(*input(i).value, attribute->type)) {
      set(attribute->name, std::move(*value));
      node.args[i] = absent();
    }
  }
  trim(node.args);
}

// Writes a literal scalar in place. A number takes its partner's dtype, so one operand must keep its name.
void Translation::inline_scalars(const Op& op) {
  if (node.op.starts_with(kOpPrefix) || !op.signature.ends_with("a, b") || node.args.size() != op.parameters().size())
    return;
  const size_t b = node.args.size() - 1;
  for (const auto& [own, partner] : {std::pair(b, b - 1), std::pair(b - 1, b)}) {
    const ValueInfo& x = input(own);
    if (!x.is_literal || !x.scalar() || x.dtype == DType::Bool || x.dtype != input(partner).dtype) continue;
    node.args[own] = {.kind = Argument::Kind::Number, .number = readable(*x.value, 0)};
    return;
  }
}

void Translation::check_attribute(const Op& op, const std::string& name, const Json& value) {
  const Attribute* declared = op.find_attribute(name);
  if (value.is_null() || declared == nullptr)
    return refuse(fmt::format("attribute {} of {}", in_quotes(name), file.op));
  if (declared->choices.empty()) return;
  for (const Json& word : value.is_array() ? value.as_array() : Json::Array{value}) {
    if (std::ranges::count(declared->choices, word.as_string()) > 0) continue;
    refuse(fmt::format("attribute {} = {} of {}", in_quotes(name), in_quotes(word.as_string()), file.op));
  }
}

}  // namespace gradc::onnx
