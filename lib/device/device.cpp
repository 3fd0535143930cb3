#include "device/device.h"

#include <algorithm>

#include "support/mapped_pages.h"

namespace gradc {

void Device::write_together(std::span<const Upload> uploads) {
  for (const Upload& upload : uploads) write(upload.target, upload.bytes);
}

void write_in_batches(Device& device, std::span<const Upload> uploads) {
  constexpr size_t kBatchBytes = size_t{16} << 20;
  std::vector<Upload> batch;
  size_t room = kBatchBytes;
  const auto send = [&] {
    device.write_together(batch);
    for (const Upload& sent : batch) release_pages(sent.bytes);
    batch.clear();
    room = kBatchBytes;
  };
  for (Upload rest : uploads) {
    while (!rest.bytes.empty()) {
      const size_t bytes = std::min(rest.bytes.size(), room);
      batch.push_back({rest.target, rest.bytes.first(bytes)});
      rest = {{rest.target.storage, rest.target.offset + static_cast<int64_t>(bytes)}, rest.bytes.subspan(bytes)};
      room -= bytes;
      if (room == 0) send();
    }
  }
  if (!batch.empty()) send();
}

}  // namespace gradc
