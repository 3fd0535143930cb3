// The IDX format of MNIST and its kin: two zero bytes, a type, a rank, then big-endian sizes and values.
#include <optional>

#include "support/error.h"
#include "tensor_io/bytes.h"
#include "tensor_io/format.h"

namespace gradc {
namespace {

std::optional<DType> dtype_in(std::string_view bytes) {
  if (bytes.size() < 3 || bytes[0] != 0 || bytes[1] != 0) return std::nullopt;
  switch (bytes[2]) {
    case 0x08: return DType::U8;
    case 0x09: return DType::I8;
    case 0x0b: return DType::I16;
    case 0x0c: return DType::I32;
    case 0x0d: return DType::F32;
    case 0x0e: return DType::F64;
    default: return std::nullopt;
  }
}

bool looks_like_idx(std::string_view bytes) { return dtype_in(bytes).has_value(); }

Tensor decode_idx(const FileBytes& bytes) {
  const std::optional<DType> dtype = dtype_in(bytes.text());
  if (!dtype) fail("this is not an IDX file: it does not start with two zero bytes and a known type");
  ByteReader reader(bytes, 3);
  Shape shape(reader.big_endian(1));
  for (int64_t& size : shape) size = static_cast<int64_t>(reader.big_endian(4));
  return decode_array(reader.rest(), {.dtype = *dtype, .shape = shape, .big_endian = true});
}

}  // namespace

const TensorFormat kIdxFormat{"IDX", {"-ubyte", ".idx"}, looks_like_idx, open_single<decode_idx>};

}  // namespace gradc
