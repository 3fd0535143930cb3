// Weights in blocks, against their scalar decoders and plain loops in f64.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "rig.h"

namespace gradc::test {
namespace {

// Random bits, but for the scales, which are redrawn until no element is huge.
std::vector<uint8_t> random_blocks(const BlockTraits& traits, int64_t elements, Random& random) {
  constexpr int64_t kDistinct = 61;
  std::vector<uint8_t> distinct(kDistinct * traits.bytes);
  std::vector<float> values(traits.elements);
  for (int64_t start = 0; start < std::ssize(distinct); start += traits.bytes) {
    for (float peak = 0; !(peak > 0.05F && peak < 50);) {
      std::generate_n(&distinct[start], traits.bytes, [&] { return static_cast<uint8_t>(random.below(256)); });
      traits.decode(&distinct[start], values.data());
      peak = 0;
      for (const float value : values) peak = std::isnan(value) ? INFINITY : std::max(peak, std::abs(value));
    }
  }
  std::vector<uint8_t> bytes(elements / traits.elements * traits.bytes);
  for (int64_t start = 0; start < std::ssize(bytes); start += traits.bytes)
    std::copy_n(&distinct[random.below(kDistinct) * traits.bytes], traits.bytes, &bytes[start]);
  return bytes;
}

void for_each_format_and_instruction_set(const std::function<void(const BlockTraits&, const std::string&)>& check) {
  for (const BlockTraits& traits : all_block_formats()) {
    for (const std::string& instruction_set : kInstructionSets) {
      CAPTURE(traits.name);
      CAPTURE(instruction_set);
      check(traits, instruction_set);
    }
  }
}

TEST_CASE("a body reads each element of blocks exactly, through any view") {
  for_each_format_and_instruction_set([](const BlockTraits& traits, const std::string& instruction_set) {
    Random random(1);
    Rig rig(instruction_set);
    const BufferId blocks = rig.add_blocks(traits.format, random_blocks(traits, 5 * 512, random));
    const Values elements = rig.read(blocks);
    const auto check = [&](const Shape& space, const Access& access, const Shape& index_strides = {}) {
      const Values indices = random.integers(element_count(space), 0, 5);
      const BufferId output = rig.add_output(DType::F32, element_count(space));
      BodyBuilder builder;
      const ValueId value =
          index_strides.empty()
              ? builder.load(access)
              : builder.add({inst::Gather{as_loaded(access), 512},
                             DType::F32,
                             {builder.load(rig.access(rig.add(DType::I32, indices), index_strides))}});
      builder.store(rig.access(output, contiguous_strides(space)), value);
      rig.run({MapKernel{space, builder.body}});
      Values expected;
      for_each_position(space, [&](const Shape& at) {
        const double row = index_strides.empty() ? 0 : indices[value_at({0, index_strides}, at)];
        const bool is_inside = access.guards.empty() || value_at(access.guards[0].index, at) >= 0;
        expected.push_back(is_inside ? elements[value_at(access.element, at) + 512 * static_cast<int64_t>(row)] : 0);
      });
      CHECK(largest_difference(rig.read(output), expected) == 0);
    };
    check({5, 512}, rig.access(blocks, {512, 1}));
    check({2, 300}, rig.access(blocks, {512, 1}, 3 * 512 + 212));
    check({70, 5}, rig.access(blocks, {1, 512}, 442));
    check({2, 40}, rig.access(blocks, {-512, -3}, 5 * 512 - 1));
    Access padded = rig.access(blocks, {512, 1}, -7);
    padded.guards = {{{-7, {0, 1}}, 512}};
    check({2, 100}, padded);
    check({3, 512}, rig.access(blocks, {0, 1}), {1, 0});
    check({2, 9}, rig.access(blocks, {0, 31}, 263), {9, 1});
  });
}

// Over [m, n, k].
struct BlockProductCase {
  Shape space;
  Access a;
  Access b;
  bool is_transposed = false;
  bool may_quantise = false;

  Values run(Rig& rig) const {
    const BufferId output = rig.add_output(DType::F32, space[0] * space[1]);
    BodyBuilder builder;
    builder.store(rig.access(output, is_transposed ? Shape{1, space[0], 0} : Shape{space[1], 1, 0}),
                  builder.add({inst::Accumulator{}, DType::F32}));
    rig.run({ContractionKernel{space, 0, 1, 1, 1, a, b, builder.body, may_quantise}});
    return rig.read(output);
  }

  // The largest error, as a share of the sum of the terms' sizes.
  double error_of(const Values& sums, const Values& x, const Values& y) const {
    double largest = 0;
    for_each_position({space[0], space[1], 1}, [&](const Shape& at) {
      const double* left = &x[value_at(a.element, at)];
      const double* right = &y[value_at(b.element, at)];
      const int64_t left_step = a.element.strides[2], right_step = b.element.strides[2];
      double sum = 0, size = 0;
      for (int64_t k = 0, depth = space[2]; k < depth; ++k) {
        const double term = left[k * left_step] * right[k * right_step];
        sum += term;
        size += term < 0 ? -term : term;
      }
      const double error = std::abs(sums[is_transposed ? at[1] * space[0] + at[0] : at[0] * space[1] + at[1]] - sum);
      largest = std::isnan(error) ? INFINITY : std::max(largest, error / size);
    });
    return largest;
  }
};

TEST_CASE("either operand of a product may be in blocks, along the depth or across it") {
  for_each_format_and_instruction_set([](const BlockTraits& traits, const std::string& instruction_set) {
    Random random(2);
    Rig rig(instruction_set);
    const BufferId blocks = rig.add_blocks(traits.format, random_blocks(traits, 19 * 512, random));
    const BufferId floats = rig.add(DType::F32, random.reals(7 * 512));
    const Values w = rig.read(blocks), x = rig.read(floats);
    const auto check = [&](const BlockProductCase& product) {
      CAPTURE(format_shape(product.space));
      CHECK(product.error_of(product.run(rig), product.a.format ? w : x, product.b.format ? w : x) < 1e-6);
    };
    check({{7, 19, 512}, rig.access(floats, {512, 0, 1}), rig.access(blocks, {0, 512, 1})});
    check({{7, 19, 401}, rig.access(floats, {512, 0, 1}), rig.access(blocks, {0, 512, 1}, 111)});
    check({{7, 512, 19}, rig.access(floats, {19, 0, 1}), rig.access(blocks, {0, 1, 512})});
    check({{1, 512, 19}, rig.access(floats, {19, 0, 1}), rig.access(blocks, {0, 1, 512})});
    check({{19, 7, 512}, rig.access(blocks, {512, 0, 1}), rig.access(floats, {0, 512, 1})});
    check({{300, 7, 19}, rig.access(blocks, {1, 0, 512}, 5), rig.access(floats, {0, 19, 1}), true});
    check({{8, 19, 200}, rig.access(blocks, {512, 0, 2}), rig.access(blocks, {0, 512, -1}, 511)});
  });
}

// As the option defines it.
Values rounded_to_bytes(Values x) {
  for (auto group = x.begin(); group != x.end(); group += 32) {
    const auto size = [](double value) { return std::abs(value); };
    const double step = size(*std::ranges::max_element(group, group + 32, {}, size)) / 127;
    std::transform(group, group + 32, group, [&](double value) { return std::nearbyint(value / step) * step; });
  }
  return x;
}

// No element is near the middle of two steps.
Values rows_with_clear_rounding(int64_t count, Random& random) {
  Values x = random.integers(count, -126, 127);
  for (int64_t i = 0; i < count; ++i) {
    const double steps = i % 32 == i / 32 % 32 ? 127 : x[i] + (i % 2 == 0 ? 0.25 : -0.375);
    x[i] = steps * static_cast<double>(i / 32 % 5 * 2 - 3) / 256;
  }
  return x;
}

TEST_CASE("rows times whole blocks are exact, or rounded to bytes where that is allowed") {
  for_each_format_and_instruction_set([](const BlockTraits& traits, const std::string& instruction_set) {
    constexpr int64_t kDepth = 1280;
    Random random(3);
    Rig rig(instruction_set);
    const std::vector<uint8_t> bytes = random_blocks(traits, 37 * kDepth, random);
    const BufferId weight = rig.add_blocks(traits.format, bytes), input = rig.add_blocks(traits.format, bytes, false);
    const BufferId floats = rig.add(DType::F32, rows_with_clear_rounding(6 * kDepth, random));
    const Values w = rig.read(weight), x = rig.read(floats), rounded = rounded_to_bytes(x);
    for (const bool may_quantise : {false, true}) {
      const bool rounds = may_quantise && !traits.plain && rig.instruction_set().starts_with("AVX");
      const Access a = rig.access(floats, {kDepth, 0, 1});
      for (const BlockProductCase& product : std::vector<BlockProductCase>{
               {{1, 37, kDepth}, a, rig.access(weight, {0, kDepth, 1}), false, may_quantise},
               {{6, 37, kDepth}, a, rig.access(weight, {0, kDepth, 1}), false, may_quantise},
               {{1, 19, 256}, a, rig.access(input, {0, -2 * kDepth, 1}, 37 * kDepth - 256), false, may_quantise},
               {{5, 3, 1024}, a, rig.access(input, {0, kDepth, 1}, 34 * kDepth + 256), true, may_quantise}}) {
        CAPTURE(format_shape(product.space));
        CAPTURE(may_quantise);
        CHECK(product.error_of(product.run(rig), rounds ? rounded : x, w) < 1e-6);
      }
    }
  });
}

TEST_CASE("sums of bytes do not overflow at the extremes of both operands") {
  for_each_format_and_instruction_set([](const BlockTraits& traits, const std::string& instruction_set) {
    Rig rig(instruction_set);
    // Each column repeats one byte, but for 1 as an f16 or an f32 wherever a format has such a scale.
    std::vector<uint8_t> bytes;
    std::vector<float> values(traits.elements);
    for (const uint8_t code : {0x00, 0xff, 0x7f, 0x80}) {
      std::vector<uint8_t> block(traits.bytes, 0x3c);
      for (uint8_t& byte : block) {
        const uint8_t before = std::exchange(byte, code);
        traits.decode(block.data(), values.data());
        const auto is_tame = [](float value) { return std::abs(value) > 1e-3F && std::abs(value) < 1e5F; };
        if (traits.format == BlockFormat::MXFP4 && &byte == block.data())
          byte = 128;
        else if (!std::ranges::all_of(values, is_tame))
          byte = before;
      }
      for (int64_t i = 0; i < 256; i += traits.elements) bytes.insert(bytes.end(), block.begin(), block.end());
    }
    const BufferId weight = rig.add_blocks(traits.format, bytes);
    Values x(5 * 256, 127);
    std::fill_n(x.begin(), 2 * 256, -127);
    const BlockProductCase product{
        {5, 4, 256}, rig.access(rig.add(DType::F32, x), {256, 0, 1}), rig.access(weight, {0, 256, 1}), false, true};
    CHECK(product.error_of(product.run(rig), x, rig.read(weight)) < 256 * 0x1p-24);  // All terms may round alike.
  });
}

TEST_CASE("a row with an infinity or a NaN is multiplied exactly, and leaves the others as they were") {
  Random random(4);
  Rig rig;
  const BufferId weight =
      rig.add_blocks(BlockFormat::Q4_K, random_blocks(traits_of(BlockFormat::Q4_K), 20 * 256, random));
  Values x = random.reals(6 * 256);
  const BufferId rows = rig.add(DType::F16, x);
  BlockProductCase product{{6, 20, 256}, rig.access(rows, {256, 0, 1}), rig.access(weight, {0, 256, 1}), false, true};
  Values expected = product.run(rig);
  x[256 + 40] = -std::numeric_limits<double>::infinity();
  x[5 * 256 + 255] = NAN;
  rig.write(rows, x);
  const Values w = rig.read(weight);
  for (int64_t column = 0; column < 20; ++column) {
    expected[20 + column] = x[256 + 40] * w[column * 256 + 40];
    expected[5 * 20 + column] = NAN;
  }
  CHECK(largest_difference(product.run(rig), expected) == 0);
}

TEST_CASE("products of blocks have the same bits at any thread count") {
  for (const auto& [rows, may_quantise] : {std::pair{1, false}, {1, true}, {131, false}, {131, true}}) {
    std::vector<Values> results;
    for (const int threads : {1, 3}) {
      Random random(5);
      Rig rig("", threads);
      const BufferId weight =
          rig.add_blocks(BlockFormat::Q5_0, random_blocks(traits_of(BlockFormat::Q5_0), 300 * 864, random));
      const BufferId x = rig.add(DType::F32, random.reals(int64_t{rows} * 864));
      results.push_back(BlockProductCase{
          {rows, 300, 864}, rig.access(x, {864, 0, 1}), rig.access(weight, {0, 864, 1}), false, may_quantise}
                            .run(rig));
    }
    CHECK(results[0] == results[1]);
  }
}

}  // namespace
}  // namespace gradc::test
