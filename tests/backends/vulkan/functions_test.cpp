// The scalar functions against the C library in extended precision, over their whole range.
#include <cmath>
#include <limits>

#include "backends/vulkan/codegen/shader_library.h"
#include "backends/vulkan/rig.h"

namespace gradc::vulkan::test {
namespace {

using Wide = long double;

struct Case {
  Function function;
  double ulps;
  Wide (*exact)(Wide, Wide);
};

#define UNARY(expression) [](Wide x, Wide) -> Wide { return expression; }
#define BINARY(expression) [](Wide x, Wide y) -> Wide { return expression; }

const Case kCases[] = {
    {Function::Neg, 0, UNARY(-x)},
    {Function::Abs, 0, UNARY(std::abs(x))},
    {Function::Sign, 0, UNARY((x > 0) - (x < 0))},
    {Function::Sqrt, 1, UNARY(std::sqrt(x))},
    {Function::Rsqrt, 2, UNARY(1 / std::sqrt(x))},
    {Function::Exp, 2, UNARY(std::exp(x))},
    {Function::Log, 2, UNARY(std::log(x))},
    {Function::Expm1, 3, UNARY(std::expm1(x))},
    {Function::Log1p, 3, UNARY(std::log1p(x))},
    {Function::Sin, 3, UNARY(std::sin(x))},
    {Function::Cos, 3, UNARY(std::cos(x))},
    {Function::Tanh, 5, UNARY(std::tanh(x))},
    {Function::Sigmoid, 4, UNARY(1 / (1 + std::exp(-x)))},
    {Function::Erf, 3, UNARY(std::erf(x))},
    {Function::Floor, 0, UNARY(std::floor(x))},
    {Function::Ceil, 0, UNARY(std::ceil(x))},
    {Function::Round, 0, UNARY(std::nearbyint(x))},
    {Function::Exponent, 0, UNARY(std::isfinite(x) && x != 0 ? std::logb(x) : 0)},
    {Function::Div, 2.5, BINARY(x / y)},  // Vulkan's own bound, which is all that holds where a residual underflows.
    {Function::Rem, 0, BINARY(std::fmod(x, y))},
    {Function::Pow, 4, BINARY(std::pow(x, y))},
};

// Every pair of special values, then numbers of every size.
std::vector<Tensor> operands(DType dtype) {
  const std::vector<double> special = {0,   -0.0, 1,   -1,   2,     -2,       3,         -3,
                                       0.5, -0.5, 2.5, 1e30, -1e30, INFINITY, -INFINITY, NAN};
  std::vector<double> x;
  std::vector<double> y;
  for (const double a : special) {
    x.insert(x.end(), special.size(), a);
    y.insert(y.end(), special.begin(), special.end());
  }
  for (const double exponents : {1.0, 4.0, 10.0, dtype == DType::F64 ? 1000.0 : 120.0}) {
    for (std::vector<double>* values : {&x, &y}) {
      for (const double exponent : random_tensor(DType::F64, {2000}, -exponents, exponents).reals()) {
        values->push_back(std::exp2(exponent) * (values->size() % 3 == 0 ? -1 : 1));
      }
    }
  }
  return {Tensor::of_reals(dtype, {std::ssize(x)}, x), Tensor::of_reals(dtype, {std::ssize(y)}, y)};
}

template <class Real>
double error_in_ulps(double got, Wide exact) {
  const auto want = static_cast<Real>(exact);
  if (std::isnan(want)) return std::isnan(got) ? 0 : INFINITY;
  if (exact == 0 || std::isinf(want)) return got == want && std::signbit(got) == std::signbit(want) ? 0 : INFINITY;
  // A device may flush a subnormal result to zero.
  constexpr Real kSmallest = std::numeric_limits<Real>::min();
  if (std::abs(want) < kSmallest) return std::abs(got) <= kSmallest ? 0 : INFINITY;
  const Wide ulp = std::ldexp(Wide{std::numeric_limits<Real>::epsilon()}, std::ilogb(want));
  return std::isnan(got) ? INFINITY : static_cast<double>(std::abs(got - exact) / ulp);
}

template <class Real>
void check_functions(Rig& rig, DType dtype) {
  const std::vector<Tensor> inputs = operands(dtype);
  const int64_t count = inputs[0].size();
  for (const Case& each : kCases) {
    std::vector<Tensor> tensors(inputs.begin(), inputs.begin() + arity(each.function));
    tensors.push_back(poisoned(dtype, {count}));
    rig.run({{elementwise(each.function, dtype, count)}}, tensors);
    double worst = 0;
    int64_t at = 0;
    for (int64_t i = 0; i < count; ++i) {
      const double error =
          error_in_ulps<Real>(tensors.back().at(i).real, each.exact(inputs[0].at(i).real, inputs[1].at(i).real));
      if (error > worst) at = i;
      worst = std::max(worst, error);
    }
    INFO(std::string(name_of(each.function)), " of ", inputs[0].at(at).real, ", ", inputs[1].at(at).real, " gave ",
         tensors.back().at(at).real);
    CHECK(worst <= each.ulps);
  }
}

TEST_CASE("f32 functions are accurate and keep special values") {
  Rig rig;
  check_functions<float>(rig, DType::F32);
}

TEST_CASE("f64 functions are accurate and keep special values") {
  Rig rig;
  if (rig.capabilities().has_f64) check_functions<double>(rig, DType::F64);
}

TEST_CASE("a power of two of any size scales exactly") {
  Rig rig;
  const std::vector<double> values = {0x1.8p-120, 0x1.8p120, -3, 1, 1, 0, INFINITY};
  const std::vector<double> powers = {245, -245, 1, 1e30, -1e30, 1e30, -1e30};
  std::vector<Tensor> tensors = {Tensor::of_reals(DType::F32, {7}, values), Tensor::of_reals(DType::F32, {7}, powers),
                                 poisoned(DType::F32, {7})};
  rig.run({{elementwise(Function::Ldexp, DType::F32, 7)}}, tensors);
  CHECK(tensors[2].reals() == std::vector<double>{0x1.8p125, 0x1.8p-125, -6, INFINITY, 0, 0, INFINITY});
}

TEST_CASE("a quotient or a root that is a whole number is exact") {
  Rig rig;
  std::vector<double> divisors;
  std::vector<double> squares;
  for (int n = 1; n <= 4000; ++n) {
    divisors.push_back(n);
    squares.push_back(n * n);
  }
  std::vector<Tensor> tensors = {Tensor::of_reals(DType::F32, {4000}, squares),
                                 Tensor::of_reals(DType::F32, {4000}, divisors), poisoned(DType::F32, {4000})};
  rig.run({{elementwise(Function::Div, DType::F32, 4000)}}, tensors);
  CHECK(worst_error(tensors[2], divisors) == 0);
  tensors[1] = poisoned(DType::F32, {4000});
  rig.run({{elementwise(Function::Sqrt, DType::F32, 4000)}}, tensors);
  CHECK(worst_error(tensors[1], divisors) == 0);
}

// The shader is edited to act as a driver whose quotients and roots are two places off, and whose fma rounds twice.
TEST_CASE("quotients and roots are rounded correctly where fma is not fused") {
  constexpr int kCount = 4000;
  const auto worst_of = [](Function function, bool believes_fused) {
    Rig rig([&](Capabilities& device) {
      device.is_software = false;
      device.fuses_fma = believes_fused;
    });
    Dispatch dispatch = lower_kernel({elementwise(function, DType::F32, kCount)}, rig.capabilities()).dispatches[0];
    std::string source = expand_includes(dispatch.shader.source);
    for (const std::string_view rough : {"float rough = a / b", "float rough = sqrt(x)"}) {
      REQUIRE(source.find(rough) != std::string::npos);
      source.insert(source.find(rough) + rough.size(), " * 1.0000002");
    }
    source.insert(source.find("bool has_sign_bit(float"), "#define fma(a, b, c) (opaque((a) * (b)) + (c))\n");
    source.insert(source.find("// Polynomials are"), "#undef fma\n");
    dispatch.shader.source = source;
    std::vector<double> given;
    std::vector<double> roots;
    for (int n = 1; n <= kCount; ++n) {
      given.push_back(function == Function::Div ? n * n : n);
      roots.push_back(static_cast<float>(std::sqrt(given.back())));
    }
    std::vector<Tensor> tensors = {Tensor::of_reals(DType::F32, {kCount}, given)};
    if (function == Function::Div) tensors.push_back(Tensor::of_reals(DType::F32, {kCount}, roots));
    tensors.push_back(poisoned(DType::F32, {kCount}));
    rig.run(dispatch, tensors);
    return worst_error(tensors.back(), roots);
  };
  for (const Function function : {Function::Div, Function::Sqrt}) {
    CHECK(worst_of(function, false) == 0);
    CHECK(worst_of(function, true) > 0);
  }
}

TEST_CASE("integer division is defined everywhere") {
  Rig rig;
  for (const DType dtype : {DType::I32, DType::I64}) {
    const int64_t lowest = lowest_integer(dtype);
    const auto result = [&](Function function) {
      std::vector<Tensor> tensors = {Tensor::of_integers(dtype, {5}, {7, -7, 7, lowest, -1}),
                                     Tensor::of_integers(dtype, {5}, {2, 2, 0, -1, -3}), Tensor(dtype, {5})};
      rig.run({{elementwise(function, dtype, 5)}}, tensors);
      return tensors[2].integers();
    };
    CHECK(result(Function::Div) == std::vector<int64_t>{3, -3, 0, lowest, 0});
    CHECK(result(Function::Rem) == std::vector<int64_t>{1, -1, 0, 0, -1});
    CHECK(result(Function::Pow) == std::vector<int64_t>{49, 49, 1, 0, -1});
  }
}

TEST_CASE("every dtype is stored as the host rounds it, and loaded back") {
  Rig rig(as_gpu(1));
  for (const int64_t count : {1027, 2048}) {
    for (const DType dtype : all_dtypes()) {
      if (dtype == DType::F64 && !rig.capabilities().has_f64) continue;
      const DType wide = compute_type(dtype);
      Tensor values = random_tensor(wide, {count}, dtype == DType::Bool ? 0 : -70000, 70000);
      for (int64_t i = 0; i < count; i += 2) {
        values.set(i, Scalar::of_real(std::ldexp(std::round(values.at(i).real / 16), static_cast<int>(-i % 37))));
      }
      const MapKernel narrow{{count},
                             {{load(contiguous(0, wide, {count}))}, {{contiguous(1, dtype, {count}), ValueId{0}}}}};
      const MapKernel widen{{count},
                            {{load(contiguous(1, dtype, {count}))}, {{contiguous(2, wide, {count}), ValueId{0}}}}};
      std::vector<Tensor> tensors = {values, Tensor(dtype, {count}), Tensor(wide, {count})};
      rig.run({{narrow}, {widen}}, tensors);
      std::vector<double> want;
      for (int64_t i = 0; i < count; ++i) want.push_back(values.at(i).cast_to(dtype).real);
      INFO(std::string(name_of(dtype)));
      CHECK(worst_error(tensors[1], want) == 0);
      CHECK(worst_error(tensors[2], want) == 0);
    }
  }
}

}  // namespace
}  // namespace gradc::vulkan::test
