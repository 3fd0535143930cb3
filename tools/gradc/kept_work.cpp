#include "kept_work.h"

#include <algorithm>
#include <array>
#include <string_view>

namespace gradc::cli {

void check_results_replace_no_work(Command& command) {
  constexpr std::array<std::string_view, 4> kResultFlags = {"--out", "--profile", "--report", "--junit"};
  for (const Flag& flag : command.flags()) {
    if (std::ranges::count(kResultFlags, flag.name) > 0) check_holds_no_work(flag.name, flag.value().as_string());
  }
}

}  // namespace gradc::cli
