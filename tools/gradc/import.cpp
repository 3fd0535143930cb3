// gradc import
#include "command.h"
#include "load/load.h"
#include "model/elaborate.h"
#include "model/packed_model.h"
#include "onnx/import/importer.h"
#include "output.h"
#include "support/file_guard.h"
#include "support/text.h"

namespace gradc::cli {
namespace {

class Import : public Command {
 public:
  std::vector<Flag> flags() override {
    return {{"MODEL", &source_, "", "The ONNX file"},
            {"--out", &out_, "FILE", "The graph file to write. Its weights take the same name, with .safetensors"},
            {"--overwrite", &overwrite_, "", "Replace a graph, and its weights, even if they were edited"},
            {"--json", &json_, "", "Print the summary as JSON"}};
  }

  ExitStatus run() override {
    if (out_.empty()) fail("import needs --out, such as --out graph.json");
    if (std::filesystem::path(out_).extension() != ".json") fail("--out takes a .json file, not {}", in_quotes(out_));
    check_output("--out", out_);
    const Case model{onnx::import_model(map_file(source_), source_, onnx::DeadNodes::Dropped)};
    within(printable(source_), [&] { check_ops(model, find_op); });
    const std::optional<std::filesystem::path> weights = write_packed_model(model, out_, overwrite_);

    int64_t params = 0;
    for (const TensorDecl& tensor : model.tensors) {
      if (tensor.role == Role::Param) params += element_count(resolve_extents(tensor.shape, model.dims));
    }
    if (json_) {
      const Json::Object summary = {{"graph", out_},
                                    {"weights", weights ? Json(weights->native()) : Json()},
                                    {"nodes", model.nodes.size()},
                                    {"param_elements", params}};
      write_output(Json(summary).dump() + "\n");
    } else {
      write_output(fmt::format("wrote {}{}: {} nodes, {} numbers in params\n", printable(out_),
                               weights ? " and " + printable(weights->native()) : "", model.nodes.size(), params));
    }
    return ExitStatus::Success;
  }

 private:
  std::string source_;
  std::string out_;
  bool overwrite_ = false;
  bool json_ = false;
};

}  // namespace

const CommandRow kImport{"import",
                         make_command<Import>,
                         "Convert an ONNX model to a graph file, with its weights beside it",
                         {"gradc import model.onnx --out graph.json"}};

}  // namespace gradc::cli
