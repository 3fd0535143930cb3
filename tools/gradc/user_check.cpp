#include "user_check.h"

#include <sys/wait.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "formats/graph_file.h"
#include "quoting.h"
#include "support/error.h"
#include "support/files.h"

namespace gradc::cli {

namespace fs = std::filesystem;

UserCheck::UserCheck(std::string command) : command_(std::move(command)) {
  std::string folder = (fs::temp_directory_path() / "gradc-shrink-XXXXXX").string();
  if (mkdtemp(folder.data()) == nullptr) fail_system("cannot make a scratch folder: {}", std::strerror(errno));
  file_ = fs::path(folder) / "candidate.json";
  const std::string path = shell_word(file_.string());
  if (command_.find("{}") == std::string::npos) command_ += " {}";
  for (size_t at = 0; (at = command_.find("{}", at)) != std::string::npos; at += path.size()) {
    command_.replace(at, 2, path);
  }
}

UserCheck::~UserCheck() {
  std::error_code ignored;
  fs::remove_all(file_.parent_path(), ignored);
}

int UserCheck::status_on(const Model& model) const {
  write_file(file_, format_model(model, file_.parent_path()));
  const int status = std::system(fmt::format("exec </dev/null >/dev/null 2>&1\n{}", command_).c_str());
  if (status == -1) fail_system("cannot run the command: {}", std::strerror(errno));
  const int code = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  if (code == 128 + SIGINT) fail_system("interrupted");
  return code;
}

}  // namespace gradc::cli
