// Convolutions that skip zeros or use Winograd's transform, against their definition in f64.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "rig.h"

namespace gradc::test {
namespace {

struct Convolving {
  int64_t groups = 1, images = 1, channels = 50, filters = 70, height = 9, width = 11, window_height = 3,
          window_width = 3, stride = 1, dilation = 1;
  bool flips = false;  // The windows run backwards.
  bool flips_filters = false;
  bool has_params = true;
  bool stores_filters_last = false;
  bool has_channels_last = false;
  DType dtype = DType::F32;

  int64_t pitch() const { return (width - 1) * stride + (window_width - 1) * dilation + 2; }
  int64_t plane() const { return ((height - 1) * stride + (window_height - 1) * dilation + 1) * pitch(); }
  int64_t taps() const { return window_height * window_width; }
  int64_t inputs() const { return images * groups * channels * plane(); }
  int64_t weights() const { return groups * filters * channels * taps(); }

  // Over [group, filter, image, y, x, channel, window y, window x].
  Shape space() const { return {groups, filters, images, height, width, channels, window_height, window_width}; }
  Affine input() const {
    const int64_t step = flips ? -dilation : dilation;
    Affine pixels{
        flips ? ((window_height - 1) * pitch() + window_width - 1) * dilation : 0,
        {channels * plane(), 0, groups * channels * plane(), stride * pitch(), stride, plane(), step * pitch(), step}};
    if (!has_channels_last) return pixels;
    pixels.offset *= channels;
    for (const size_t axis : {3, 4, 6, 7}) pixels.strides[axis] *= channels;
    pixels.strides[5] = 1;
    return pixels;
  }
  Affine weight() const {
    const int64_t step = flips_filters ? -1 : 1;
    return {flips_filters ? taps() - 1 : 0,
            {filters * channels * taps(), channels * taps(), 0, 0, 0, taps(), step * window_width, step}};
  }
  Affine result() const {
    const int64_t pixels = height * width, all = groups * filters;
    if (stores_filters_last) return {0, {filters, 1, pixels * all, width * all, all, 0, 0, 0}};
    return {0, {filters * pixels, pixels, all * pixels, width, 1, 0, 0, 0}};
  }

  Values by_definition(const Values& x, const Values& w) const {
    const Affine in = input(), by = weight(), out = result();
    const auto step_in = [](const Affine& affine, int64_t c, int64_t i, int64_t j) {
      return c * affine.strides[5] + i * affine.strides[6] + j * affine.strides[7];
    };
    Values sums(groups * filters * images * height * width);
    for_each_position({groups, filters, images, height, width, 1, 1, 1}, [&](const Shape& at) {
      const double* window = &x[value_at(in, at)];
      const double* filter = &w[value_at(by, at)];
      double sum = 0;
      for (int64_t c = 0; c < channels; ++c) {
        for (int64_t i = 0; i < window_height; ++i) {
          for (int64_t j = 0; j < window_width; ++j) sum += window[step_in(in, c, i, j)] * filter[step_in(by, c, i, j)];
        }
      }
      sums[value_at(out, at)] = sum;
    });
    return sums;
  }
};

class RecordedConvolution {
 public:
  RecordedConvolution(const Convolving& shape, const std::string& instruction_set, int threads)
      : rig_(instruction_set, threads),
        x_(rig_.add(shape.dtype, Values(shape.inputs()))),
        w_(rig_.add(shape.dtype, Values(shape.weights()), shape.has_params)),
        y_(rig_.add_output(DType::F32, shape.result().highest(shape.space()) + 1)) {
    BodyBuilder builder;
    builder.store({y_, DType::F32, shape.result()}, builder.add({inst::Accumulator{}}));
    ContractionKernel kernel{
        shape.space(), 1, 1, 3, 3, {w_, shape.dtype, shape.weight()}, {x_, shape.dtype, shape.input()}, builder.body};
    if (shape.groups == 1) {
      for (Shape* values : {&kernel.space, &kernel.a.element.strides, &kernel.b.element.strides,
                            &kernel.epilogue.stores[0].access.element.strides})
        values->erase(values->begin());
      kernel.batch_axes = 0;
    }
    recording_ = &rig_.record({{kernel}});
  }

  bool skips_zeros() const { return recording_->source_of(0).find("skips zeros") != std::string::npos; }

  bool uses_winograd() const { return recording_->source_of(0).find("Winograd") != std::string::npos; }

  Values operator()(const Values& x, const Values& w) {
    rig_.write(x_, x);
    rig_.write(w_, w);
    recording_->launch({});
    return rig_.read(y_);
  }

 private:
  Rig rig_;
  BufferId x_, w_, y_;
  Recording* recording_;
};

Values with_zeros(Values values, int64_t percent, Random& random) {
  for (double& value : values) value = random.below(100) < percent ? 0 : value;
  return values;
}

TEST_CASE("convolutions of small integers are exact at odd sizes and with any share of zeros") {
  int skipping = 0;
  for (uint32_t seed = 0; seed < 90; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    Convolving shape;
    do {
      shape = {.groups = random.pick({1, 1, 2}),
               .images = random.pick({1, 2, 5}),
               .channels = random.pick({48, 53, 64, 65, 131}),
               .filters = random.pick({32, 33, 47, 50, 64, 67, 73, 85, 90, 300}),
               .height = random.pick({1, 4, 7, 23}),
               .width = random.pick({5, 7, 29}),
               .window_height = random.pick({1, 2, 3, 3, 5}),
               .window_width = random.pick({3, 3, 5}),
               .stride = random.pick({1, 1, 2}),
               .dilation = random.pick({1, 1, 1, 2}),
               .flips = random.one_in(3),
               .flips_filters = random.one_in(3),
               .has_params = random.one_in(2),
               .stores_filters_last = random.one_in(4),
               .dtype = random.pick({DType::F32, DType::F32, DType::F16, DType::BF16})};
    } while (element_count(shape.space()) > 10'000'000);
    RecordedConvolution convolve(shape, kInstructionSets[seed % 3], 1 + static_cast<int>(seed % 4));
    skipping += convolve.skips_zeros() ? 1 : 0;
    const Values x = with_zeros(random.integers(shape.inputs(), -7, 8), random.pick({0, 40, 70, 97}), random);
    const Values w = random.integers(shape.weights(), -3, 4);
    REQUIRE(largest_difference(convolve(x, w), shape.by_definition(x, w)) == 0);
  }
  CHECK(skipping >= 45);
}

TEST_CASE("an image's convolution has the same bits at any thread count, and whatever zeros its neighbours have") {
  const Convolving shape{.images = 5, .channels = 70, .height = 5};
  Random random(1);
  const Values w = random.reals(shape.weights());
  const Values first = with_zeros(random.reals(shape.inputs() / shape.images), 60, random);
  for (const std::string& instruction_set : kInstructionSets) {
    Values wanted;
    for (const auto& [threads, percent] : {std::pair(1, 0), {1, 90}, {2, 0}, {7, 20}}) {
      RecordedConvolution convolve(shape, instruction_set, threads);
      REQUIRE(convolve.skips_zeros());
      Values x = with_zeros(random.reals(shape.inputs()), percent, random);
      std::ranges::copy(first, x.begin());
      Values result = convolve(x, w);
      result.resize(result.size() / shape.images);
      if (wanted.empty()) wanted = result;
      CHECK(std::memcmp(result.data(), wanted.data(), wanted.size() * sizeof(double)) == 0);
    }
  }
}

TEST_CASE("in a convolution, zero times an infinite weight is NaN, and a NaN reaches only the windows that hold it") {
  for (uint32_t seed = 0; seed < 6; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const Convolving shape{.has_params = seed % 2 == 0};
    RecordedConvolution convolve(shape, kInstructionSets[seed % 3], 2);
    REQUIRE(convolve.skips_zeros());
    Values x = with_zeros(random.integers(shape.inputs(), -7, 8), 80, random);
    x[3 * shape.plane() + 2 * shape.pitch() + 4] = NAN;
    x[49 * shape.plane() + 7 * shape.pitch() + 9] = INFINITY;
    Values w = random.integers(shape.weights(), -3, 4);
    // Each replay must look at the weights afresh.
    for (const double last : Values{1, -INFINITY, 2, NAN}) {
      w.back() = last;
      CHECK(largest_difference(convolve(x, w), shape.by_definition(x, w)) == 0);
    }
  }
}

TEST_CASE("Winograd's transform is exact on small integers, at odd sizes") {
  for (uint32_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    Convolving shape;
    do {
      shape = {.images = random.pick({1, 2, 3}),
               .channels = random.pick({24, 33, 64, 131, 260}),
               .filters = random.pick({16, 21, 64, 67, 300}),
               .height = random.pick({10, 11, 14}),
               .width = random.pick({14, 15, 90}),
               .flips = random.one_in(3),
               .flips_filters = random.one_in(3),
               .has_params = random.one_in(2),
               .stores_filters_last = !random.one_in(3),
               .has_channels_last = true};
    } while (element_count(shape.space()) > 15'000'000);
    RecordedConvolution convolve(shape, kInstructionSets[seed % 4], 1 + static_cast<int>(seed % 3));
    REQUIRE(convolve.uses_winograd());
    const Values x = random.integers(shape.inputs(), -7, 8);
    const Values w = random.integers(shape.weights(), -3, 4);
    REQUIRE(largest_difference(convolve(x, w), shape.by_definition(x, w)) == 0);
  }
}

TEST_CASE("Winograd's transform rounds about as the direct convolution does, and alike at any thread count") {
  const auto error_of = [](bool has_channels_last, int threads) {
    const Convolving shape{.channels = 140, .height = 14, .width = 14, .has_channels_last = has_channels_last};
    RecordedConvolution convolve(shape, "", threads);
    REQUIRE(convolve.uses_winograd() == has_channels_last);
    Random random(1);
    Values x = random.reals(shape.inputs());
    for (double& value : x) value = std::max(value, 0.0);
    const Values w = random.reals(shape.weights());
    return largest_difference(convolve(x, w), shape.by_definition(x, w));
  };
  CHECK(error_of(true, 1) <= 1.5 * error_of(false, 1));
  CHECK(error_of(true, 1) == error_of(true, 5));
}

TEST_CASE("Winograd's transform keeps infinities, and a masked tap hides its pixel") {
  for (const bool has_params : {false, true}) {
    const Convolving shape{.height = 12, .width = 12, .has_params = has_params, .has_channels_last = true};
    RecordedConvolution convolve(shape, "", 2);
    REQUIRE(convolve.uses_winograd());
    Random random(2);
    Values x = random.integers(shape.inputs(), -7, 8);
    Values w = random.integers(shape.weights(), -3, 4);
    double& pixel = x[(5 * shape.pitch() + 6) * shape.channels];
    for (const double value : Values{INFINITY, 1, NAN}) {
      pixel = value;
      CHECK(largest_difference(convolve(x, w), shape.by_definition(x, w)) == 0);
    }
    pixel = 0;
    // The window below meets this pixel with its last tap.
    x[(12 * shape.pitch() + 12) * shape.channels] = 0x1p100;
    for (size_t tap = 0; tap < w.size(); ++tap) w[tap] = tap % 9 == 8 ? 0 : w[tap];
    const int64_t window = 10 * shape.width + 10;
    CHECK(convolve(x, w)[window] == shape.by_definition(x, w)[window]);
  }
}

}  // namespace
}  // namespace gradc::test
