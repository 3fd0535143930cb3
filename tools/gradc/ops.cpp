// gradc ops
#include "command.h"
#include "ops/op.h"
#include "output.h"
#include "support/text.h"

namespace gradc::cli {
namespace {

std::string as_text() {
  std::string text;
  for (const OpFamily& family : op_families()) {
    text += styled(Style::Bold, family.name) + "\n";
    std::vector<std::vector<std::string>> rows;
    for (const Op& op : family.ops)
      rows.push_back({"", fmt::format("{}({})", op.name, format_signature(op)), std::string(op.summary)});
    text += format_table(rows) + "\n";
  }
  return text;
}

std::string as_markdown() {
  std::string text;
  for (const OpFamily& family : op_families()) {
    text += fmt::format("\n## {}\n\n| op | meaning |\n| --- | --- |\n", family.name);
    for (const Op& op : family.ops)
      text += fmt::format("| `{}({})` | {} |\n", op.name, format_signature(op), op.summary);
  }
  return text;
}

Json as_json() {
  Json::Array ops;
  for (const OpFamily& family : op_families()) {
    for (const Op& op : family.ops) {
      ops.emplace_back(Json::Object{
          {"name", op.name}, {"family", family.name}, {"signature", format_signature(op)}, {"summary", op.summary}});
    }
  }
  return Json::Object{{"ops", ops}};
}

class Ops : public Command {
 public:
  std::string name() const override { return "ops"; }
  std::string summary() const override { return "List the ops, with their arguments and attributes"; }
  std::vector<std::string> examples() const override { return {"gradc ops", "gradc ops --json"}; }
  std::vector<Flag> flags() override {
    return {{"--json", &json_, "", "Print the table as JSON"},
            {"--markdown", &markdown_, "", "Print it as in the manual"}};
  }

  ExitStatus run() override {
    write_output(json_ ? as_json().dump() + "\n" : (markdown_ ? as_markdown() : as_text()));
    return ExitStatus::Success;
  }

 private:
  bool json_ = false;
  bool markdown_ = false;
};

}  // namespace

std::unique_ptr<Command> ops_command() { return std::make_unique<Ops>(); }

}  // namespace gradc::cli
