// Rows, sorts, scans and scatters in each of their layouts, against plain loops.
#include <cmath>
#include <numeric>

#include "backends/vulkan/rig.h"

namespace gradc::vulkan::test {
namespace {

// Stores the sum of each row, and each element less the row's maximum.
void check_rows(Rig& rig, int64_t rows, int64_t length, bool is_contiguous) {
  const Affine element{0, is_contiguous ? Shape{length, 1} : Shape{1, rows}};
  const auto reduce = [](Function function) { return Instruction{inst::Reduce{function}, DType::F32, {ValueId(0)}}; };
  const Instruction centred = apply(Function::Sub, DType::F32, 0, 2);
  const Body body{
      {load({BufferId(0), DType::F32, element}), reduce(Function::Add), reduce(Function::Max), centred},
      {{{BufferId(1), DType::F32, {0, {1, 0}}}, ValueId(1)}, {{BufferId(2), DType::F32, element}, ValueId(3)}}};
  std::vector<Tensor> tensors = {random_tensor(DType::I32, {rows * length}, -100, 100).converted(DType::F32),
                                 poisoned(DType::F32, {rows}), poisoned(DType::F32, {rows * length})};
  std::vector<double> values = tensors[0].reals();
  std::vector<double> sums(rows);
  std::vector<double> maxima(rows, -INFINITY);
  const auto row_of = [&](int64_t i) { return is_contiguous ? i / length : i % rows; };
  for (int64_t i = 0; i < rows * length; ++i) {
    sums[row_of(i)] += values[i];
    maxima[row_of(i)] = std::max(maxima[row_of(i)], values[i]);
  }
  for (int64_t i = 0; i < rows * length; ++i) values[i] -= maxima[row_of(i)];
  rig.run({{RowKernel{{rows, length}, 1, body}}}, tensors);
  INFO(rows, " rows of ", length, ", contiguous: ", is_contiguous);
  CHECK(worst_error(tensors[1], sums) == 0);
  CHECK(worst_error(tensors[2], values) == 0);
}

TEST_CASE("rows along and across memory, in registers and streamed") {
  const Change weakest = [](Capabilities& device) { device = restricted(device, {.limits = "minimum,no-subgroups"}); };
  for (const Change& change : {Change(), as_gpu(2), weakest}) {
    Rig rig(change);
    check_rows(rig, 301, 3, true);
    check_rows(rig, 67, 384, true);
    check_rows(rig, 3, 1001, true);
    check_rows(rig, 2, 65536, true);
    check_rows(rig, 77, 500, false);
  }
}

TEST_CASE("a window over channels that lie together is taken in quads") {
  constexpr int64_t kChannels = 64, kWidth = 200, kWindow = 3;
  const Access window{BufferId(0), DType::F32, {-kChannels, {1, kChannels, kChannels}}, {{{-1, {0, 1, 1}}, kWidth}}};
  const Body body{{load(window), {inst::Reduce{Function::Add}, DType::F32, {ValueId(0)}}},
                  {{{BufferId(1), DType::F32, {0, {1, kChannels, 0}}}, ValueId(1)}}};
  const Kernel kernel{RowKernel{{kChannels, kWidth, kWindow}, 2, body}};
  std::vector<Tensor> tensors = {random_tensor(DType::I32, {kWidth * kChannels}, -100, 100).converted(DType::F32),
                                 poisoned(DType::F32, {kWidth * kChannels})};
  const std::vector<double> values = tensors[0].reals();
  std::vector<double> want = values;
  for (int64_t i = kChannels; i < std::ssize(want); ++i) {
    want[i] += values[i - kChannels];
    want[i - kChannels] += values[i];
  }
  Rig rig(as_gpu(2));
  rig.run({kernel}, tensors);
  CHECK(worst_error(tensors[1], want) == 0);
  CHECK(lower_kernel(kernel, rig.capabilities()).dispatches.at(0).shader.skeleton == "map.comp");
}

TEST_CASE("rows that start off a quad's boundary are never read in quads") {
  constexpr int64_t kRows = 1 << 18;
  for (const int64_t start : {1, 2, 3}) {
    const Access strided{BufferId(0), DType::F32, {start, {1, kRows + 3}}};
    const Body body{{load(strided), {inst::Reduce{Function::Add}, DType::F32, {ValueId(0)}}},
                    {{{BufferId(1), DType::F32, {0, {1, 0}}}, ValueId(1)}}};
    const Capabilities device = with_matrix_units();
    const Lowering lowering = lower_kernel({RowKernel{{kRows, 4}, 1, body}}, device);
    CHECK(lowering.dispatches.at(0).shader.source.find("load4_f32") == std::string::npos);
  }
}

TEST_CASE("the first of a line's sorted keys, with ties in order") {
  Rig usual;
  Rig as_a_gpu(as_gpu(2));
  for (const auto& [length, count, dtype] : {std::tuple{40, 40, DType::F32},
                                             {100, 3, DType::I64},
                                             {300, 300, DType::I32},
                                             {2500, 70, DType::F32},
                                             {1100, 1100, DType::I64}}) {
    std::vector<Tensor> tensors = {random_tensor(DType::I32, {length}, -50, 50).converted(dtype),
                                   Tensor(DType::I64, {count})};
    const std::vector<double> keys = tensors[0].converted(DType::F64).reals();
    std::vector<int64_t> want(length);
    std::iota(want.begin(), want.end(), 0);
    std::ranges::stable_sort(want, std::greater(), [&](int64_t i) { return keys[i]; });
    want.resize(count);
    Rig& rig = length <= 100 ? as_a_gpu : usual;  // A software driver is slow to compile a long sort for a GPU.
    rig.run({{TopKernel{.length = length,
                        .count = count,
                        .largest = true,
                        .dtype = dtype,
                        .input = BufferId(0),
                        .output = BufferId(1)}}},
            tensors);
    CHECK(tensors[1].integers() == want);
  }
}

TEST_CASE("scans of short and long lines") {
  Rig rig;
  for (const Shape& shape : {Shape{5, 7, 3}, Shape{1, 70001, 1}, Shape{2, 1030, 3}}) {
    std::vector<Tensor> tensors = {random_tensor(DType::I64, shape, -1e12, 1e12), Tensor(DType::I64, shape)};
    std::vector<int64_t> want = tensors[0].integers();
    for (int64_t i = 0; i < std::ssize(want); ++i) {
      if (i / shape[2] % shape[1] != 0) want[i] += want[i - shape[2]];
    }
    rig.run({{CumulativeKernel{shape[0], shape[1], shape[2], DType::I64, BufferId(0), BufferId(1)}}}, tensors);
    CHECK(tensors[1].integers() == want);
  }
}

void check_scatter(Rig& rig, const Shape& shape, int64_t length, bool is_embedding, DType dtype = DType::F32,
                   Function function = Function::Add) {
  const int64_t count = shape[1];
  const int64_t inner = shape[2];
  const Affine index = is_embedding ? Affine{0, {count, 1, 0}} : Affine{0, contiguous_strides(shape)};
  std::vector<Tensor> tensors = {random_tensor(DType::I32, shape, -9, 9).converted(dtype),
                                 random_tensor(DType::I32, shape, 0, static_cast<double>(length)),
                                 poisoned(dtype, {shape[0], length, inner})};
  const std::vector<double> updates = tensors[0].converted(DType::F64).reals();
  const double identity = function == Function::Add ? 0 : function == Function::Max ? INT32_MIN : INT32_MAX;
  std::vector<double> want(tensors[2].size(), identity);
  for (int64_t i = 0; i < tensors[0].size(); ++i) {
    const int64_t destination = tensors[1].at(is_embedding ? i / inner : i).integer;
    double& total = want[(i / (count * inner) * length + destination) * inner + i % inner];
    const auto [least, most] = std::minmax({total, updates[i]});
    total = function == Function::Add ? total + updates[i] : function == Function::Max ? most : least;
  }
  rig.run({{ScatterKernel{shape[0],
                          count,
                          inner,
                          length,
                          contiguous(0, dtype, shape),
                          {BufferId(1), DType::I32, index},
                          BufferId(2),
                          function}}},
          tensors);
  INFO(format_shape(shape));
  CHECK(worst_error(tensors[2].converted(DType::F64), want) == 0);
}

TEST_CASE("scatters, sorted and not") {
  Rig rig;
  check_scatter(rig, {9, 3, 5}, 4, false);
  check_scatter(rig, {2, 100, 3}, 11, false);
  check_scatter(rig, {2, 700, 8}, 300, true);
  check_scatter(rig, {1, 150000, 1}, 2, true);  // Each destination has more updates than one thread could walk.
  check_scatter(rig, {2, 50, 3}, 7, false);
  check_scatter(rig, {1, 5000, 1}, 300000, true);  // Its keys need 64 bits.
  check_scatter(rig, {2, 100, 3}, 11, false, DType::I32);
  check_scatter(rig, {2, 700, 8}, 300, true, DType::I32);
  for (const Function extreme : {Function::Max, Function::Min})
    check_scatter(rig, {2, 100, 3}, 60, false, DType::I32, extreme);
}

TEST_CASE("buffers past what push constants hold go through a table") {
  Rig rig;
  constexpr int kInputs = 40;
  MapKernel kernel{{5}, {{load(contiguous(0, DType::I32, {5}))}, {}}};
  std::vector<Tensor> tensors;
  for (int i = 0; i <= kInputs; ++i) tensors.push_back(Tensor::filled(DType::I32, {5}, Scalar::of_integer(i)));
  for (int i = 1; i < kInputs; ++i) {
    kernel.body.code.push_back(load(contiguous(i, DType::I32, {5})));
    kernel.body.code.push_back(apply(Function::Add, DType::I32, 2 * i - 2, 2 * i - 1));
  }
  kernel.body.stores.push_back({contiguous(kInputs, DType::I32, {5}), ValueId(2 * kInputs - 2)});
  rig.run({{kernel}}, tensors);
  CHECK(tensors.back().integers() == std::vector<int64_t>(5, kInputs * (kInputs - 1) / 2));
}

TEST_CASE("an index past 32 bits") {
  Rig rig;
  constexpr int64_t kStride = int64_t{3} << 30;
  const Instruction index{inst::Index{{-7, {kStride, 1}}}, DType::I64};
  std::vector<Tensor> tensors = {Tensor(DType::I64, {2, 2})};
  rig.run({{MapKernel{{2, 2}, {{index}, {{contiguous(0, DType::I64, {2, 2}), ValueId(0)}}}}}}, tensors);
  CHECK(tensors[0].integers() == std::vector<int64_t>{-7, -6, kStride - 7, kStride - 6});
}

}  // namespace
}  // namespace gradc::vulkan::test
