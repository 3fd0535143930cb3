// Zip archives, which is what .npz files are: stored or deflated members, with 32- or 64-bit sizes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "support/file_set.h"
#include "support/files.h"

namespace gradc {

constexpr size_t kLongestZipText = 0xffff;  // Of a name or a comment.

struct ZipEntry {
  std::string name;
  uint64_t flags = 0;
  uint64_t method = 0;
  uint64_t crc = 0;
  uint64_t stored_size = 0;
  uint64_t size = 0;
  uint64_t offset = 0;  // Of its local header.

  uint64_t inflated_size() const { return method == 0 ? 0 : size; }
};

bool looks_like_zip(std::string_view bytes);

std::vector<ZipEntry> list_zip(const FileBytes& archive);
std::string_view zip_comment(const FileBytes& archive);

// Fails past the limit on what compressed members may grow to.
void check_inflated_size(uint64_t size);

// Checks the CRC. A stored member shares the archive's bytes.
FileBytes extract_zip(const FileBytes& archive, const ZipEntry& entry);

struct ZipMember {
  std::string name;
  std::vector<std::span<const std::byte>> parts;
};

// Members are stored, each at a multiple of 64 bytes so that it can be used in place.
void add_zip(FileSet& files, const std::filesystem::path& path, const std::vector<ZipMember>& members,
             std::string_view comment);

}  // namespace gradc
