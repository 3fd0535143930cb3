// The arithmetic that plans a Fourier transform.
#pragma once

#include <array>
#include <complex>
#include <cstdint>
#include <numbers>
#include <vector>

namespace gradc {

// exp(2 pi i turns / period). Whole quarter turns are exact.
inline std::complex<double> root_of_unity(int64_t turns, int64_t period) {
  constexpr std::array<std::complex<double>, 4> kQuarters = {{{1, 0}, {0, 1}, {-1, 0}, {0, -1}}};
  const int64_t quarters = 4 * (turns % period + period);
  const double rest = static_cast<double>(quarters % period) / static_cast<double>(period);
  return kQuarters[quarters / period % 4] * std::polar(1.0, rest * std::numbers::pi / 2);
}

// In rising order, with repeats.
inline std::vector<int64_t> prime_factors(int64_t number) {
  std::vector<int64_t> primes;
  for (int64_t factor = 2; factor * factor <= number; ++factor) {
    for (; number % factor == 0; number /= factor) primes.push_back(factor);
  }
  if (number > 1) primes.push_back(number);
  return primes;
}

}  // namespace gradc
