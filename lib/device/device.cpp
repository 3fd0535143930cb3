#include "device/device.h"

#include <algorithm>

#include "support/mapped_pages.h"

namespace gradc {

std::unique_ptr<Storage> Device::hold(const Tensor& contents) {
  constexpr int64_t kLargestPiece = int64_t{16} << 20;
  const int64_t bytes = contents.byte_size();
  std::unique_ptr<Storage> storage = allocate(bytes);
  for (int64_t done = 0; done < bytes; done += kLargestPiece) {
    const auto piece = contents.bytes().subspan(done, std::min(bytes - done, kLargestPiece));
    write({storage.get(), done}, piece);
    release_pages(piece);
  }
  return storage;
}

}  // namespace gradc
