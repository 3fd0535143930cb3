#include <cmath>

#include "rig.h"
#include "sessions.h"

namespace gradc::test {
namespace {

// The kernel that the compiler makes of the op, on a rig's buffers in the order of the plan's.
TEST_CASE("norm_back equals its closed form at any width") {
  constexpr int64_t kRows = 19;
  for (const int64_t width : {2, 7, 100, 1024, 9001}) {
    const Plan plan =
        open_text(
            fmt::format(
                R"({{"inputs": {{"x": {{"shape": [{0}, {1}], "data": 0}}, "dz": {{"shape": [{0}, {1}], "data": 0}}}},
        "nodes": {{"dx": {{"op": "norm_back", "args": ["dz", "x"]}}}}, "outputs": ["dx"]}})",
                kRows, width),
            "cpu")
            .plan({});
    Random random(7);
    const Values x = random.integers(kRows * width, 20, 30);
    const Values dz = random.reals(kRows * width);
    Values expected(x.size());
    for (int64_t start = 0; start < kRows * width; start += width) {
      const auto mean = [&](const auto& term) {
        double sum = 0;
        for (int64_t i = start; i < start + width; ++i) sum += term(i);
        return sum / static_cast<double>(width);
      };
      const double centre = mean([&](int64_t i) { return x[i]; });
      const double sigma = std::sqrt(mean([&](int64_t i) { return std::pow(x[i] - centre, 2); }) + 1e-5);
      const double offset = mean([&](int64_t i) { return dz[i]; });
      const double slope = mean([&](int64_t i) { return dz[i] * (x[i] - centre) / sigma; });
      for (int64_t i = start; i < start + width; ++i)
        expected[i] = (dz[i] - offset - (x[i] - centre) / sigma * slope) / sigma;
    }
    for (const std::string& instruction_set : kInstructionSets) {
      Rig rig(instruction_set);
      for (const Buffer& buffer : plan.buffers) rig.add(DType::F32, plan.value_in(buffer).name == "x" ? x : dz);
      rig.record(plan.kernels).launch({});
      CHECK(largest_difference(rig.read(plan.outputs[0]), expected) < 2e-5);
    }
  }
}

}  // namespace
}  // namespace gradc::test
