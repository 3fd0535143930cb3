// What is compiled for the CPU with special constants and chains of casts, against the graph as it was built.
#include <doctest/doctest.h>
#include <fmt/format.h>

#include "backends/reference/interpreter.h"
#include "compiler/compile.h"
#include "graph/value.h"
#include "runtime/device_pool.h"
#include "runtime/executable.h"
#include "special_values.h"

namespace gradc {
namespace {

// A program whose one input holds fragile values.
class Sweep {
 public:
  explicit Sweep(DType dtype) {
    const std::vector<Scalar> values = fragile_values(dtype);
    input_ = Tensor(dtype, {std::ssize(values)});
    for (int64_t i = 0; i < input_.size(); ++i) input_.set(i, values[i]);
    program_.slots.push_back({"x", dtype, input_.shape()});
    x = {program_.graph, program_.graph.add(prim::Input{0}, {}, dtype, input_.shape())};
  }

  void expect(Value result, std::string text) {
    program_.outputs.push_back(result.id());
    texts_.push_back(std::move(text));
  }

  void check(Function function, double tolerance) const {
    DevicePool devices({.threads = 1});
    const std::shared_ptr<Device> device = devices.get("cpu");
    const std::vector<Tensor> results =
        run_once(device, compiler::compile(program_, device->target(), {}, devices.evaluator()), {input_});
    const auto given = [&](NodeId id) { return id == x.id() ? std::optional(reference::Array(input_)) : std::nullopt; };
    const std::vector<reference::Array> exact = reference::evaluate(program_.graph, program_.outputs, given).values;
    for (size_t n = 0; n < results.size(); ++n) {
      const Tensor want = exact[n].rounded();
      std::string wrong;
      for (int64_t i = 0; i < want.size(); ++i) {
        if (agrees(function, want.dtype(), results[n].at(i), want.at(i), tolerance)) continue;
        wrong += fmt::format(" {} gave {}, not {};", input_.at(i).real, results[n].at(i).real, want.at(i).real);
      }
      CHECK_MESSAGE(wrong.empty(), fmt::format("{} of {} x:{}", texts_[n], name_of(x.dtype()), wrong));
    }
  }

  Value x;

 private:
  Program program_;
  Tensor input_;
  std::vector<std::string> texts_;
};

TEST_CASE("a function of a special constant, or of one value twice, keeps its meaning") {
  for (const DType dtype : all_dtypes()) {
    for (const Function function : functions_on(compute_type(dtype))) {
      Sweep sweep(dtype);
      std::vector<std::pair<Value, std::string>> operands = {{sweep.x, "x"}};
      for (const Scalar value : special_values(dtype))
        operands.emplace_back(fill(sweep.x.graph(), dtype, sweep.x.shape(), value), fmt::format("{}", value.real));
      for (const auto& [a, left] : operands) {
        if (arity(function) == 1) {
          sweep.expect(apply(function, {a}), fmt::format("{}({})", name_of(function), left));
          continue;
        }
        for (const auto& [b, right] : operands)
          sweep.expect(apply(function, {a, b}), fmt::format("{}({}, {})", name_of(function), left, right));
      }
      sweep.check(function, dtype == DType::F64 ? 1e-14 : 1e-6);
    }
  }
}

TEST_CASE("every pair of casts keeps its meaning") {
  for (const DType from : all_dtypes()) {
    Sweep sweep(from);
    for (const DType via : all_dtypes()) {
      for (const DType to : all_dtypes())
        sweep.expect(cast(cast(sweep.x, via), to), fmt::format("{}({}(x))", name_of(to), name_of(via)));
    }
    sweep.check(Function::Add, 0);
  }
}

}  // namespace
}  // namespace gradc
