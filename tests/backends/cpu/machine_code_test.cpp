// A large kernel runs as machine code, and a small one in the interpreter. They must give the same bits.
#include <doctest/doctest.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "rig.h"

namespace gradc::test {
namespace {

using enum DType;

constexpr int64_t kElements = 1 << 14;

struct Operands {
  BodyBuilder& builder;
  ValueId x;       // Varies with each element.
  ValueId y;       // Likewise.
  ValueId of_row;  // Varies from row to row.
};

struct Recipe {
  DType input;
  DType output;
  std::function<ValueId(Operands)> build;
  bool reduces = false;
};

Values awkward_values(int64_t count, uint32_t seed) {
  const Values specials = {0.0, -0.0, 0.5,    -0.5,    2.5,      255.5,     -129,     1.00390625,
                           3e9, -3e9, 0x1p31, 65520.0, INFINITY, -INFINITY, 0x1p-140, NAN};
  Random random(seed);
  Values values = random.reals(count);
  for (double& value : values)
    value = random.one_in(8) ? specials[random.below(specials.size())] : std::round(value * 4000) / 16;
  return values;
}

bool have_same_bits(const Values& a, const Values& b) {
  return std::ranges::equal(a, b, [](double x, double y) {
    return std::bit_cast<uint64_t>(x) == std::bit_cast<uint64_t>(y) || (std::isnan(x) && std::isnan(y));
  });
}

// Rows have a gap after them, so that a store past the end shows.
void check_recipe(const std::string& instruction_set, int64_t width, const Recipe& recipe) {
  const int64_t half = ceil_div(kElements / 2, width);
  const int64_t pitch = width + 3;
  Rig rig(instruction_set, 1);
  const auto input = [&](uint32_t seed) {
    Values values = recipe.reduces ? Random(seed).reals(2 * half * pitch) : awkward_values(2 * half * pitch, seed);
    for (double& value : values) value = recipe.reduces ? 1 + value / 8 : recipe.input == Bool ? value > 0 : value;
    return rig.add(recipe.input, values);
  };
  const BufferId x = input(1);
  const BufferId y = input(2);
  const auto run = [&](BufferId output, int64_t first_row, int64_t rows) {
    BodyBuilder builder;
    const int64_t start = first_row * pitch;
    const ValueId result =
        recipe.build({builder, builder.load(rig.access(x, {pitch, 1}, start)),
                      builder.load(rig.access(y, {pitch, 1}, start)), builder.load(rig.access(y, {pitch, 0}, start))});
    builder.store(rig.access(output, {pitch, recipe.reduces ? 0 : 1}, start),
                  builder.convert(result, compute_type(recipe.output)));
    rig.run(recipe.reduces ? Kernel{RowKernel{{rows, width}, 1, builder.body}}
                           : Kernel{MapKernel{{rows, width}, builder.body}});
  };
  const BufferId whole = rig.add_output(recipe.output, 2 * half * pitch);
  const BufferId halves = rig.add_output(recipe.output, 2 * half * pitch);
  run(whole, 0, 2 * half);
  run(halves, 0, half);
  run(halves, half, half);
  INFO("width ", width, " on '", instruction_set, "', from ", std::string(name_of(recipe.input)), " to ",
       std::string(name_of(recipe.output)));
  CHECK(have_same_bits(rig.read(whole), rig.read(halves)));
}

void check(const Recipe& recipe, std::initializer_list<int64_t> widths = {157}) {
  for (const std::string instruction_set : {"", "avx2"}) {
    for (const int64_t width : widths) check_recipe(instruction_set, width, recipe);
  }
}

TEST_CASE("machine code applies each function as the interpreter does") {
  for (int index = 0; Function(index) != Function::Where; ++index) {
    const auto function = Function(index);
    INFO(std::string(name_of(function)));
    for (const DType type : {F32, I32, Bool}) {
      if (!is_defined_on(function, type)) continue;
      const DType output = is_comparison(function) ? Bool : type;
      const auto second = [&](Operands& at, ValueId value) {
        return arity(function) == 1          ? ValueId{}
               : function != Function::Ldexp ? value
                                             : at.builder.convert(at.builder.convert(value, I32), F32);
      };
      check({type, output, [&](Operands at) { return at.builder.apply(function, at.x, second(at, at.y)); }});
      if (arity(function) == 1) continue;
      check(
          {type, output, [&](Operands at) { return at.builder.apply(function, at.x, at.builder.constant(type, 0)); }});
      // The second operand is now the one in registers.
      check({type, output, [&](Operands at) {
               const ValueId computed = at.builder.apply(type == Bool ? Function::Xor : Function::Sub, at.x, at.y);
               return at.builder.apply(function, at.of_row, second(at, computed));
             }});
    }
  }
  check({F32, F32, [](Operands at) {
           return at.builder.apply(Function::Where, at.builder.convert(at.x, Bool), at.of_row, at.y);
         }});
}

TEST_CASE("machine code loads, converts, narrows and stores each dtype as the interpreter does") {
  const auto dtypes = {F32, F16, BF16, I32, I8, U8, Bool};
  for (const DType from : dtypes) {
    for (const DType to : dtypes) check({from, to, [](Operands at) { return at.x; }}, {45, 1021});
    if (from == Bool || !is_narrow(from)) continue;
    check({F32, compute_type(from), [&](Operands at) {
             return at.builder.add(
                 {inst::Narrow{from}, compute_type(from), {at.builder.convert(at.x, compute_type(from))}});
           }});
  }
  for (const double limit : {255.0, 4e9})
    check({F32, I32,
           [&](Operands at) { return at.builder.apply(Function::Min, at.x, at.builder.constant(F32, limit)); }});
}

TEST_CASE("machine code reduces rows in the interpreter's order") {
  using enum Function;
  const auto widths = {int64_t{100}, int64_t{128}, int64_t{129}, int64_t{1000}};
  for (const DType dtype : {F32, F16}) {
    for (const Function function : {Add, Mul})
      check({dtype, F32, [&](Operands at) { return at.builder.reduce(function, at.x); }, true}, widths);
    // More totals than there are registers, and then a call among them.
    for (const Function last : {Abs, Tanh}) {
      const auto sums = [&](Operands at) {
        ValueId total = at.builder.reduce(Add, at.builder.apply(last, at.y));
        for (const Function function : {Mul, Add, Sub, Div, Max})
          total = at.builder.apply(Add, total, at.builder.reduce(Add, at.builder.apply(function, at.x, at.y)));
        return total;
      };
      check({dtype, F32, sums, true}, widths);
    }
  }
}

}  // namespace
}  // namespace gradc::test
