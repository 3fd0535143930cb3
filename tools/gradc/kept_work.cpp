#include "kept_work.h"

#include <algorithm>
#include <array>

#include "model/packed_model.h"
#include "support/error.h"
#include "support/file_set.h"
#include "support/text.h"
#include "train/checkpoint.h"

namespace gradc::cli {

bool holds_work(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored) && !is_appended_to(path) &&
         (train::is_checkpoint(path) || is_imported_weights(path));
}

void check_holds_no_work(std::string_view flag, const std::filesystem::path& path, std::string_view remedy) {
  if (!holds_work(path)) return;
  fail("{} would replace {} {}: name another file, or {}", flag,
       train::is_checkpoint(path) ? "the checkpoint" : "an imported graph's weights,", in_quotes(path.native()),
       remedy);
}

void check_results_replace_no_work(Command& command) {
  constexpr std::array<std::string_view, 4> kResultFlags = {"--out", "--profile", "--report", "--junit"};
  for (const Flag& flag : command.flags()) {
    if (std::ranges::count(kResultFlags, flag.name) > 0) check_holds_no_work(flag.name, flag.value().as_string());
  }
}

}  // namespace gradc::cli
