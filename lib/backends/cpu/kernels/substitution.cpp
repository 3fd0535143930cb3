// Triangular systems. Threads share out the matrices, and the panels of columns of each right-hand side.
#include <fmt/format.h>

#include <algorithm>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/simd/substitution.h"

namespace gradc::cpu {
namespace {

class Substitution final : public Runner {
 public:
  Substitution(const SubstitutionKernel& kernel, const Binding& binding)
      : kernel_(kernel),
        machine_(binding.machine),
        matrices_(binding.address(kernel.matrices)),
        input_(binding.address(kernel.input)),
        output_(binding.address(kernel.output)),
        width_(TriangularSystem::kPanelVectors * machine_.routines.lanes(kernel.dtype)) {
    machine_.pool.reserve_scratch(kernel.rows * width_ * size_of(kernel.dtype));
  }

  void run() override {
    const int64_t rows = kernel_.rows;
    const int64_t columns = kernel_.columns;
    const int64_t size = size_of(kernel_.dtype);
    const int64_t panels = ceil_div(columns, width_);
    const auto cycles = static_cast<double>(kernel_.batch * panels * rows * (rows + 32)) / 2;
    machine_.pool.run(
        kernel_.batch * panels, machine_.pool.tasks_for(cycles), [&](int64_t first, int64_t end, std::byte* scratch) {
          for (int64_t index = first; index < end; ++index) {
            const int64_t first_row = index / panels * rows;
            const int64_t column = index % panels * width_;
            const int64_t offset = (first_row * columns + column) * size;
            machine_.routines.substitute(
                kernel_.dtype, {kernel_.triangle, rows, std::min(width_, columns - column), columns,
                                matrices_ + first_row * rows * size, input_ + offset, output_ + offset, scratch});
          }
        });
  }

  std::string describe() const override { return fmt::format("substitution in panels of {} columns\n", width_); }

 private:
  SubstitutionKernel kernel_;
  Machine& machine_;
  Address<> matrices_;
  Address<> input_;
  Address<> output_;
  int64_t width_;
};

}  // namespace

std::unique_ptr<Runner> prepare(const SubstitutionKernel& kernel, const Binding& binding) {
  return std::make_unique<Substitution>(kernel, binding);
}

}  // namespace gradc::cpu
