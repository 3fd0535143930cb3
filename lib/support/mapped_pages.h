// Read-only maps of files, whose pages can be handed back so that reading a large file does not fill the process.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>

#include "support/error.h"

namespace gradc {

class Descriptor;

// A map shows its file as it is now, so one that is still held is shared.
std::shared_ptr<std::byte> map_pages(const Descriptor& file, size_t size, const std::filesystem::path& path);

// If `bytes` lie in such a map, unmaps their pages until they are next read, and fails if the file has been cut
// short. Other memory is left alone.
void release_pages(std::span<const std::byte> bytes);

// Reading a page that its file no longer has raises SIGBUS, from which nothing can be thrown. After this call, the
// process tells `report` and exits with the error's status.
void exit_when_a_map_is_cut_short(std::function<void(const Error&)> report);

}  // namespace gradc
