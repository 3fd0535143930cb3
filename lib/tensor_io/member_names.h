// Tensors' names as the names of files, in a folder or an archive.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace gradc {

// Percent signs stand for what a file name cannot hold, or should not: a separator, a control or a leading dot.
std::string escape_name(std::string_view name);
std::string unescape_name(std::string_view escaped);

inline std::filesystem::path member_path(const std::filesystem::path& folder, std::string_view name) {
  return folder / (escape_name(name) + ".npy");
}

}  // namespace gradc
