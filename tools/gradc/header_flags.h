// --header and --no-header, for any command that reads tables.
#pragma once

#include <optional>
#include <vector>

#include "command.h"

namespace gradc::cli {

struct HeaderFlags {
  bool header = false;
  bool no_header = false;

  std::vector<Flag> flags() {
    return {{"--header", &header, "", "Take a table's first row as its heading, even if it is numbers"},
            Flag{"--no-header", &no_header, "", "Take a table's first row of numbers as data, even if it is 0,1,2"}
                .excludes("--header")};
  }

  std::optional<bool> value() const { return header || no_header ? std::optional(header) : std::nullopt; }
};

}  // namespace gradc::cli
