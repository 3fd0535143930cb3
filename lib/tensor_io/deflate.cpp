#include "tensor_io/deflate.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>

#include "support/error.h"
#include "tensor_io/bytes.h"

namespace gradc {
namespace {

constexpr size_t kLargestStep = size_t{1} << 30;  // zlib counts in 32 bits.
constexpr size_t kBestRatio = 1032;               // No deflate stream expands by more.

class Inflater {
 public:
  Inflater(std::string_view input, bool is_gzip) : input_(input), is_gzip_(is_gzip) {
    if (inflateInit2(&stream_, is_gzip ? MAX_WBITS + 16 : -MAX_WBITS) != Z_OK)
      fail_system("out of host memory for zlib");
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  // Returns how many bytes it wrote, which is 0 only at the end.
  size_t read(std::span<std::byte> target) {
    const size_t room = std::min(target.size(), kLargestStep);
    stream_.next_out = reinterpret_cast<Bytef*>(target.data());
    stream_.avail_out = room;
    while (!ended_ && stream_.avail_out == room) step();
    return room - stream_.avail_out;
  }

 private:
  void step() {
    const size_t offered = std::min(input_.size(), kLargestStep);
    stream_.next_in = reinterpret_cast<const Bytef*>(input_.data());
    stream_.avail_in = offered;
    const int status = inflate(&stream_, Z_NO_FLUSH);
    input_.remove_prefix(offered - stream_.avail_in);
    if (status == Z_STREAM_END) {
      ended_ = !is_gzip_ || !find_next_member();
      inflateReset(&stream_);
    } else if (status == Z_BUF_ERROR) {
      fail("the compressed data is cut short");
    } else if (status == Z_MEM_ERROR) {
      fail_system("out of host memory for zlib");
    } else if (status != Z_OK) {
      fail("the compressed data is damaged: {}", stream_.msg != nullptr ? stream_.msg : zError(status));
    }
  }

  // Gzip files that were joined end to end are one file, and a tape or a block device pads each with zeros.
  bool find_next_member() {
    input_.remove_prefix(std::min(input_.find_first_not_of('\0'), input_.size()));
    if (!input_.empty() && !input_.starts_with(kGzipMagic))
      fail("the compressed data is damaged: its last {} bytes are not gzip", input_.size());
    return !input_.empty();
  }

  z_stream stream_{};
  std::string_view input_;
  bool is_gzip_;
  bool ended_ = false;
};

}  // namespace

FileBytes gunzip(const FileBytes& compressed) {
  if (compressed.size < 4) fail("the compressed data is cut short");
  const uint64_t stated = ByteReader(compressed, compressed.size - 4).little_endian(4);
  Inflater inflater(compressed.text(), true);
  return collect_bytes(std::min(stated, compressed.size * kBestRatio), kMaxStreamBytes,
                       [&](std::span<std::byte> target) { return inflater.read(target); });
}

FileBytes inflate_exactly(const FileBytes& compressed, uint64_t size) {
  Inflater inflater(compressed.text(), false);
  uint64_t total = 0;
  return collect_bytes(std::min(size, compressed.size * kBestRatio), size, [&](std::span<std::byte> target) {
    const size_t count = inflater.read(target);
    total += count;
    if (total > size || (count == 0 && total < size)) {
      fail("the archive is damaged: the data decompresses to {} than its stated {} bytes",
           total > size ? "more" : "less", size);
    }
    return count;
  });
}

uint32_t checksum(std::span<const std::byte> bytes, uint32_t before) {
  return bytes.empty() ? before : crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

}  // namespace gradc
