// Running totals. Each is taken in order by one thread, in 64 bits.
#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "backends/cpu/kernels/typed.h"

namespace gradc::cpu {
namespace {

template <class T>
class Cumulative final : public Runner {
 public:
  Cumulative(const CumulativeKernel& kernel, const Binding& binding)
      : kernel_(kernel),
        pool_(binding.machine.pool),
        input_(binding.address<T>(kernel.input)),
        output_(binding.address<T>(kernel.output)) {}

  void run() override {
    const int64_t blocks = ceil_div(kernel_.inner, kBlock);
    const auto elements = static_cast<double>(kernel_.outer * kernel_.length * kernel_.inner);
    pool_.run(kernel_.outer * blocks, pool_.tasks_for(2 * elements), [&](int64_t first, int64_t end, std::byte*) {
      if (kernel_.inner == 1) {
        return kernel_.function == Function::Add ? walk_rows(first, end, 0, std::plus())
                                                 : walk_rows(first, end, 1, std::multiplies());
      }
      for (int64_t unit = first; unit < end; ++unit) {
        const int64_t column = unit % blocks * kBlock;
        const int64_t start = unit / blocks * kernel_.length * kernel_.inner + column;
        const int64_t columns = std::min(kBlock, kernel_.inner - column);
        kernel_.function == Function::Add ? walk(start, columns, 0, std::plus())
                                          : walk(start, columns, 1, std::multiplies());
      }
    });
  }

  std::string describe() const override { return fmt::format("running totals, {} columns at a time\n", kBlock); }

 private:
  static constexpr int64_t kBlock = 256;

  void walk_rows(int64_t first, int64_t end, Total<T> identity, auto combine) const {
    const T* input = input_;
    T* output = output_;
    const int64_t length = kernel_.length;
    for (int64_t start = first * length; start < end * length; start += length) {
      Total<T> total = identity;
      for (int64_t i = start; i < start + length; ++i) output[i] = static_cast<T>(total = combine(total, input[i]));
    }
  }

  void walk(int64_t start, int64_t columns, Total<T> identity, auto combine) const {
    const T* input = input_ + start;
    T* output = output_ + start;
    const int64_t length = kernel_.length;
    const int64_t inner = kernel_.inner;
    Total<T> totals[kBlock];
    std::fill_n(totals, columns, identity);
    for (int64_t i = 0; i < length; ++i, input += inner, output += inner) {
      for (int64_t j = 0; j < columns; ++j) output[j] = static_cast<T>(totals[j] = combine(totals[j], input[j]));
    }
  }

  CumulativeKernel kernel_;
  Pool& pool_;
  Address<T> input_;
  Address<T> output_;
};

}  // namespace

std::unique_ptr<Runner> prepare(const CumulativeKernel& kernel, const Binding& binding) {
  return prepare_for<Cumulative>(kernel.dtype, kernel, binding);
}

}  // namespace gradc::cpu
