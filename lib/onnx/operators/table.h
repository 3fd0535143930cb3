// The ONNX operators that no native op matches exactly, as rows named "onnx.Resize" and so on. Each has the inputs,
// attributes and meaning of the operator's latest version. Where a row has an argument and an attribute of one name,
// either may give the value, which serves both older opsets and constants that read better in place.
//
// These rows are apart from the native table, so a graph that uses none does not pay to build them.
#pragma once

#include <string_view>
#include <vector>

#include "ops/op.h"

namespace gradc::onnx {

constexpr std::string_view kOpPrefix = "onnx.";
// The one row that is no operator: what spelled-out attention becomes where its ranks are not known ahead.
constexpr std::string_view kSpelledAttention = "onnx.SpelledAttention";

const std::vector<Op>& rows();              // By name.
const Op* find_row(std::string_view name);  // Null when there is none.

}  // namespace gradc::onnx
