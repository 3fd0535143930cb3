// The text is one node of a graph, and the size of one of its tensors.
#include "elaborate.h"
#include "load/load.h"

namespace gradc {
namespace {

constexpr std::string_view kGraph = R"json({"dims": {"n": 2, "d": 3},
  "inputs": {"x": {"shape": ["n", "d"]}, "i": {"dtype": "i32", "shape": ["n"]}}, "params": {"w": {"shape": ["d", "d"]}},
  "blocks": {"cell": {"args": ["h", "x"], "dims": {"k": "d", "m": "2 * k"}, "params": {"v": {"shape": ["m // 2"]}},
                      "nodes": {"y": "tanh(h + x * v)", "more": "sum(y) < k"}, "outputs": ["y", "more"]}},
  "outputs": ["y"], "loss": "loss"})json";

void fuzz_expression(std::string_view text) {
  allow_bad_input([&] { size_of_dim(text, {{"n", 2}, {"d", 3}}); });
  static const Json graph = parse_json(kGraph);
  Json json = graph;
  json.set("nodes", Json::Object{{"y", text}, {"loss", "sum(y)"}});
  std::optional<Case> model;
  allow_bad_input([&] { model = parse_model(json, "input.json"); });
  if (model) elaborate_with_gradients(*model, text.size() % 2 == 0);
}

}  // namespace
}  // namespace gradc

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  gradc::fuzz_expression({reinterpret_cast<const char*>(data), size});
  return 0;
}
