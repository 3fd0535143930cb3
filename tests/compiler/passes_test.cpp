// Simplifying, fusion and planning, on a described target and no device.
#include <doctest/doctest.h>

#include <algorithm>
#include <set>

#include "autodiff/gradients.h"
#include "compiler/compile.h"
#include "ops/composites.h"
#include "runtime/device_pool.h"

namespace gradc {
namespace {

struct Builder {
  Program program;
  Target target;

  Value input(const Shape& shape, DType dtype = DType::F32) {
    program.slots.push_back({"x", dtype, shape});
    return {program.graph, program.graph.add(prim::Input{program.slots.size() - 1}, {}, dtype, shape)};
  }

  void commit(Value slot, Value next) { program.commits.push_back({slot.node().as<prim::Input>()->slot, next.id()}); }

  Plan plan(const std::vector<Value>& outputs, compiler::CompileOptions options = {}) {
    program.outputs.clear();
    for (const Value output : outputs) program.outputs.push_back(output.id());
    DevicePool devices;
    return compiler::compile(program, target, options, devices.evaluator());
  }

  std::string kinds(const std::vector<Value>& outputs, compiler::CompileOptions options = {}) {
    std::string text;
    for (const Kernel& kernel : plan(outputs, options).kernels)
      text += (text.empty() ? "" : " ") + std::string(kind_of(kernel));
    return text;
  }
};

int64_t count_of(const Plan& plan, const std::string& primitive) {
  int64_t count = 0;
  for (NodeId id = 0; id < plan.program.graph.size(); ++id)
    count += name_of(plan.program.graph[id].primitive) == primitive;
  return count;
}

}  // namespace

TEST_CASE_FIXTURE(Builder, "equal nodes are shared, and dead ones dropped") {
  const Value x = input({5});
  exp(x);
  const Plan result = plan({tanh(x) + tanh(x * 1)});
  CHECK(count_of(result, "tanh") == 1);
  CHECK(count_of(result, "exp") == 0);
  CHECK(count_of(result, "mul") == 0);
}

TEST_CASE_FIXTURE(Builder, "identities that change a bit are not applied") {
  const Value x = input({5});
  const Plan result = plan({x * 0, x + 0, x - x});  // NaN, -0 and infinity each tell these from the obvious.
  CHECK(result.kernels.size() == 3);
}

TEST_CASE_FIXTURE(Builder, "constants fold, but no broadcast is written out") {
  const Value c = constant(program.graph, Tensor::of_reals(DType::F32, {3}, {3, 8, 15}));
  const Plan folded = plan({input({4, 3}) * sqrt(c + 1)});
  CHECK(count_of(folded, "sqrt") == 0);
  const auto buffer = std::ranges::find(folded.buffers, Buffer::Kind::Constant, &Buffer::kind);
  REQUIRE(buffer != folded.buffers.end());
  CHECK(folded.program.graph[buffer->node].as<prim::Constant>()->value.reals() == std::vector<double>{2, 3, 4});
  CHECK(count_of(plan({sqrt(broadcast(c, {1000, 3}))}), "sqrt") == 1);
}

TEST_CASE_FIXTURE(Builder, "a chain is one map, through views and shared values") {
  const Value x = input({6, 4});
  const Value y = input({4, 6});
  const Value a = sigmoid(x + swap_last_axes(y));
  const Value b = reshape(a * a + a, {2, 12}) + input({12});
  CHECK(kinds({b}) == "map");
  CHECK(kinds({b, a}) == "map");
  CHECK(kinds({b}, {.fuse = false}) == "map map map map map");
  CHECK(kinds({pad(exp(x), {{1, 2}, {0, 1}}) * 2}) == "map");
}

TEST_CASE_FIXTURE(Builder, "a reshape that no index can follow is stored first") {
  CHECK(kinds({swap_last_axes(reshape(exp(swap_last_axes(input({3, 5}))), {3, 5}))}) == "map map");
}

TEST_CASE_FIXTURE(Builder, "reductions over the same axes are one row kernel") {
  const Value x = input({32, 7, 50});
  CHECK(kinds({softmax(x, 2)}) == "row");
  CHECK(kinds({log_softmax(x, 1)}) == "row");
  CHECK(kinds({gelu(normalise(x + input({32, 7, 50}), {2}, 1e-5, true) * input({50}), true)}) == "row");
  CHECK(kinds(autodiff::gradients(normalise(x, {2}, 1e-5, true), input({32, 7, 50}), {x}, false)) == "row");
  CHECK(kinds({sum(x, {0}), sum(x, {2})}) == "row row");
}

TEST_CASE_FIXTURE(Builder, "a product takes its epilogue, and reads transposes and windows in place") {
  const Value h = linear(input({8, 5, 16}), input({12, 16}), input({12}));
  CHECK(kinds({relu(h)}) == "contraction");
  CHECK(kinds({h, permute(reshape(silu(h), {8, 5, 3, 4}), {0, 2, 1, 3})}) == "contraction");
  CHECK(kinds({matmul(swap_last_axes(input({9, 4})), input({9, 6}))}) == "contraction");
  CHECK(kinds({sum(matmul(input({3, 9, 1}), input({3, 1, 6})), {0})}) == "row");  // It has nothing of its own to sum.

  const Value y =
      relu(convolve(input({2, 3, 9, 9}), input({4, 3, 3, 3}), input({4}), {{{{3, 2}, {3, 2}}, {{1, 1}, {1, 1}}}}));
  CHECK(kinds({y}) == "map contraction");
  target.guards_in_contractions = true;
  CHECK(kinds({y}) == "contraction");
}

TEST_CASE_FIXTURE(Builder, "no row is longer than the target allows") {
  target.longest_row = 1000;
  for (const Shape& shape : {Shape{1000003}, Shape{7, 2003, 3}, Shape{1009, 1013}, Shape{2, 999, 999}}) {
    const Value x = input(shape);
    for (const Kernel& kernel : plan({sum(x, all_axes(x))}).kernels) {
      const auto& row = std::get<RowKernel>(kernel.work);
      CHECK(element_count(std::span(row.space).subspan(row.outer_axes)) <= target.longest_row);
    }
  }
}

TEST_CASE_FIXTURE(Builder, "the gradients of many slices are joined, not added") {
  const Value x = input({40, 3});
  Value total = sum(slice(x, 0, 0, 1), {0, 1});
  for (int64_t row = 1; row < 40; ++row) total = total + sum(square(slice(x, 0, row, 1)), {0, 1});
  CHECK(count_of(plan(autodiff::gradients(total, number_like(x, 1), {x}, false)), "concat") == 1);
}

TEST_CASE_FIXTURE(Builder, "thin margins from one tensor are gathered in one pass") {
  const auto wrapped = [](Value x, size_t axis) { return concat({slice(x, axis, x.dim(-1) - 2, 2), x}, axis); };
  const Value x = input({32, 20, 20});
  const Plan both = plan({wrapped(wrapped(x, 1), 2)});
  CHECK(count_of(both, "gather") == 1);
  CHECK(count_of(both, "concat") + count_of(both, "constant") == 0);
  CHECK(count_of(plan({concat({slice(input({32, 20, 20}), 2, 0, 2), x}, 2)}), "gather") == 0);
  CHECK(count_of(plan({wrapped(input({32, 1000}), 1)}), "gather") == 0);
}

TEST_CASE_FIXTURE(Builder, "an update is written in place, last, unless another reads the old value") {
  const Value w = input({8, 8});
  const Value y = matmul(input({4, 8}), w);
  const Value slope = autodiff::gradients(y, number_like(y, 1), {w}, false)[0];
  commit(w, materialize(w) - 0.1 * materialize(slope));
  const Plan result = plan({y});
  CHECK(std::ranges::count(result.kernels, true, &Kernel::is_commit) == 1);
  CHECK(std::get<MapKernel>(result.kernels.back().work).body.code.size() > 1);

  program.commits.clear();
  commit(w, swap_last_axes(w) * 2);
  CHECK(kinds({}) == "map commit");
}

TEST_CASE_FIXTURE(Builder, "independent kernels share a wave, and their values do not share memory") {
  target.overlaps_kernels = true;
  const Value x = input({16, 16});
  const Plan result = plan({matmul(matmul(x, input({16, 16})), matmul(x, input({16, 16})))});
  REQUIRE(result.kernels.size() == 3);
  CHECK(result.kernels[1].wave == 0);
  CHECK(result.kernels[2].wave == 1);
  CHECK(result.arena_bytes() == 3 * 1024);
}

TEST_CASE_FIXTURE(Builder, "memory is handed on, within blocks of the largest size") {
  const Value w = input({16, 16});
  Value x = w;
  for (int i = 0; i < 10; ++i) x = matmul(x, w);
  CHECK(plan({x}).arena_bytes() == 2 * 1024);
  target.largest_block = 3000;
  const Plan apart = plan({x}, {.reuse = false});
  CHECK(apart.arena_bytes() == apart.unplanned_bytes);
  CHECK(apart.blocks == std::vector<int64_t>(5, 2048));
}

TEST_CASE_FIXTURE(Builder, "values that follow each other share a centre, unless the arena would grow") {
  const auto chain = [&](std::initializer_list<int64_t> widths) {
    Value x = input({16, 16});
    for (const int64_t width : widths) x = matmul(x, input({x.shape()[1], width}));
    return x;
  };
  const auto centres = [](const Plan& placed) {
    std::set<int64_t> found;
    for (const Buffer& buffer : placed.buffers) {
      if (buffer.kind == Buffer::Kind::Arena) found.insert(buffer.offset + buffer.bytes / 2);
    }
    return found.size();
  };
  const Value narrowing = chain({64, 48, 32, 16, 8});
  const Value two_bulges = chain({64, 16, 16, 64});
  CHECK(centres(plan({narrowing})) > 2);
  const int64_t best_fit = plan({two_bulges}).arena_bytes();
  target.threads_cache_their_parts = true;
  CHECK(centres(plan({narrowing})) == 2);
  CHECK(plan({narrowing}).arena_bytes() == (64 + 48) * 64);
  CHECK(plan({two_bulges}).arena_bytes() <= best_fit);
  const Value fan = matmul(chain({64}), input({64, 16}));
  const std::vector<Value> parts = {matmul(fan, input({16, 24})), matmul(fan, input({16, 32}))};
  CHECK(plan(parts).arena_bytes() == (64 + 16) * 64);  // Both fit where the widest was, but only side by side.
}

TEST_CASE_FIXTURE(Builder, "a deep chain compiles without recursion, into kernels of bounded size") {
  const Value x = input({4});
  Value y = x;
  for (int i = 0; i < 20000; ++i) y = sin(y);
  for (const Kernel& kernel : plan(autodiff::gradients(y, number_like(y, 1), {x}, false)).kernels) {
    REQUIRE(std::get<MapKernel>(kernel.work).body.code.size() <= 200);
  }
}

TEST_CASE_FIXTURE(Builder, "attention reads keys in place through a reshape, if its heads lie evenly") {
  target.has_attention = [](const AttentionShape&) { return true; };
  const Value x = input({2, 4, 7, 16});
  const Value even = swap_last_axes(reshape(permute(input({7, 8, 16}), {1, 2, 0}), {2, 4, 16, 7}));
  CHECK(kinds({attention(x, even, x, {}, {})}) == "attention");
  CHECK(kinds({attention(x, permute(input({2, 7, 4, 16}), {0, 2, 1, 3}), x, {}, {})}) == "map attention");
}

TEST_CASE_FIXTURE(Builder, "attention reads a mask that repeats where it lies") {
  target.has_attention = [](const AttentionShape&) { return true; };
  const Value x = input({2, 3, 4, 8, 5});
  for (const Shape& shape : {Shape{8}, {8, 8}, {2, 1, 1, 1, 8}, {3, 4, 8, 8}, {2, 3, 1, 8, 1}, {2, 3, 4, 8, 8}}) {
    const Value mask = input(shape);
    const Plan result = plan({attention(x, x, x, mask, {})});
    REQUIRE(kind_of(result.kernels.front()) == "attention");
    CHECK(result.buffers[std::get<AttentionKernel>(result.kernels.front().work).mask->buffer].bytes == 4 * mask.size());
  }
}

}  // namespace gradc
