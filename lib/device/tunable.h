// What a device offers, beside Device, if measuring can choose the tiles of its products better than its own table.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "device/plan.h"

namespace gradc {

struct TileChoice {
  std::string tile;    // As the device names it.
  int64_t splits = 1;  // Of the summed axis, among workgroups.
  bool operator==(const TileChoice&) const = default;
};

// By the name of a product: its dtype, its sizes and the way that its operands lie.
using TileChoices = std::map<std::string, TileChoice>;

struct TileOptions {
  std::string product;
  std::vector<TileChoice> tiles;  // Each that fits, with the splits that the table would give it.
  std::vector<int64_t> splits;    // Others that are worth a try.
};

class Tunable {
 public:
  virtual ~Tunable() = default;

  // By the number of each kernel that is run in tiles.
  virtual std::map<size_t, TileOptions> tile_options(const Plan& plan) const = 0;
  // They start as those in the tuning file. A change applies to later recordings.
  virtual const TileChoices& tile_choices() const = 0;
  virtual void set_tile_choices(TileChoices choices) = 0;
  // That of this device and driver, whether or not it exists.
  virtual const std::filesystem::path& tuning_file() const = 0;
  // Adds these to the file, beside whatever it holds by now.
  virtual void keep_tile_choices(const TileChoices& choices) const = 0;
};

}  // namespace gradc
