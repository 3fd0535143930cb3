#include "tensor_io/bytes.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors share their bytes with little-endian files");

// In column-major order the first axis moves fastest.
void copy_from_column_major(const std::byte* source, Tensor& target) {
  const Shape& shape = target.shape();
  const int64_t width = size_of(target.dtype());
  std::vector<int64_t> strides(shape.size(), width);
  for (size_t axis = 1; axis < shape.size(); ++axis) strides[axis] = strides[axis - 1] * shape[axis - 1];
  Shape position(shape.size(), 0);
  int64_t offset = 0;
  for (int64_t i = 0; i < target.size(); ++i) {
    std::memcpy(target.mutable_bytes().data() + i * width, source + offset, width);
    for (size_t axis = shape.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++position[axis] < shape[axis]) break;
      offset -= strides[axis] * shape[axis];
      position[axis] = 0;
    }
  }
}

Tensor copy_array(const FileBytes& bytes, const ArrayLayout& layout) {
  Tensor result(layout.dtype, layout.shape);
  std::byte* target = result.mutable_bytes().data();
  if (layout.column_major) {
    copy_from_column_major(bytes.data.get(), result);
  } else {
    std::copy_n(bytes.data.get(), bytes.size, target);
  }
  if (layout.big_endian) {
    const size_t width = size_of(layout.dtype);
    for (size_t i = 0; i < bytes.size; i += width) std::reverse(target + i, target + i + width);
  }
  if (layout.dtype == DType::Bool) {
    for (std::byte& value : result.mutable_bytes()) value = std::min(value, std::byte{1});
  }
  return result;
}

}  // namespace

void fail_cut_short(uint64_t needed, uint64_t offset, uint64_t left) {
  fail("the file is cut short or damaged: it needs {} bytes at offset {}, but only {} follow", needed, offset, left);
}

ByteReader::ByteReader(FileBytes bytes, uint64_t position) : bytes_(std::move(bytes)) { skip(position); }

FileBytes ByteReader::take(uint64_t count) {
  if (count > remaining()) fail_cut_short(count, position_, remaining());
  position_ += count;
  return bytes_.part(position_ - count, count);
}

uint64_t ByteReader::little_endian(size_t width) {
  uint64_t value = 0;
  std::memcpy(&value, take(width).data.get(), width);
  return value;
}

uint64_t ByteReader::big_endian(size_t width) { return __builtin_bswap64(little_endian(width)) >> (64 - 8 * width); }

void append_little_endian(uint64_t value, size_t width, std::string& bytes) {
  bytes.append(reinterpret_cast<const char*>(&value), width);
}

Tensor decode_array(const FileBytes& bytes, const ArrayLayout& layout) {
  if (layout.shape.size() > kMaxRank) fail("rank {} is past the limit of {}", layout.shape.size(), kMaxRank);
  const size_t width = size_of(layout.dtype);
  const size_t needed = element_count(layout.shape) * width;
  if (bytes.size != needed) {
    fail("the header promises {}, which is {} bytes, but the data has {}: the file is {}",
         format_type(layout.dtype, layout.shape), needed, bytes.size,
         bytes.size < needed ? "cut short or damaged" : "damaged");
  }
  const std::byte* start = bytes.data.get();
  const bool usable = reinterpret_cast<uintptr_t>(start) % width == 0 && !(layout.big_endian && width > 1) &&
                      !(layout.column_major && layout.shape.size() > 1) &&
                      !(layout.dtype == DType::Bool &&
                        std::any_of(start, start + bytes.size, [](std::byte value) { return value > std::byte{1}; }));
  Tensor result = usable ? Tensor(layout.dtype, layout.shape, bytes.data) : copy_array(bytes, layout);
  for (int64_t i = 0; layout.is_u64 && i < result.size(); ++i) {
    const int64_t value = result.at(i).integer;
    if (value < 0) fail("element {} is {}, which i64 cannot hold", i, static_cast<uint64_t>(value));
  }
  return result;
}

Tensor read_bare_array(const std::filesystem::path& path, int64_t offset, const ArrayLayout& layout) {
  const size_t size = element_count(layout.shape) * size_of(layout.dtype);
  const FileBytes bytes = map_part(path, offset, size);
  return within(printable(path.native()), [&] {
    if (bytes.size < size) fail_cut_short(size, offset, bytes.size);
    return decode_array(bytes, layout);
  });
}

}  // namespace gradc
