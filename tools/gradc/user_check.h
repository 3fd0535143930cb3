// A user's shell command, run on one candidate graph after another in a scratch folder.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "model/model.h"

namespace gradc::cli {

class UserCheck {
 public:
  explicit UserCheck(std::string command);  // {} stands for the graph's file, which otherwise goes last.
  UserCheck(const UserCheck&) = delete;
  UserCheck& operator=(const UserCheck&) = delete;
  ~UserCheck();

  // As a shell reports it. Once `should_stop` says so, the command is killed and there is none.
  std::optional<int> status_on(const Case& model, const std::function<bool()>& should_stop) const;

 private:
  std::string command_;
  std::filesystem::path file_;
};

}  // namespace gradc::cli
