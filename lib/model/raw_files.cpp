#include "model/raw_files.h"

#include <algorithm>

#include "support/error.h"
#include "support/file_set.h"
#include "support/text.h"

namespace gradc {

bool lies_beside(const std::filesystem::path& file, const std::filesystem::path& owner) {
  const std::filesystem::path real = destination_of(file);
  const auto holds = [&](const std::filesystem::path& folder) {
    return std::ranges::mismatch(folder, real).in1 == folder.end();
  };
  // What comes through a pipe or /dev/stdin has no folder.
  if (is_appended_to(owner) || is_appended_to(file)) return false;
  return holds(destination_of("." / owner.parent_path())) || holds(destination_of(owner).parent_path());
}

void check_raw_file(const TensorSource& source, const std::filesystem::path& graph) {
  const auto* file = std::get_if<source::File>(&source);
  if (file == nullptr || !file->offset || lies_beside(file->path, graph)) return;
  fail("{} is outside the graph's folder, so its raw bytes are not read: move it there, or save it as a tensor file",
       in_quotes(file->path.native()));
}

}  // namespace gradc
