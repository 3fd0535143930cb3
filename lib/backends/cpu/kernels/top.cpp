// The positions of the largest or smallest keys. Each line is selected from by one thread.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <type_traits>

#include "backends/cpu/kernels/typed.h"

namespace gradc::cpu {
namespace {

// An integer in the same order as the keys, with NaN on top and both zeros equal.
template <class T>
int64_t ordinal_of(T key) {
  if constexpr (std::is_integral_v<T>) {
    return key;
  } else {
    const auto size = std::bit_cast<int64_t>(static_cast<double>(std::abs(key)));
    return std::isnan(key) ? INT64_MAX : key < 0 ? -size : size;
  }
}

template <class T>
class Top final : public Runner {
 public:
  Top(const TopKernel& kernel, const Binding& binding)
      : kernel_(kernel),
        pool_(binding.machine.pool),
        keys_(binding.address<T>(kernel.input)),
        positions_(binding.address<int64_t>(kernel.output)),
        room_(std::min(kernel.length, 2 * kernel.count + 16)) {
    pool_.reserve_scratch(room_ * int64_t{sizeof(Candidate)});
  }

  void run() override {
    const int64_t lines = kernel_.outer * kernel_.inner;
    pool_.run(lines, pool_.tasks_for(4 * static_cast<double>(lines * kernel_.length)),
              [&](int64_t first, int64_t end, std::byte* scratch) {
                for (int64_t line = first; line < end; ++line) select(line, as<Candidate>(scratch));
              });
  }

  std::string describe() const override { return fmt::format("selection among {} candidates at a time\n", room_); }

 private:
  // The least comes first in the result.
  struct Candidate {
    int64_t rank;
    int64_t position;
    bool operator<(const Candidate& other) const {
      return rank != other.rank ? rank < other.rank : position < other.position;
    }
  };

  // Whenever the candidates fill their room, the worse half goes, and later keys must beat those that stay.
  void select(int64_t line, Candidate* candidates) const {
    const int64_t inner = kernel_.inner;
    const int64_t count = kernel_.count;
    const T* keys = keys_ + line / inner * kernel_.length * inner + line % inner;
    const int64_t flip = kernel_.largest ? -1 : 0;
    int64_t held = 0;
    int64_t worst = INT64_MAX;
    for (int64_t position = 0; position < kernel_.length; ++position) {
      const int64_t rank = ordinal_of(keys[position * inner]) ^ flip;
      if (rank >= worst && held >= count) continue;
      if (held == room_) {
        std::nth_element(candidates, candidates + count - 1, candidates + held);
        worst = candidates[count - 1].rank;
        held = count;
      }
      candidates[held++] = {rank, position};
    }
    std::nth_element(candidates, candidates + count - 1, candidates + held);
    std::sort(candidates, candidates + count);
    int64_t* positions = positions_ + line / inner * count * inner + line % inner;
    for (int64_t i = 0; i < count; ++i) positions[i * inner] = candidates[i].position;
  }

  TopKernel kernel_;
  Pool& pool_;
  Address<T> keys_;
  Address<int64_t> positions_;
  int64_t room_;
};

}  // namespace

std::unique_ptr<Runner> prepare(const TopKernel& kernel, const Binding& binding) {
  return prepare_for<Top>(kernel.dtype, kernel, binding);
}

}  // namespace gradc::cpu
