// gradc ops
#include "command.h"
#include "onnx/operators/table.h"
#include "output.h"
#include "support/json.h"
#include "support/text.h"

namespace gradc::cli {
namespace {

std::string onnx_heading() {
  return fmt::format("ONNX: {} operators, to opset {}", onnx::supported_operators().size(), onnx::kLatestOpset);
}

std::string onnx_names() {
  constexpr size_t kWidth = 100;
  std::string text;
  std::string line = " ";
  for (const onnx::SupportedOperator& imported : onnx::supported_operators()) {
    if (line.size() + imported.name.size() >= kWidth) text += std::exchange(line, " ") + "\n";
    line += " " + imported.name;
  }
  return styled(Style::Bold, onnx_heading()) + "\n" + text + line + "\n";
}

std::string onnx_table() {
  std::vector<std::vector<std::string>> rows;
  for (onnx::SupportedOperator& imported : onnx::supported_operators()) {
    for (std::string& op : imported.becomes) {
      if (op.starts_with(onnx::kOpPrefix)) op += fmt::format("({})", format_signature(*onnx::find_any_op(op)));
    }
    rows.push_back({"", imported.name, join(imported.becomes, ", or ")});
  }
  return styled(Style::Bold, onnx_heading()) + "\n" + format_table(rows);
}

std::string as_text() {
  std::string text;
  for (const OpFamily& family : op_families()) {
    text += styled(Style::Bold, family.name) + "\n";
    std::vector<std::vector<std::string>> rows;
    for (const Op& op : family.ops)
      rows.push_back({"", fmt::format("{}({})", op.name, format_signature(op)), std::string(op.summary)});
    text += format_table(rows) + "\n";
  }
  return text + onnx_names();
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
  Json::Array operators;
  for (const onnx::SupportedOperator& imported : onnx::supported_operators()) {
    operators.emplace_back(Json::Object{{"name", imported.name},
                                        {"becomes", Json::Array(imported.becomes.begin(), imported.becomes.end())}});
  }
  return Json::Object{{"ops", ops}, {"onnx", Json::Object{{"opset", onnx::kLatestOpset}, {"operators", operators}}}};
}

class Ops : public Command {
 public:
  std::vector<Flag> flags() override {
    return {{"--json", &json_, "", "Print the table as JSON"},
            {"--onnx", &onnx_, "", "List the ONNX operators, and the op that each becomes"},
            {"--markdown", &markdown_, "", "Print it as in the manual"}};
  }

  ExitStatus run() override {
    write_output(json_ ? as_json().dump() + "\n" : (markdown_ ? as_markdown() : (onnx_ ? onnx_table() : as_text())));
    return ExitStatus::Success;
  }

 private:
  bool json_ = false;
  bool onnx_ = false;
  bool markdown_ = false;
};

}  // namespace

const CommandRow kOps{"ops",
                      make_command<Ops>,
                      "List the ops, with their arguments and attributes",
                      {"gradc ops", "gradc ops --onnx", "gradc ops --json"}};

}  // namespace gradc::cli
