// gradc import
#include "command.h"
#include "gguf/gguf_model.h"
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
    return {{"MODEL", &source_, "", "The ONNX or GGUF file"},
            {"--out", &out_, "FILE", "The graph file to write. ONNX weights take the same name, with .safetensors"},
            {"--overwrite", &overwrite_, "", "Replace a graph, and its weights, even if they were edited"},
            {"--json", &json_, "", "Print the summary as JSON"}};
  }

  ExitStatus run() override {
    if (out_.empty()) fail("import needs --out, such as --out graph.json");
    if (std::filesystem::path(out_).extension() != ".json") fail("--out takes a .json file, not {}", in_quotes(out_));
    check_output("--out", out_);
    const FileBytes bytes = map_file(source_);
    const std::optional<gguf::Imported> in_place =
        gguf::looks_like_model(bytes, source_) ? std::optional(gguf::import_model(bytes, source_, out_)) : std::nullopt;
    const Case model = in_place ? in_place->model : Case{onnx::import_model(bytes, source_, onnx::DeadNodes::Dropped)};
    within(printable(source_), [&] { check_ops(model, find_op); });
    if (in_place) write_imported_graph(in_place->graph, out_, overwrite_);
    const std::optional<std::filesystem::path> weights =
        in_place ? std::nullopt : write_packed_model(model, out_, overwrite_);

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
                         "Convert an ONNX or GGUF model to a graph file",
                         {"gradc import model.onnx --out graph.json", "gradc import model.gguf --out graph.json"}};

}  // namespace gradc::cli
