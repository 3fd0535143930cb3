// Read-only maps of files, whose pages can be handed back so that reading a large file does not fill the process.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace gradc {

// Null, with errno set, on a failure.
std::shared_ptr<std::byte> map_pages(int descriptor, size_t size);

// If `bytes` lie in such a map, unmaps their pages until they are next read. Other memory is left alone.
void release_pages(std::span<const std::byte> bytes);

}  // namespace gradc
