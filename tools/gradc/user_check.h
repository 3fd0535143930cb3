// A user's shell command, run on one candidate graph after another in a scratch folder.
#pragma once

#include <filesystem>
#include <string>

#include "graph/model.h"

namespace gradc::cli {

class UserCheck {
 public:
  explicit UserCheck(std::string command);  // {} stands for the graph's file, which otherwise goes last.
  UserCheck(const UserCheck&) = delete;
  UserCheck& operator=(const UserCheck&) = delete;
  ~UserCheck();

  int status_on(const Model& model) const;  // As a shell reports it.

 private:
  std::string command_;
  std::filesystem::path file_;
};

}  // namespace gradc::cli
