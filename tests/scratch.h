// Scratch files and checks on errors, for the tests of the file formats.
#pragma once

#include <doctest/doctest.h>

#include <cstdlib>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "support/error.h"
#include "support/files.h"
#include "support/temporary_folder.h"

namespace gradc {

using Reals = std::vector<double>;

class ScratchFolder : public TemporaryFolder {
 public:
  ScratchFolder() : TemporaryFolder("test") {}

  std::filesystem::path operator/(const std::string& name) const { return path() / name; }
  std::filesystem::path write(const std::string& name, std::string_view bytes) const {
    write_file(path() / name, bytes);
    return path() / name;
  }
};

inline std::string bytes_of(const std::filesystem::path& path) { return std::string(map_file(path).text()); }

inline void check_fails(const std::function<void()>& work, const std::string& part,
                        ErrorKind kind = ErrorKind::BadInput) {
  INFO("expected an error with: ", part);
  try {
    work();
    FAIL_CHECK("there was none");
  } catch (const Error& error) {
    const std::string message = error.what();
    CHECK_MESSAGE(message.find(part) != std::string::npos, message);
    CHECK(error.kind() == kind);
  }
}

}  // namespace gradc
