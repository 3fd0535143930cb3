// Deflate streams, through zlib.
#pragma once

#include <cstdint>

#include "support/files.h"

namespace gradc {

constexpr std::string_view kGzipMagic = "\x1f\x8b";

// Fails past kMaxStreamBytes.
FileBytes gunzip(const FileBytes& compressed);

// A bare stream, as a zip archive holds it, that must give exactly `size` bytes.
FileBytes inflate_exactly(const FileBytes& compressed, uint64_t size);

// The CRC-32 of `bytes`, continuing from that of the bytes before them.
uint32_t checksum(std::span<const std::byte> bytes, uint32_t before = 0);

}  // namespace gradc
