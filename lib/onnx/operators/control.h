#pragma once

#include <string_view>

namespace gradc::onnx {

// What an If becomes inside a Loop or a Scan, where its condition may change from pass to pass.
constexpr std::string_view kBranchInLoop = "onnx.IfInLoop";

}  // namespace gradc::onnx
