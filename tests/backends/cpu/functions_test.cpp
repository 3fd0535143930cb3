// The vector functions against the C library's, in a wider type.
#include <doctest/doctest.h>

#include <bit>
#include <cfloat>
#include <cmath>

#include "rig.h"

namespace gradc::test {
namespace {

const Values kSpecials = {0.0,      -0.0,      1,   -1,       0.5,       -0.5,           1.5,    2.5,
                          INFINITY, -INFINITY, NAN, 0x1p-149, -0x1p-149, 0x1.fffffep127, 88.72F, -103.9F};

// The special values, a sweep of every exponent, and a denser one where the functions bend.
Values samples() {
  Values values = kSpecials;
  for (uint64_t bits = 0; bits < uint64_t{1} << 32; bits += 200003)
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  for (const double x : Random(3).reals(20000)) values.push_back(static_cast<float>(12 * x * std::abs(x)));
  return values;
}

double error_in_ulps(double got, double exact) {
  const auto nearest = static_cast<float>(exact);
  if (std::isnan(exact)) return std::isnan(got) ? 0 : INFINITY;
  if (got == nearest) return std::signbit(got) == std::signbit(nearest) ? 0 : INFINITY;
  if (!std::isfinite(got) || !std::isfinite(nearest)) return INFINITY;
  return std::abs(got - exact) / std::ldexp(1, std::max(std::ilogb(exact), -126) - 23);
}

Values mapped(const std::string& instruction_set, Function function, const Values& a, const Values& b = {},
              DType type = DType::F32) {
  Rig rig(instruction_set);
  BodyBuilder builder;
  const ValueId x = builder.load(rig.access(rig.add(type, a), {1}));
  const ValueId y = b.empty() ? ValueId{} : builder.load(rig.access(rig.add(type, b), {1}));
  const BufferId result = rig.add_output(type, std::ssize(a));
  builder.store(rig.access(result, {1}), builder.convert(builder.apply(function, x, y), type));
  rig.run({MapKernel{{std::ssize(a)}, builder.body}});
  return rig.read(result);
}

TEST_CASE("functions of one float are within 3 units in the last place") {
  using enum Function;
  const std::vector<std::pair<Function, double (*)(double)>> functions = {
      {Abs, std::fabs},
      {Sqrt, std::sqrt},
      {Exp, std::exp},
      {Log, std::log},
      {Expm1, std::expm1},
      {Log1p, std::log1p},
      {Sin, std::sin},
      {Cos, std::cos},
      {Tanh, std::tanh},
      {Erf, std::erf},
      {Floor, std::floor},
      {Ceil, std::ceil},
      {Round, std::nearbyint},
      {Exponent, [](double x) { return std::isfinite(x) && x != 0 ? std::logb(x) : 0; }},
      {Neg, [](double x) { return -x; }},
      {Sign, [](double x) { return static_cast<double>((x > 0) - (x < 0)); }},
      {Rsqrt, [](double x) { return 1 / std::sqrt(x); }},
      {Sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }}};
  const Values inputs = samples();
  for (const std::string& instruction_set : kInstructionSets) {
    for (const auto& [function, exact] : functions) {
      const Values results = mapped(instruction_set, function, inputs);
      std::pair<double, double> worst;
      for (size_t i = 0; i < inputs.size(); ++i)
        worst = std::max(worst, {error_in_ulps(results[i], exact(inputs[i])), inputs[i]});
      const std::string name(name_of(function));
      INFO(name, " at ", worst.second, " on '", instruction_set, "'");
      CHECK(worst.first <= 3);
    }
  }
}

TEST_CASE("the vector functions of doubles are within 3 units in the last place") {
  using enum Function;
  using Wide = long double;
  const std::vector<std::pair<Function, Wide (*)(Wide)>> functions = {
      {Exp, std::exp},
      {Expm1, std::expm1},
      {Log, std::log},
      {Log1p, std::log1p},
      {Tanh, std::tanh},
      {Sigmoid, [](Wide x) { return 1 / (1 + std::exp(-x)); }},
      {Exponent, [](Wide x) { return std::isfinite(x) && x != 0 ? std::logb(x) : 0; }}};
  Values inputs = kSpecials;
  inputs.insert(inputs.end(), {DBL_MAX, DBL_MIN, DBL_TRUE_MIN, 709.78, -745});
  for (const double x : Random(8).reals(5000))
    inputs.insert(inputs.end(), {760 * x * x * x, 1 + x / 3, std::exp2(1070 * x) / 3});
  for (const std::string& instruction_set : kInstructionSets) {
    for (const auto& [function, exact_of] : functions) {
      const Values results = mapped(instruction_set, function, inputs, {}, DType::F64);
      int wrong = 0;
      for (size_t i = 0; i < inputs.size(); ++i) {
        const auto exact = static_cast<double>(exact_of(inputs[i]));
        const double unit = std::isfinite(exact) ? std::nextafter(std::abs(exact), INFINITY) - std::abs(exact) : 0;
        const bool loses_sign = exact == 0 && std::signbit(exact) != std::signbit(results[i]);
        wrong += loses_sign || largest_difference({results[i]}, {exact}) > 3 * unit ? 1 : 0;
      }
      const std::string name(name_of(function));
      INFO(name, " on '", instruction_set, "'");
      CHECK(wrong == 0);
    }
  }
}

TEST_CASE("powers of floats are within a unit in the last place, and follow C at the special values") {
  Values bases;
  Values powers;
  for (const double power : kSpecials) {
    bases.insert(bases.end(), kSpecials.begin(), kSpecials.end());
    powers.resize(bases.size(), power);
  }
  Random random(5);
  for (const double base : samples()) {
    bases.push_back(base);
    powers.push_back(static_cast<double>(random.below(81) - 40) / random.pick({1, 1, 8}));
  }
  for (const std::string& instruction_set : kInstructionSets) {
    const auto worst_error = [&](Function function, const Values& b, const auto& exact) {
      const Values results = mapped(instruction_set, function, bases, b);
      double worst = 0;
      for (size_t i = 0; i < bases.size(); ++i)
        worst = std::max(worst, error_in_ulps(results[i], exact(bases[i], b[i])));
      return worst;
    };
    CAPTURE(instruction_set);
    CHECK(worst_error(Function::Pow, powers, [](double x, double y) { return std::pow(x, y); }) <= 1);
    CHECK(worst_error(Function::Ldexp, random.integers(std::ssize(bases), -500, 500),
                      [](double x, double y) { return std::ldexp(x, static_cast<int>(y)); }) <= 1);
  }
}

TEST_CASE("max, min and comparisons treat NaN as specified") {
  Values a;
  Values b;
  for (const double x : kSpecials) {
    a.insert(a.end(), kSpecials.size(), x);
    b.insert(b.end(), kSpecials.begin(), kSpecials.end());
  }
  const std::vector<std::pair<Function, double (*)(double, double)>> functions = {
      {Function::Max, [](double x, double y) -> double { return std::isunordered(x, y) ? NAN : std::fmax(x, y); }},
      {Function::Min, [](double x, double y) -> double { return std::isunordered(x, y) ? NAN : std::fmin(x, y); }},
      {Function::Ne, [](double x, double y) -> double { return x != y; }},
      {Function::Le, [](double x, double y) -> double { return x <= y; }}};
  for (const std::string& instruction_set : kInstructionSets) {
    for (const auto& [function, exact] : functions) {
      Values expected;
      for (size_t i = 0; i < a.size(); ++i) expected.push_back(exact(a[i], b[i]));
      CHECK(largest_difference(mapped(instruction_set, function, a, b), expected) == 0);
    }
  }
}

TEST_CASE("f16 and bf16 round to nearest even, and widen exactly") {
  const Values inputs = samples();
  for (const std::string& instruction_set : kInstructionSets) {
    for (const DType dtype : {DType::F16, DType::BF16}) {
      Rig rig(instruction_set);
      BodyBuilder builder;
      const ValueId x = builder.load(rig.access(rig.add(DType::F32, inputs), {1}));
      const BufferId result = rig.add_output(DType::F32, std::ssize(inputs));
      builder.store(rig.access(result, {1}), builder.add({inst::Narrow{dtype}, DType::F32, {x}}));
      rig.run({MapKernel{{std::ssize(inputs)}, builder.body}});
      CHECK(largest_difference(rig.read(result), rig.read(rig.add(dtype, inputs))) == 0);
    }
  }
}

}  // namespace
}  // namespace gradc::test
