#include "model/realize.h"

#include <algorithm>
#include <cmath>

#include "model/graph_file.h"
#include "model/tensor_spec.h"
#include "scratch.h"
#include "tensor_io/deflate.h"
#include "tensor_io/tensor_file.h"

namespace gradc {
namespace {

TensorSpec spec(const std::string& text) { return parse_tensor_spec(parse_json(text), ""); }

TensorDecl declare(const std::string& shape, DType dtype = DType::F32, const std::string& name = "w") {
  return {name, Role::Input, dtype, *spec("{\"shape\": " + shape + "}").shape};
}

Tensor give(const std::string& text, const TensorDecl& declared, DimBinder binder = {}, uint64_t seed = 7) {
  return realize(spec(text), declared, binder, seed);
}

Shape fit_file(const Shape& shape, const std::string& declared, DimBinder binder = {}) {
  const ScratchFolder folder;
  write_tensors(folder / "a.npy", {{"", Tensor(DType::U8, shape)}});
  return realize({.source = source::File{folder / "a.npy"}}, declare(declared), binder, 0).shape();
}

TEST_CASE("a file fits by merging adjacent axes and by axes of size 1, and in no other way") {
  CHECK(fit_file({5, 28, 28}, R"(["batch", 784])") == Shape{5, 784});
  CHECK(fit_file({5, 28, 28}, R"(["batch", 1, 28, 28])") == Shape{5, 1, 28, 28});
  CHECK(fit_file({5, 1}, R"(["batch"])") == Shape{5});
  CHECK(fit_file({3, 4, 4}, R"(["batch", 3, 4, 4])") == Shape{1, 3, 4, 4});
  CHECK(fit_file({2, 3}, "[6]") == Shape{6});
  CHECK(fit_file({0, 2, 3}, R"(["batch", 6])") == Shape{0, 6});
  CHECK(fit_file({1, 1}, "[]").empty());
  CHECK(fit_file({5, 1}, R"(["a", "b"])", {{{"a", 1}, {"b", 5}}}) == Shape{5, 1});
  CHECK(fit_file({5, 2, 3}, R"(["a", "b"])", {{{"a", 9}, {"b", 6}}}) == Shape{5, 6});
  CHECK(fit_file({5, 2, 3}, R"(["a", "b"])") == Shape{5, 6});
  check_fails([] { fit_file({5}, R"(["a", "b"])"); }, "both as");
  check_fails([] { fit_file({5, 784}, R"(["batch", 28, 28])"); }, "does not fit the declared [batch, 28, 28]");
  check_fails([] { fit_file({2, 3}, "[3, 2]"); }, "a.npy: shape [2, 3] does not fit");
  check_fails([] { fit_file({2, 3}, R"(["n", "n"])"); }, "does not fit");
}

TEST_CASE("rows are never merged or split to fit a named dimension") {
  const std::vector<std::pair<Shape, std::string>> misfits = {{{2, 3, 4, 4}, R"(["batch", 1, 4, 4])"},
                                                              {{2, 3, 4, 4}, R"(["batch", 16])"},
                                                              {{2, 3, 4, 4}, R"(["batch", 1, "h", 4])"},
                                                              {{28, 28}, R"(["batch", 784])"},
                                                              {{3, 1}, R"(["batch", 3])"},
                                                              {{1, 5}, R"(["batch"])"},
                                                              {{2, 7}, R"([1, "time"])"}};
  for (const auto& misfit : misfits) {
    check_fails([&] { fit_file(misfit.first, misfit.second, {{{"batch", 6}}}); }, "rows are never merged or split");
  }
}

TEST_CASE("a finite number that overflows its dtype is refused") {
  const TensorDecl half = declare("[2]", DType::F16);
  CHECK(give(R"([65519, "-inf"])", half).reals() == Reals{65504, -INFINITY});
  check_fails([&] { give("[1, 65520]", half); }, "element 1 is 65520, which f16 cannot hold");
  check_fails([&] { give("-1e9", half); }, "f16 cannot hold");
  check_fails([&] { give(R"({"uniform": [1e5, 2e5]})", half); }, "overflow f16");
  check_fails([] { give("[1e39]", declare("[1]")); }, "f32 cannot hold");
}

TEST_CASE("lists and numbers take the declared shape") {
  const TensorDecl rows = declare(R"(["n", 2])");
  const DimBinder two{{{"n", 2}, {"m", 2}}};
  CHECK(give("[1, 2, 3, 4, 5, 6]", rows, two).shape() == Shape{3, 2});
  CHECK(give("[]", rows, two).shape() == Shape{0, 2});
  CHECK(give("[[1, 2]]", rows, two).shape() == Shape{1, 2});
  CHECK(give("1.5", rows, two).reals() == Reals(4, 1.5));
  CHECK(give(R"({"shape": [3, 2], "data": 1})", rows, two).shape() == Shape{3, 2});
  CHECK(give(R"({"dtype": "f16", "shape": [1, 2], "data": [2049, 1]})", rows).reals() == Reals{2048, 1});
  CHECK(give("[1, 2, 3, 4]", declare(R"(["n", "m"])"), two).shape() == Shape{2, 2});
  CHECK(give("[1, 2, 3, 4, 5, 6, 7, 8, 9]", declare(R"(["n", "n"])"), two).shape() == Shape{3, 3});
  CHECK(give("[7]", declare("[]")).reals() == Reals{7});
  check_fails([&] { give("[1, 2, 3]", rows, two); }, "input 'w': 3 values do not fit the declared shape [n, 2]");
  check_fails([&] { give("[[1], [2]]", rows, two); }, "shape [2, 1] does not fit");
  check_fails([&] { give("[1, 2]", declare(R"(["n", "m"])"), two); }, "cannot decide");
  check_fails([&] { give("1", rows); }, "dimension 'n' has no value");
  check_fails([&] { give("{}", rows); }, "it has no value");
  check_fails([] { give("[1, 2.5]", declare("[2]", DType::I32)); }, "element 1 is 2.5");
  check_fails([] { give("[9223372036854775808]", declare("[1]", DType::I64)); }, "out of range");
  check_fails([] { give("256", declare("[2]", DType::U8)); }, "u8 cannot hold 256");
}

TEST_CASE("dimensions that disagree name both sides, and a failure binds nothing") {
  DimBinder binder;
  check_fails([&] { realize(spec("[0.5]"), declare(R"(["n"])", DType::I32), binder, 0); }, "not an integer");
  CHECK(binder.dims.empty());
  realize(spec("[[1], [2]]"), declare(R"(["n", 1])", DType::F32, "x"), binder, 0);
  check_fails([&] { give("[[1]]", declare(R"(["n", 1])"), binder); },
              "makes dimension 'n' 1, but input 'x' makes it 2");
  check_fails([&] { give("[1]", declare(R"(["n"])"), binder); }, "n = 2 from input 'x'");
}

TEST_CASE("values that need no conversion are not copied") {
  const Tensor values(DType::U8, {6});
  const TensorSpec given{.source = source::Data{values}};
  DimBinder binder;
  CHECK(realize(given, declare("[2, 3]", DType::U8), binder, 0).bytes().data() == values.bytes().data());
  const Tensor unconverted = realize_table(given, declare(R"(["n", 3])"), binder, 0).values;
  CHECK(unconverted.bytes().data() == values.bytes().data());
  CHECK(format_type(unconverted.dtype(), unconverted.shape()) == "u8[2, 3]");
}

// The first values are those of the manual's formulas, worked in Python. The checksums pin every bit.
TEST_CASE("random values never change") {
  const Reals normals = give(R"({"normal": [0, 1]})", declare("[6]")).reals();
  const Reals expected = {-1.1967684447877294, 0.5362080826209987, 0.5475469251982418,
                          0.4817652685582141,  1.0473068113210577, 0.20632104202888862};
  for (size_t i = 0; i < expected.size(); ++i) CHECK(std::fabs(normals[i] - expected[i]) < 1e-6);
  CHECK(give(R"({"uniform": [0, 1]})", declare("[3]", DType::F64)).reals() ==
        Reals{0.42320994084425323, 0.76647537747849, 0.5656894848504638});
  CHECK(give(R"({"uniform": [-5, 1000]})", declare("[3]", DType::I32)).reals() == Reals{420, 765, 563});
  CHECK(checksum(give(R"({"normal": [1, 2]})", declare("[3000001]")).bytes()) == 3407623575U);
  CHECK(checksum(give(R"({"xavier_uniform": 1})", declare("[100, 77]", DType::F16)).bytes()) == 640814388U);
}

TEST_CASE("a random value depends on the seed, the name and its index alone") {
  const std::string normal = R"({"normal": [0, 1]})";
  const Tensor few = give(normal, declare("[1001]"));
  CHECK(few.same_bits(give(normal, declare("[5000]")).rows(0, 1001)));
  CHECK(few.reals() == give(normal, declare("[1001]", DType::F64)).reals());
  CHECK_FALSE(few.same_bits(give(normal, declare("[1001]"), {}, 8)));
  CHECK_FALSE(few.same_bits(give(normal, declare("[1001]", DType::F32, "v"))));
}

TEST_CASE("normals follow the normal distribution") {
  Reals values = give(R"({"normal": [3, 2]})", declare("[100000]")).reals();
  std::sort(values.begin(), values.end());
  const auto count = static_cast<double>(values.size());
  double distance = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    distance = std::max(
        distance, std::fabs(std::erfc((3 - values[i]) / 2 / std::sqrt(2.0)) / 2 - static_cast<double>(i) / count));
  }
  CHECK(distance < 1.95 / std::sqrt(count));  // Kolmogorov and Smirnov's bound at 0.1%.
}

TEST_CASE("initialisers follow PyTorch's fan rules") {
  const TensorDecl convolution = declare("[32, 8, 3, 3]");  // 72 in, 288 out.
  const auto check_same = [&](const std::string& initialiser, const char* kind, double first, double second) {
    const Reals got = give(initialiser, convolution).reals();
    const Reals want = give(fmt::format(R"({{"{}": [{}, {}]}})", kind, first, second), convolution).reals();
    CHECK(std::equal(got.begin(), got.end(), want.begin(), [](double a, double b) { return std::fabs(a - b) < 1e-7; }));
  };
  check_same(R"({"xavier_normal": true})", "normal", 0, std::sqrt(2.0 / 360));
  check_same(R"({"xavier_uniform": 2})", "uniform", -2 * std::sqrt(6.0 / 360), 2 * std::sqrt(6.0 / 360));
  check_same(R"({"kaiming_normal": {"mode": "fan_out"}})", "normal", 0, std::sqrt(2.0 / 288));
  check_same(R"({"kaiming_uniform": "relu"})", "uniform", -std::sqrt(6.0 / 72), std::sqrt(6.0 / 72));
}

}  // namespace
}  // namespace gradc
