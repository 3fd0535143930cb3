// gradc generate
#include "generate.h"

#include "output.h"
#include "support/files.h"
#include "support/text.h"

namespace gradc::cli {
namespace {

class Generate : public Command {
 public:
  std::vector<Flag> flags() override {
    return {{"WHAT", &what_, std::string(kChoices), "The file to make"},
            {"--out", &out_, "FILE", "Write it here, and not to standard output"}};
  }

  ExitStatus run() override {
    out_.empty() ? write_output(text()) : write_file(out_, text());
    return ExitStatus::Success;
  }

 private:
  static constexpr std::string_view kChoices = "man|markdown|bash|zsh|fish|schema";

  std::string text() const {
    if (what_ == "man") return man_page();
    if (what_ == "markdown") return markdown_page();
    if (what_ == "bash") return bash_completions();
    if (what_ == "zsh") return zsh_completions();
    if (what_ == "fish") return fish_completions();
    if (what_ == "schema") return json_schema();
    fail("gradc generate takes {}, not {}", kChoices, in_quotes(what_));
  }

  std::string what_;
  std::string out_;
};

}  // namespace

const CommandRow kGenerate{"generate",
                           make_command<Generate>,
                           "Print the man page, shell completions or a JSON Schema for graphs",
                           {"gradc generate schema --out graph.schema.json", "source <(gradc generate bash)"}};

}  // namespace gradc::cli
