// Zip archives, which is what .npz files are: stored or deflated members, with 32- or 64-bit sizes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "support/files.h"

namespace gradc {

struct ZipEntry {
  std::string name;
  uint64_t flags = 0;
  uint64_t method = 0;
  uint64_t crc = 0;
  uint64_t stored_size = 0;
  uint64_t size = 0;
  uint64_t offset = 0;  // Of its local header.
};

bool looks_like_zip(std::string_view bytes);

// Fails when the compressed members together would grow past the limit.
std::vector<ZipEntry> list_zip(const FileBytes& archive);

// Checks the CRC. A stored member shares the archive's bytes.
FileBytes extract_zip(const FileBytes& archive, const ZipEntry& entry);

struct ZipMember {
  std::string name;
  std::vector<std::span<const std::byte>> parts;
};

// Members are stored, each at a multiple of 64 bytes so that it can be used in place.
void write_zip(const std::filesystem::path& path, const std::vector<ZipMember>& members);

}  // namespace gradc
