// What the fuzz targets share. A parser may refuse its input as bad; any other exception is a finding.
#pragma once

#include <cstdint>
#include <cstring>

#include "support/error.h"
#include "tensor_io/format.h"

namespace gradc {

template <class Work>
void allow_bad_input(const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::BadInput) throw;
  }
}

inline FileBytes own_copy_of(const uint8_t* data, size_t size) {
  FileBytes bytes{{new std::byte[size], std::default_delete<std::byte[]>()}, size};
  std::memcpy(bytes.data.get(), data, size);
  return bytes;
}

// Reads every element of every member, so that the sanitizers see a tensor that reaches past its file.
inline int fuzz_tensor_file(const uint8_t* data, size_t size, const std::string& file_name) {
  allow_bad_input([&] {
    for (const Member& member : open_contents(own_copy_of(data, size), file_name).members) {
      allow_bad_input([&] { member.decode().reals(); });
    }
  });
  return 0;
}

}  // namespace gradc
