// The tiles that were measured to be best, in one file for each device and driver.
#pragma once

#include "backends/vulkan/adapter.h"
#include "device/tunable.h"

namespace gradc::vulkan {

// Beside the shader cache, or empty where there is none. A device under `limits` counts as another.
std::filesystem::path tuning_file_of(const Adapter& adapter, const std::string& limits);

// Empty if there is no such file. One that is damaged is an error, since it decides the bits of results.
TileChoices read_tuning_file(const std::filesystem::path& path);
// Several processes may do so at once, and none loses its choices.
void add_to_tuning_file(const std::filesystem::path& path, const Adapter& adapter, TileChoices choices);

}  // namespace gradc::vulkan
