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

namespace gradc {

using Reals = std::vector<double>;

class ScratchFolder {
 public:
  ScratchFolder() {
    std::string name = std::filesystem::temp_directory_path() / "gradc-test-XXXXXX";
    REQUIRE(::mkdtemp(name.data()) != nullptr);
    path_ = name;
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() { std::filesystem::remove_all(path_); }

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }
  std::filesystem::path write(const std::string& name, std::string_view bytes) const {
    write_file(path_ / name, bytes);
    return path_ / name;
  }

 private:
  std::filesystem::path path_;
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
