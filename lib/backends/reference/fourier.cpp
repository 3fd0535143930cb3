#include "backends/reference/fourier.h"

#include <complex>
#include <vector>

#include "support/roots_of_unity.h"
#include "support/threads.h"

namespace gradc::reference {
namespace {

using Spectrum = std::vector<std::complex<double>>;

// The transform of x[first], x[first + stride], ... is a sum over the transforms of its interleaved parts.
Spectrum spectrum_of(const Spectrum& x, const Spectrum& roots, size_t first, size_t stride) {
  const size_t length = x.size() / stride;
  if (length == 1) return {x[first]};
  size_t parts = 2;
  while (length % parts != 0) ++parts;
  Spectrum y(length);
  for (size_t part = 0; part < parts; ++part) {
    const Spectrum of_part = spectrum_of(x, roots, first + part * stride, stride * parts);
    for (size_t k = 0; k < length; ++k) y[k] += of_part[k % of_part.size()] * roots[part * k % length * stride];
  }
  return y;
}

}  // namespace

Array fourier(const prim::Fourier& how, const Array& x, const Shape& shape) {
  Array y(x.dtype(), shape);
  Spectrum roots;
  for (int64_t j = 0; j < how.length; ++j) roots.push_back(root_of_unity(how.is_inverse ? j : -j, how.length));
  const int64_t inner = shape[2];
  for_ranges(shape[0] * inner, 16 * how.length, [&](int64_t first, int64_t end) {
    for (int64_t line = first; line < end; ++line) {
      const auto at = [&](const Array& array, int64_t position, int64_t part) -> double& {
        const Shape& sizes = array.shape();
        return array[((line / inner * sizes[1] + position) * inner + line % inner) * sizes[3] + part].real;
      };
      Spectrum signal(how.length);
      for (int64_t j = 0; j < x.shape()[1]; ++j) signal[j] = {at(x, j, 0), x.shape()[3] == 2 ? at(x, j, 1) : 0};
      const Spectrum spectrum = spectrum_of(signal, roots, 0, 1);
      for (int64_t k = 0; k < shape[1]; ++k) {
        at(y, k, 0) = how.scale * spectrum[k].real();
        if (shape[3] == 2) at(y, k, 1) = how.scale * spectrum[k].imag();
      }
    }
  });
  return y;
}

}  // namespace gradc::reference
