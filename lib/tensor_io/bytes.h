// Integers and arrays as binary files store them. Every read is checked against the end of the file.
#pragma once

#include <cstdint>
#include <string>

#include "support/files.h"
#include "tensor/tensor.h"

namespace gradc {

[[noreturn]] void fail_cut_short(uint64_t needed, uint64_t offset, uint64_t left);

class ByteReader {
 public:
  // Fails when `position` is past the end.
  explicit ByteReader(FileBytes bytes, uint64_t position = 0);

  FileBytes take(uint64_t count);
  void skip(uint64_t count) { take(count); }
  uint64_t little_endian(size_t width);
  uint64_t big_endian(size_t width);
  FileBytes rest() { return take(remaining()); }
  size_t remaining() const { return bytes_.size - position_; }

 private:
  FileBytes bytes_;
  size_t position_ = 0;
};

void append_little_endian(uint64_t value, size_t width, std::string& bytes);

struct ArrayLayout {
  DType dtype = DType::F32;
  Shape shape{};
  bool big_endian = false;
  bool column_major = false;
  bool is_u64 = false;  // Read as I64, where each value fits.
};

// The array that fills `bytes` exactly. It shares them unless they must be aligned, swapped or reordered.
Tensor decode_array(const FileBytes& bytes, const ArrayLayout& layout);
// The same for the bytes at `offset` in a file that has no header for them.
Tensor read_bare_array(const std::filesystem::path& path, int64_t offset, const ArrayLayout& layout);

}  // namespace gradc
