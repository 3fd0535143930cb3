// A user's shell command, run on one candidate graph after another in a scratch folder.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "model/model.h"
#include "support/temporary_folder.h"

namespace gradc::cli {

class UserCheck {
 public:
  explicit UserCheck(std::string command);  // {} stands for the graph's file, which otherwise goes last.

  // As a shell reports it. Once `should_stop` says so, the command is killed and there is none.
  std::optional<int> status_on(const Case& model, const std::function<bool()>& should_stop) const;

 private:
  std::string command_;
  TemporaryFolder folder_{"shrink"};
  std::filesystem::path file_ = folder_.path() / "candidate.json";
};

}  // namespace gradc::cli
