// A random order of rows that is computed and not stored, so that it takes no memory and a run can resume anywhere in
// it.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace gradc::train {

class Shuffle {
 public:
  Shuffle() = default;  // Keeps the order.
  Shuffle(int64_t rows, uint64_t seed, std::string_view purpose);

  int64_t operator[](int64_t position) const;

 private:
  uint64_t rows_ = 0;
  int half_bits_ = 0;
  std::vector<int64_t> keys_;
};

}  // namespace gradc::train
