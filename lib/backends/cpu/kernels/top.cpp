// The positions of the largest or smallest keys. Each line is taken by one thread, which selects a few keys by
// comparing them, or sorts many by their digits.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>
#include <utility>

#include "backends/cpu/kernels/typed.h"

namespace gradc::cpu {
namespace {

template <class T>
using Ordinal = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

// An integer in the same order as the keys, with NaN on top and both zeros equal.
template <class T>
Ordinal<T> ordinal_of(T key) {
  constexpr Ordinal<T> kZero = Ordinal<T>{1} << (8 * sizeof(T) - 1);
  if constexpr (std::is_integral_v<T>) {
    return static_cast<Ordinal<T>>(key) ^ kZero;
  } else {
    const auto bits = std::bit_cast<Ordinal<T>>(key);
    const Ordinal<T> negative = 0 - bits / kZero;  // A mask, since no branch could predict a sign.
    return std::isnan(key) ? ~Ordinal<T>{0} : kZero + (((bits & ~kZero) ^ negative) - negative);
  }
}

// `Position` can count the keys of a line.
template <class T, class Position>
class Top final : public Runner {
 public:
  Top(const TopKernel& kernel, const Binding& binding)
      : kernel_(kernel),
        pool_(binding.machine.pool),
        keys_(binding.address<T>(kernel.input)),
        positions_(binding.address<int64_t>(kernel.output)),
        sorts_digits_(kernel.count >= kFewestForDigits && kernel.count >= kernel.length / 16),
        room_(sorts_digits_ ? 2 * kernel.length : std::min(kernel.length, 2 * kernel.count + 16)) {
    pool_.reserve_scratch(room_ * int64_t{sizeof(Candidate)});
  }

  void run() override {
    const int64_t lines = kernel_.outer * kernel_.inner;
    const int64_t inner = kernel_.inner;
    const auto cycles = static_cast<double>(lines * (4 * kernel_.length + 32 * kernel_.count));
    pool_.run(lines, pool_.tasks_for(cycles), [&](int64_t first, int64_t end, std::byte* scratch) {
      for (int64_t line = first; line < end; ++line) {
        const T* keys = keys_ + line / inner * kernel_.length * inner + line % inner;
        const Candidate* sorted =
            sorts_digits_ ? sort_by_digits(keys, as<Candidate>(scratch)) : select(keys, as<Candidate>(scratch));
        int64_t* positions = positions_ + line / inner * kernel_.count * inner + line % inner;
        for (int64_t i = 0; i < kernel_.count; ++i) positions[i * inner] = static_cast<int64_t>(sorted[i].position);
      }
    });
  }

  std::string describe() const override {
    return sorts_digits_ ? "radix sort\n" : fmt::format("selection among {} candidates at a time\n", room_);
  }

 private:
  static constexpr int64_t kFewestForDigits = 12 * sizeof(T);

  // The least comes first in the result.
  struct Candidate {
    Ordinal<T> rank;
    Position position;
    bool operator<(const Candidate& other) const {
      return rank != other.rank ? rank < other.rank : position < other.position;
    }
  };

  Ordinal<T> flip() const { return kernel_.largest ? ~Ordinal<T>{0} : 0; }

  // Whenever the candidates fill their room, the worse half goes, and later keys must beat those that stay.
  const Candidate* select(const T* keys, Candidate* candidates) const {
    const int64_t length = kernel_.length;
    const int64_t inner = kernel_.inner;
    const int64_t count = kernel_.count;
    const Ordinal<T> flipped = flip();
    int64_t held = 0;
    Ordinal<T> worst = ~Ordinal<T>{0};
    for (int64_t position = 0; position < length; ++position) {
      const Ordinal<T> rank = ordinal_of(keys[position * inner]) ^ flipped;
      if (rank >= worst && held >= count) continue;
      if (held == room_) {
        std::nth_element(candidates, candidates + count - 1, candidates + held);
        worst = candidates[count - 1].rank;
        held = count;
      }
      candidates[held++] = {rank, static_cast<Position>(position)};
    }
    if (count < held) std::nth_element(candidates, candidates + count - 1, candidates + held);
    std::sort(candidates, candidates + count);
    return candidates;
  }

  // A stable pass for each byte in which the ranks differ, from the lowest.
  const Candidate* sort_by_digits(const T* keys, Candidate* from) const {
    const int64_t length = kernel_.length;
    const int64_t inner = kernel_.inner;
    const Ordinal<T> flipped = flip();
    const auto digit = [](const Candidate& of, size_t place) { return static_cast<uint8_t>(of.rank >> (8 * place)); };
    std::array<std::array<Position, 256>, sizeof(T)> counts{};
    for (int64_t position = 0; position < length; ++position) {
      const Candidate candidate = {ordinal_of(keys[position * inner]) ^ flipped, static_cast<Position>(position)};
      from[position] = candidate;
      for (size_t place = 0; place < sizeof(T); ++place) ++counts[place][digit(candidate, place)];
    }
    Candidate* to = from + length;
    for (size_t place = 0; place < sizeof(T); ++place) {
      std::array<Position, 256>& next = counts[place];
      if (std::cmp_equal(next[digit(*from, place)], length)) continue;
      Position start = 0;
      for (Position& count : next) start += std::exchange(count, start);
      for (int64_t i = 0; i < length; ++i) to[next[digit(from[i], place)]++] = from[i];
      std::swap(from, to);
    }
    return from;
  }

  TopKernel kernel_;
  Pool& pool_;
  Address<T> keys_;
  Address<int64_t> positions_;
  bool sorts_digits_;
  int64_t room_;
};

template <class T>
using TopOfShortLines = Top<T, uint32_t>;
template <class T>
using TopOfLongLines = Top<T, uint64_t>;

}  // namespace

std::unique_ptr<Runner> prepare(const TopKernel& kernel, const Binding& binding) {
  if (kernel.length <= std::numeric_limits<uint32_t>::max()) {
    return prepare_for<TopOfShortLines>(kernel.dtype, kernel, binding);
  }
  return prepare_for<TopOfLongLines>(kernel.dtype, kernel, binding);
}

}  // namespace gradc::cpu
