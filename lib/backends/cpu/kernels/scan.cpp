// Running sums. Each is added in order by one thread, in 64 bits.
#include <fmt/core.h>

#include <algorithm>

#include "backends/cpu/kernels/typed.h"

namespace gradc::cpu {
namespace {

template <class T>
class Scan final : public Runner {
 public:
  Scan(const ScanKernel& kernel, const Binding& binding)
      : kernel_(kernel),
        pool_(binding.machine.pool),
        input_(as<T>(binding.address(kernel.input))),
        output_(as<T>(binding.address(kernel.output))) {}

  void run() override {
    const int64_t blocks = ceil_div(kernel_.inner, kBlock);
    const auto elements = static_cast<double>(kernel_.outer * kernel_.length * kernel_.inner);
    pool_.run(kernel_.outer * blocks, pool_.tasks_for(2 * elements), [&](int64_t first, int64_t end, std::byte*) {
      for (int64_t unit = first; unit < end; ++unit) {
        const int64_t column = unit % blocks * kBlock;
        scan(unit / blocks * kernel_.length * kernel_.inner + column, std::min(kBlock, kernel_.inner - column));
      }
    });
  }

  std::string describe() const override { return fmt::format("running sums, {} columns at a time\n", kBlock); }

 private:
  static constexpr int64_t kBlock = 256;

  void scan(int64_t start, int64_t columns) const {
    const T* input = input_ + start;
    T* output = output_ + start;
    const int64_t length = kernel_.length;
    const int64_t inner = kernel_.inner;
    if (inner == 1) {
      Total<T> total = 0;
      for (int64_t i = 0; i < length; ++i) output[i] = static_cast<T>(total += input[i]);
      return;
    }
    Total<T> totals[kBlock];
    std::fill_n(totals, columns, 0);
    for (int64_t i = 0; i < length; ++i, input += inner, output += inner) {
      for (int64_t j = 0; j < columns; ++j) output[j] = static_cast<T>(totals[j] += input[j]);
    }
  }

  ScanKernel kernel_;
  Pool& pool_;
  const T* input_;
  T* output_;
};

}  // namespace

std::unique_ptr<Runner> prepare(const ScanKernel& kernel, const Binding& binding) {
  return prepare_for<Scan>(kernel.dtype, kernel, binding);
}

}  // namespace gradc::cpu
