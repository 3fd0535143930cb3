#include "onnx/operators/table.h"

#include <array>
#include <map>

#include "onnx/operators/families.h"

namespace gradc::onnx {
namespace {

// clang-format off
constexpr std::array kFamilies = {
    &activation_rows,
    &attention_rows,
    &control_rows,
    &convolution_rows,
    &elementwise_rows,
    &fused_rows,
    &generator_rows,
    &index_rows,
    &integer_product_rows,
    &linear_algebra_rows,
    &linear_attention_rows,
    &loss_rows,
    &movement_rows,
    &normalise_rows,
    &packed_rows,
    &pooling_rows,
    &product_rows,
    &quantise_rows,
    &quantised_function_rows,
    &random_rows,
    &recurrent_rows,
    &reduction_rows,
    &resample_rows,
    &sampling_rows,
    &selection_rows,
    &signal_rows,
    &withdrawn_rows,
};
// clang-format on

const std::map<std::string_view, Operator>& rows() {
  static const auto by_name = [] {
    std::map<std::string_view, Operator> all;
    for (const auto family : kFamilies) {
      for (Operator& one : family())
        ensure(all.try_emplace(one.name, std::move(one)).second, "an operator has one row");
    }
    return all;
  }();
  return by_name;
}

}  // namespace

Operator row(std::string_view name, std::string_view signature, std::vector<Attribute> attributes, Typing typing,
             Value (*build)(OpCall&)) {
  return {name, Op{fmt::format("{}{}", kOpPrefix, name), signature, std::move(attributes), typing, "", build}};
}

Operator row(std::string_view name, std::string_view signature, std::vector<Attribute> attributes, Typing typing,
             Results (*build)(OpCall&)) {
  return {name, Op{fmt::format("{}{}", kOpPrefix, name), signature, std::move(attributes), typing, "", build}};
}

std::vector<const Op*> defined_ops() {
  std::vector<const Op*> ops;
  for (const auto& [name, one] : rows()) {
    if (one.op) ops.push_back(&*one.op);
  }
  return ops;
}

const Operator* find_operator(std::string_view name) {
  const auto found = rows().find(name);
  return found != rows().end() && found->second.pattern_root.empty() ? &found->second : nullptr;
}

const Op* find_any_op(std::string_view name) {
  if (!name.starts_with(kOpPrefix)) return find_native_op(name);
  const auto found = rows().find(name.substr(kOpPrefix.size()));
  return found != rows().end() && found->second.op ? &*found->second.op : nullptr;
}

std::vector<SupportedOperator> supported_operators() {
  std::map<std::string_view, std::vector<std::string>> targets = {{"Constant", {"a constant"}}};
  for (const auto& [name, one] : rows()) {
    if (!one.target.empty()) targets[name].emplace_back(one.target);
    if (one.op) targets[one.pattern_root.empty() ? name : one.pattern_root].push_back(one.op->name);
  }
  std::vector<SupportedOperator> supported;
  for (auto& [name, ops] : targets) supported.push_back({std::string(name), std::move(ops)});
  return supported;
}

}  // namespace gradc::onnx
