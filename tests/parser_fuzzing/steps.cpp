// Each line is a step on one session, so this reaches the runtime's undo as well as the parser.
#include <algorithm>

#include "load/load.h"
#include "mutation.h"
#include "runtime/session.h"

namespace gradc {
namespace {

constexpr std::string_view kGraph = R"({"dims": {"n": 2},
  "inputs": {"x": {"shape": ["n", 2], "normal": [0, 1]}, "i": {"dtype": "i32", "data": [0]}},
  "params": {"w": {"data": [1, 2]}}, "constants": {"c": {"data": 2}}, "state": {"s": {"data": 0, "next": "loss"}},
  "nodes": {"y": {"op": "mul", "args": ["x", "w"]}, "z": {"op": "take", "args": ["y", "i"]},
            "loss": {"op": "sum", "args": ["z"]}},
  "outputs": ["y"], "loss": "loss"})";

// Whether the step keeps to this process and to little memory.
bool is_harmless(const Step& step) {
  const auto is_small = [](const auto& supply) {
    const TensorSpec& given = supply.second;
    const bool sized = given.shape && element_count(resolve_extents(*given.shape, {{"n", 2}})) > 4096;
    return !sized && !std::holds_alternative<source::File>(given.source);
  };
  return kind_of_device(step.device.value_or("cpu")) != "vulkan" && step.device != "" &&
         (step.resume.empty() || step.resume == "c") && std::ranges::all_of(step.set, is_small) &&
         std::ranges::all_of(step.rebind, is_small);
}

void fuzz_steps(std::string_view text) {
  static const auto model = std::make_shared<const Model>(parse_model(parse_json(kGraph), "graph.json"));
  static const auto devices = std::make_shared<DevicePool>(DeviceOptions{.threads = 1});
  Session session(model, devices, {.device = "cpu"});
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    allow_bad_input([&] {
      const Step step = parse_step(parse_json(line), "", {});
      if (is_harmless(step)) session.call(step);
    });
  }
}

std::string with_a_line_changed(Mutator& mutator, std::string text) {
  if (text.empty() || mutator.below(8) == 0) return Mutator::bytes(text);
  const size_t start = text.rfind('\n', mutator.below(text.size())) + 1;
  const std::string line = text.substr(start, text.find('\n', start) - start);
  return mutator.below(8) == 0 ? text + '\n' + line : text.replace(start, line.size(), mutator.json(line));
}

}  // namespace
}  // namespace gradc

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  return gradc::mutate(data, size, most, seed, gradc::with_a_line_changed);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  gradc::fuzz_steps({reinterpret_cast<const char*>(data), size});
  return 0;
}
