// A Feistel network permutes the numbers of some even width, and is applied again until it lands on a row.
#include "train/shuffle.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "model/random.h"

namespace gradc::train {
namespace {

constexpr int64_t kRounds = 8;
constexpr int kFewestHalfBits = 4;  // A narrower network reaches too few of the orders.

uint64_t scramble(uint64_t bits) {
  constexpr uint64_t kGolden = 0x9e3779b97f4a7c15U;
  bits *= kGolden;
  return (bits ^ (bits >> 32)) * kGolden;
}

}  // namespace

Shuffle::Shuffle(int64_t rows, uint64_t seed, std::string_view purpose)
    : rows_(rows),
      half_bits_(std::max(static_cast<int>(std::bit_width(rows_) + 1) / 2, kFewestHalfBits)),
      keys_(draw_random({source::Random::Kind::Uniform, 0, 0x1p52}, DType::I64, {kRounds}, seed, purpose).integers()) {}

int64_t Shuffle::operator[](int64_t position) const {
  if (keys_.empty()) return position;
  auto row = static_cast<uint64_t>(position);
  do {
    uint64_t high = row >> half_bits_;
    uint64_t low = row ^ (high << half_bits_);
    for (const uint64_t key : keys_) high = std::exchange(low, high ^ (scramble(low + key) >> (64 - half_bits_)));
    row = high << half_bits_ | low;
  } while (row >= rows_);
  return static_cast<int64_t>(row);
}

}  // namespace gradc::train
