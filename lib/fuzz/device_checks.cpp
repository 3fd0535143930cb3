#include "fuzz/device_checks.h"

#include <fmt/format.h>

#include <array>

#include "fuzz/random_blocks.h"
#include "fuzz/random_graph.h"
#include "model/graph_file.h"

namespace gradc::fuzz {
namespace {

constexpr uint64_t kRandomChecks = 24;

// Subnormal numbers are left out, since a device may flush them.
constexpr std::string_view kRealEdges =
    R"([0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, 2, 3, 6, -7, 0.001, 1e-18, 0.7853982, 3.1415927, 9.5, -20, 80, 1000, 65504,
        12345678, 1e18, "inf", "-inf", "nan"])";
constexpr std::string_view kIntegerEdges =
    "[0, 1, -1, 2, -2, 3, 7, -7, 127, 128, 255, 256, 65536, 2147483647, -2147483648]";

// Every node is an output.
Case graph_of(const std::string& name, Json inputs, Json::Object nodes) {
  Json::Array outputs;
  for (const auto& node : nodes) outputs.emplace_back(node.first);
  return parse_graph(Json::Object{{"inputs", std::move(inputs)}, {"nodes", std::move(nodes)}, {"outputs", outputs}},
                     name + ".json");
}

// Each function of each edge, or of each pair of them.
Case functions_in(DType dtype) {
  const bool is_real = is_float(dtype);
  Json::Object nodes;
  for (const char* op : {"neg", "abs", "sign"}) nodes.emplace_back(op, fmt::format("{}(x)", op));
  for (const char* op : {"sqrt", "rsqrt", "exp", "log", "expm1", "log1p", "sin", "cos", "tanh", "sigmoid", "erf",
                         "floor", "ceil", "round"}) {
    if (is_real) nodes.emplace_back(op, fmt::format("{}(x)", op));
  }
  for (const char* op : {"add", "sub", "mul", "maximum", "minimum", "eq", "lt", "le"})
    nodes.emplace_back(op, fmt::format("{}(unsqueeze(x, axis=1), x)", op));
  for (const char* op : is_real ? std::array{"div", "pow"} : std::array{"floor_div", "mod"})
    nodes.emplace_back(op, fmt::format("{}(unsqueeze(x, axis=1), {})", op, is_real ? "x" : "where(x == 0, 5, x)"));
  for (const char* type : {"f32", "f16", "bf16", "i64", "i32", "i16", "i8", "u32", "u16", "u8", "bool"})
    nodes.emplace_back(fmt::format("as_{}", type), fmt::format("cast(x, dtype={})", type));
  const Json x = Json::Object{{"dtype", name_of(dtype)}, {"data", parse_json(is_real ? kRealEdges : kIntegerEdges)}};
  return graph_of(fmt::format("functions_{}", name_of(dtype)), Json::Object{{"x", x}}, std::move(nodes));
}

// One vector and many rows take different kernels.
Case products_with(const BlockTraits& format) {
  constexpr int64_t kDepth = 512;
  const Tensor bytes = random_blocks(format.format, {48, kDepth}, 0.1, 0).stored();
  const auto rows = [&](int64_t count) {
    return Json::Object{{"shape", Json::Array{count, kDepth}}, {"normal", Json::Array{0, 1}}};
  };
  const Json stored = Json::Object{{"dtype", "u8"}, {"shape", Json::Array(bytes.shape().begin(), bytes.shape().end())}};
  const auto times_weights = [&](const char* x) {
    return fmt::format("linear({}, dequantise(w, format={}))", x, format.name);
  };
  Case model =
      graph_of(fmt::format("blocks_{}", format.name), Json::Object{{"w", stored}, {"a", rows(1)}, {"b", rows(24)}},
               {{"vector", times_weights("a")}, {"rows", times_weights("b")}});
  model.tensors[0].source = source::Data{bytes};
  return model;
}

}  // namespace

std::vector<Case> device_checks() {
  const std::vector<std::pair<std::string_view, std::string_view>> files = {
#include "device_check_files.inc"
  };
  std::vector<Case> checks;
  for (const DType dtype : {DType::F32, DType::F64, DType::I32, DType::I64}) checks.push_back(functions_in(dtype));
  for (const auto& [name, text] : files) checks.push_back(parse_graph(parse_json(text), name));
  for (const BlockTraits& format : all_block_formats()) checks.push_back(products_with(format));
  for (uint64_t seed = 0; seed < kRandomChecks; ++seed) checks.push_back(random_graph(seed, {.ops = 6}));
  return checks;
}

}  // namespace gradc::fuzz
