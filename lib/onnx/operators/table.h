// All the operators. They are apart from the native ops, so a graph that uses none does not pay to build them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "onnx/operators/operator.h"

namespace gradc::onnx {

// The last whose changes are known. In a later one, an operator is refused if it has a new attribute, input or type.
constexpr int64_t kLatestOpset = 29;

// What spelled-out attention becomes where its ranks are not known ahead.
constexpr std::string_view kSpelledAttention = "onnx.SpelledAttention";

std::vector<const Op*> defined_ops();  // By name.
// Each gives null when there is none.
const Operator* find_operator(std::string_view name);  // "Div", as a file names it.
const Op* find_any_op(std::string_view name);          // "onnx.Div" or "div".

struct SupportedOperator {
  std::string name;
  std::vector<std::string> becomes;
};
std::vector<SupportedOperator> supported_operators();

}  // namespace gradc::onnx
