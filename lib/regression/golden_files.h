// Where an update puts large values: in NAME.golden, and never in a file that another part of the case names.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "support/json.h"

namespace gradc::regression {

class GoldenFiles {
 public:
  GoldenFiles(const std::filesystem::path& path, const Json& graph);

  // A path from the case's folder, for new values of `part`, which is a step's `expect` or an input. It is the file
  // that `part` has to itself, which a step keeps as others are inserted, or else the first free one of STEM, STEM-2...
  std::string choose(const Json& part, const std::string& stem, std::string_view extension);

 private:
  std::filesystem::path folder_;
  std::string prefix_;
  std::map<std::filesystem::path, int> mentions_;  // By destination.
};

}  // namespace gradc::regression
