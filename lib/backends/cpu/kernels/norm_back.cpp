// The one row kernel with a routine of its own. The gradient of a layer norm has four sums and only a few cheap
// operations between them, so the steps of a tile program would take as long as the arithmetic.
#include "backends/cpu/kernels/kernels.h"

namespace gradc::cpu {
namespace {

using enum Function;

// A value of a body, or none once any part of a pattern has failed to match.
class Term {
 public:
  Term(const RowKernel& kernel, int32_t index) : kernel_(&kernel), index_(index) {}

  std::array<Term, 2> operands_of(Function function) const { return arguments(Instruction::Kind::Apply, function); }

  Term averaged() const {
    const auto [sum, count] = operands_of(Div);
    if (count.constant() != static_cast<double>(kernel_->space.back())) return {*kernel_, -1};
    return sum.arguments(Instruction::Kind::Reduce, Add)[0];
  }

  std::optional<double> constant() const {
    if (!is(Instruction::Kind::Constant)) return std::nullopt;
    return instruction().constant.real;
  }

  const Access* load() const { return is(Instruction::Kind::Load) ? &instruction().access : nullptr; }
  bool operator==(const Term& other) const { return index_ >= 0 && index_ == other.index_; }

 private:
  const Instruction& instruction() const { return kernel_->body.code[index_]; }
  bool is(Instruction::Kind kind) const {
    return index_ >= 0 && instruction().kind == kind && instruction().type == DType::F32;
  }

  std::array<Term, 2> arguments(Instruction::Kind kind, Function function) const {
    const bool matches = is(kind) && instruction().function == function;
    return {Term(*kernel_, matches ? instruction().args[0] : -1), Term(*kernel_, matches ? instruction().args[1] : -1)};
  }

  const RowKernel* kernel_;
  int32_t index_;
};

class NormBack final : public Runner {
 public:
  NormBack(const NormBackRows& rows, Machine& machine) : rows_(rows), machine_(machine) {}

  void run() override {
    const int64_t tasks = machine_.pool.tasks_for(static_cast<double>(rows_.count * rows_.width));
    machine_.pool.run(rows_.count, tasks, [&](int64_t first, int64_t end, std::byte* /*scratch*/) {
      const int64_t at = first * rows_.width;
      machine_.routines.row.norm_back(
          {rows_.x + at, rows_.dz + at, rows_.dx + at, end - first, rows_.width, rows_.epsilon});
    });
  }

  std::string describe() const override { return "gradient of a layer norm, a row at a time\n"; }

 private:
  NormBackRows rows_;
  Machine& machine_;
};

}  // namespace

// Matches (dz - (centred * (mean(dz * centred) * inverse * inverse) + mean(dz))) * inverse over contiguous rows, where
// centred is x - mean(x), and inverse is rsqrt(mean(centred * centred) + epsilon).
std::unique_ptr<Runner> prepare_norm_back(const RowKernel& kernel, const Binding& binding) {
  if (kernel.space.size() != 2 || kernel.outer_axes != 1 || kernel.body.stores.size() != 1) return nullptr;
  const Store& store = kernel.body.stores[0];
  const auto [residual, inverse] = Term(kernel, store.value).operands_of(Mul);
  const auto [dz, fit] = residual.operands_of(Sub);
  const auto [trend, offset] = fit.operands_of(Add);
  const auto [centred, slope] = trend.operands_of(Mul);
  const auto [x, centre] = centred.operands_of(Sub);
  const auto [scaled, second_inverse] = slope.operands_of(Mul);
  const auto [covariance, first_inverse] = scaled.operands_of(Mul);
  const auto [variance, epsilon] = inverse.operands_of(Rsqrt)[0].operands_of(Add);
  const bool matches = centre.averaged() == x && offset.averaged() == dz && first_inverse == inverse &&
                       second_inverse == inverse && covariance.averaged().operands_of(Mul) == std::array{dz, centred} &&
                       variance.averaged().operands_of(Mul) == std::array{centred, centred} && epsilon.constant();

  const auto rows_of = [&](const Access* access) -> float* {
    const bool is_plain = access != nullptr && access->dtype == DType::F32 && access->guards.empty() &&
                          access->element.strides == contiguous_strides(kernel.space);
    return is_plain ? as<float>(binding.address(access->buffer)) + access->element.offset : nullptr;
  };
  if (!matches) return nullptr;
  const NormBackRows rows{rows_of(x.load()), rows_of(dz.load()), rows_of(&store.access),
                          kernel.space[0],   kernel.space[1],    static_cast<float>(*epsilon.constant())};
  if (rows.x == nullptr || rows.dz == nullptr || rows.dx == nullptr) return nullptr;
  return std::make_unique<NormBack>(rows, binding.machine);
}

}  // namespace gradc::cpu
