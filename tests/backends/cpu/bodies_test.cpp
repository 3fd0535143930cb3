// Maps and row kernels. Random bodies hold only small integers, so that every order of summing gives the same answer.
#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>

#include "rig.h"

namespace gradc::test {
namespace {

using enum DType;

class RandomKernel {
 public:
  RandomKernel(Rig& rig, uint32_t seed, bool has_rows) : rig_(rig), random_(seed) {
    for (int64_t axes = random_.below(5); axes > 0; --axes) {
      const int64_t size = random_.pick({2, 2, 3, 5, 8, 14, 33, 64, 70, 129, 300, 9001});
      if (element_count(space_) * size <= 20000) space_.push_back(size);
    }
    outer_axes_ = has_rows ? random_.below(space_.size() + 1) : space_.size();
    for (int step = 0; step < 10; ++step)
      values_.push_back(step < 2 || random_.one_in(4) ? leaf() : computed(has_rows));
    store(values_.back(), space_.size());
    store(any(), space_.size());
    if (has_rows) store(reduced(), outer_axes_);
  }

  RowKernel kernel() const { return {space_, outer_axes_, builder_.body}; }

 private:
  DType any_dtype() { return random_.one_in(3) ? all_dtypes()[random_.below(all_dtypes().size())] : F32; }
  ValueId any() { return values_[values_.size() - 1 - random_.below(std::min<size_t>(values_.size(), 4))]; }

  // Some mix of transposed, broadcast, reversed and strided.
  Affine layout(size_t axes, bool is_store) {
    std::vector<size_t> order(axes);
    std::iota(order.rbegin(), order.rend(), 0);
    if (axes > 1 && random_.one_in(3)) std::swap(order[random_.below(axes)], order[random_.below(axes)]);
    Affine element = Affine::constant(space_.size(), 0);
    int64_t stride = 1;
    for (const size_t axis : order) {
      if (!is_store && random_.one_in(4)) continue;
      if (random_.one_in(8)) stride *= 2;
      element.strides[axis] = random_.one_in(10) ? -stride : stride;
      stride *= space_[axis];
    }
    element.offset = -element.lowest(space_);
    return element;
  }

  std::vector<Guard> guards() {
    std::vector<Guard> guards;
    while (!space_.empty() && random_.one_in(4)) {
      Affine index = Affine::constant(space_.size(), random_.below(5) - 2);
      for (int term = 0; term < 2; ++term) index.strides[random_.below(space_.size())] = random_.pick({1, 1, 2, -1, 0});
      guards.push_back({index, 1 + random_.below(std::max<int64_t>(index.highest(space_), 1))});
    }
    return guards;
  }

  Access input(int64_t copies) {
    const Affine element = layout(space_.size(), false);
    const DType dtype = any_dtype();
    const Values values = random_.integers(copies * (element.highest(space_) + 1), dtype == U32 ? 0 : -3, 4);
    return {rig_.add(dtype, values), dtype, element, guards()};
  }

  ValueId leaf() {
    switch (random_.below(8)) {
      case 0: return builder_.constant(compute_type(any_dtype()), 1);
      case 1: {
        const DType type = random_.pick({I32, I64});
        return builder_.add({inst::Index{layout(space_.size(), false)}, type});
      }
      case 2: return builder_.add({inst::Inside{guards()}, Bool});
      default: return builder_.load(input(1));
    }
  }

  ValueId small(ValueId value, DType type) {
    return builder_.apply(Function::Rem, builder_.convert(value, type), builder_.constant(type, 7));
  }

  ValueId reduced() {
    const DType type = random_.pick({F32, F32, F32, F64, I32, I64});
    const auto function = random_.pick({Function::Add, Function::Add, Function::Max, Function::Min, Function::Mul});
    const ValueId value = builder_.convert(any(), type);
    if (function == Function::Mul) return builder_.reduce(function, builder_.apply(Function::Sign, value));
    return builder_.reduce(
        function, builder_.apply(Function::Min, builder_.apply(Function::Abs, value), builder_.constant(type, 50)));
  }

  ValueId computed(bool has_rows) {
    using enum Function;
    const DType type = random_.pick({F32, F32, F32, F32, F64, I32, I64});
    const auto number = [&] { return builder_.convert(any(), type); };
    const ValueId a = number();
    switch (random_.below(has_rows ? 11 : 8)) {
      case 0: return builder_.apply(random_.pick({Neg, Abs, Sign}), a);
      case 1: return builder_.apply(random_.pick({Eq, Ne, Lt, Le}), a, number());
      case 2: {
        const ValueId condition = builder_.convert(any(), Bool);
        return builder_.apply(Where, condition, a, number());
      }
      case 3: {
        const ValueId factor = small(a, type);
        return builder_.apply(Mul, factor, random_.one_in(2) ? factor : small(any(), type));
      }
      case 4: {
        const ValueId index = builder_.add({inst::Check{3, 0}, I32, {builder_.convert(a, I32)}});
        const Access table = input(3);
        return builder_.add(
            {inst::Gather{table, table.element.highest(space_) + 1}, compute_type(table.dtype), {index}});
      }
      case 5: {
        const DType narrow = random_.pick({BF16, I8, U8, I16});
        return builder_.add({inst::Narrow{narrow}, compute_type(narrow), {builder_.convert(a, compute_type(narrow))}});
      }
      case 6:
      case 7: return builder_.apply(random_.pick({Add, Sub, Max, Min}), a, number());
      default: return reduced();
    }
  }

  void store(ValueId value, size_t axes) {
    const Affine element = layout(axes, true);
    const DType dtype = any_dtype();
    builder_.store({rig_.add_output(dtype, element.highest(space_) + 1), dtype, element},
                   builder_.convert(value, compute_type(dtype)));
  }

  Rig& rig_;
  Random random_;
  Shape space_;
  size_t outer_axes_ = 0;
  BodyBuilder builder_;
  std::vector<ValueId> values_;
};

TEST_CASE("random maps and row kernels equal an element-by-element evaluation") {
  for (uint32_t seed = 0; seed < 400; ++seed) {
    CAPTURE(seed);
    Rig rig(kInstructionSets[seed % 3], 1 + static_cast<int>(seed % 5));
    const bool has_rows = seed % 2 == 0;
    const RowKernel kernel = RandomKernel(rig, seed, has_rows).kernel();
    const std::vector<Values> expected = rig.evaluate(kernel);
    rig.run(has_rows ? Kernel{kernel} : Kernel{MapKernel{kernel.space, kernel.body}});
    for (const Store& store : kernel.body.stores) {
      REQUIRE(largest_difference(rig.read(store.access.buffer), expected[store.access.buffer]) == 0);
    }
  }
}

TEST_CASE("rows that share their picks are gathered straight into place, and nothing beside them is written") {
  constexpr int64_t kSourceWidth = 40;
  uint32_t seed = 0;
  for (const int64_t height : {4, 70}) {
    for (const int64_t width : {33, 64, 1301}) {
      for (const int64_t spread : {3, 39}) {
        CAPTURE(++seed);
        Rig rig(kInstructionSets[seed % 3], 3);
        BodyBuilder builder;
        const BufferId picks = rig.add(I32, Random(seed).integers(width, 0, spread));
        const BufferId source = rig.add(F32, Random(seed).integers(height * kSourceWidth, -999, 999));
        const ValueId position = builder.load(rig.access(picks, {0, 1}));
        const BufferId output = rig.add_output(F32, height * (width + 1));
        builder.store(rig.access(output, {width + 1, 1}),
                      builder.add({inst::Gather{rig.access(source, {kSourceWidth, 0}), 1}, F32, {position}}));
        const Values expected = rig.evaluate({{height, width}, 2, builder.body})[output];
        Recording& recording = rig.record({{MapKernel{{height, width}, builder.body}}});
        recording.launch({});
        CHECK(recording.source_of(0).find("pick") != std::string::npos);
        CHECK(largest_difference(rig.read(output), expected) == 0);
      }
    }
  }
}

TEST_CASE("maps of bools alone are right at any length and offset") {
  for (const int64_t width : {64, 65, 20003}) {
    for (const int64_t offset : {0, 3, 4}) {
      Rig rig;
      const int64_t pitch = round_up(width + offset, 4);
      BodyBuilder builder;
      const auto input = [&](uint32_t seed) {
        return builder.load(rig.access(rig.add(Bool, Random(seed).integers(3 * pitch, 0, 1)), {pitch, 1}, offset));
      };
      const ValueId negated = builder.apply(Function::Not, input(1));
      const BufferId output = rig.add_output(Bool, 3 * pitch);
      builder.store(rig.access(output, {pitch, 1}), builder.apply(Function::And, negated, input(2)));
      const Values expected = rig.evaluate({{3, width}, 2, builder.body})[output];
      rig.run({MapKernel{{3, width}, builder.body}});
      CHECK(rig.read(output) == expected);
    }
  }
}

TEST_CASE("long sums stay accurate, along rows and down columns, with the same bits at any thread count") {
  constexpr int64_t kLength = 30000;
  constexpr int64_t kRows = 40;
  Values values = Random(1).reals(kRows * kLength);
  for (double& value : values) value = static_cast<float>(0.1 + value / 1e6);
  for (const auto& strides : {Shape{kLength, 1}, Shape{1, kRows}}) {
    Values expected(kRows);
    for (int64_t i = 0; i < kRows * kLength; ++i) expected[i / strides[0] % kRows] += values[i];
    std::vector<Values> results;
    for (const int threads : {1, 3}) {
      Rig rig("", threads);
      BodyBuilder builder;
      const BufferId sums = rig.add_output(F32, kRows);
      builder.store(rig.access(sums, {1, 0}),
                    builder.reduce(Function::Add, builder.load(rig.access(rig.add(F32, values), strides))));
      rig.run({RowKernel{{kRows, kLength}, 1, builder.body}});
      results.push_back(rig.read(sums));
    }
    CHECK(largest_difference(results[0], expected) < 3000 * 1e-6);
    CHECK(results[0] == results[1]);
  }
}

// The sums share a factor, and the grid is large enough for each stage to prefetch.
TEST_CASE("sums of products equal the sums of the stored products, bit for bit") {
  using enum Function;
  for (const int64_t width : {5, 1021, 20000}) {
    const Shape space = {(1 << 20) / width + 1, width};
    const Values inputs = Random(4).reals(element_count(space) + 1);
    for (const std::string& instruction_set : kInstructionSets) {
      Rig rig(instruction_set);
      const BufferId input = rig.add(F32, inputs);
      const auto results = [&](bool stores_products) {
        BodyBuilder builder;
        const ValueId x = builder.load(rig.access(input, {width, 1}));
        const ValueId y = builder.load(rig.access(input, {width, 1}, 1));
        const ValueId shifted = builder.apply(Sub, x, builder.reduce(Max, x));
        const BufferId sums = rig.add_output(F32, 3 * space[0]);
        int64_t sum = 0;
        for (const auto& [a, b] : {std::pair{shifted, shifted}, {y, shifted}, {shifted, x}}) {
          const ValueId product = builder.apply(Mul, a, b);
          builder.store(rig.access(sums, {3, 0}, sum++), builder.reduce(Add, product));
          if (stores_products) builder.store(rig.access(rig.add(F32, Values(inputs.size())), {width, 1}), product);
        }
        rig.run({RowKernel{space, 1, builder.body}});
        return rig.read(sums);
      };
      CHECK(results(false) == results(true));
    }
  }
}

TEST_CASE("a commit reads old values, and does nothing after the lowest failed check is reported") {
  Rig rig;
  const BufferId a = rig.add(F32, Values(100, 1));
  const BufferId b = rig.add(F32, Values(100, 2));
  const BufferId indices = rig.add(I64, Values(100, 4));
  BodyBuilder swap;
  swap.store(rig.access(a, {1}), swap.load(rig.access(b, {1})));
  swap.store(rig.access(b, {1}), swap.load(rig.access(a, {1})));
  BodyBuilder checks;
  ValueId index = checks.load(rig.access(indices, {1}));
  for (const auto& [node, limit] : {std::pair{3, 9}, {8, 5}}) {
    const ValueId checked = checks.add({inst::Check{limit, node}, I64, {index}});
    checks.store(rig.access(rig.add_output(I64, 100), {1}), checked);
  }
  Recording& recording = rig.record({{MapKernel{{100}, checks.body}}, {MapKernel{{100}, swap.body}, {}, true}});

  CHECK(!recording.launch({}));
  rig.write(indices, {6});
  CHECK(recording.launch({}) == 8);
  rig.write(indices, {6, -1});
  CHECK(recording.launch({}) == 3);
  CHECK(rig.read(a) == Values(100, 2));
  CHECK(rig.read(b) == Values(100, 1));
}

TEST_CASE("scans and scatters add in order") {
  Random random(2);
  for (const int64_t inner : {1, 7, 300}) {
    Rig rig;
    const Shape space = {3, 50, inner};
    const Values values = random.integers(element_count(space), -9, 9);
    const Values indices = random.integers(element_count(space), 0, 11);
    const BufferId input = rig.add(F32, values);
    const BufferId sums = rig.add_output(F32, element_count(space));
    const BufferId table = rig.add_output(F32, 3 * 12 * inner);
    const Access index = rig.access(rig.add(I32, indices), {50 * inner, inner, inner == 7 ? 1 : 0});
    rig.record({{CumulativeKernel{3, 50, inner, F32, input, sums}},
                {ScatterKernel{3, 50, inner, 12, rig.access(input, contiguous_strides(space)), index, table}}})
        .launch({});

    Values expected_sums = values;
    Values expected_table(3 * 12 * inner);
    for_each_position(space, [&](const Shape& at) {
      const int64_t i = (at[0] * 50 + at[1]) * inner + at[2];
      if (at[1] > 0) expected_sums[i] += expected_sums[i - inner];
      expected_table[(at[0] * 12 + static_cast<int64_t>(indices[value_at(index.element, at)])) * inner + at[2]] +=
          values[i];
    });
    CHECK(rig.read(sums) == expected_sums);
    CHECK(rig.read(table) == expected_table);
  }
}

}  // namespace
}  // namespace gradc::test
