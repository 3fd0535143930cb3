#include "support/temporary_folder.h"

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <string>

#include "support/error.h"

namespace gradc {

TemporaryFolder::TemporaryFolder(std::string_view purpose) {
  std::string name = std::filesystem::temp_directory_path() / fmt::format("gradc-{}-XXXXXX", purpose);
  if (::mkdtemp(name.data()) == nullptr) fail_system("cannot make a temporary folder: {}", std::strerror(errno));
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace gradc
