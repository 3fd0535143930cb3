// gradc export
#include <algorithm>

#include "graph_flags.h"
#include "runtime/exported_values.h"
#include "support/file_guard.h"
#include "support/text.h"

namespace gradc::cli {
namespace {

std::string describe_port(const onnx::Draft& draft, const onnx::DraftPort& port) {
  std::vector<Extent> shape = *port.shape;
  std::ranges::replace(shape, Extent(""), Extent("?"));
  return printable(fmt::format("{}  {}{}", draft.names[port.id], name_of(port.dtype), format_extents(shape)));
}

Json ports_as_json(const onnx::Draft& draft, const std::vector<onnx::DraftPort>& ports) {
  Json::Array list;
  for (const onnx::DraftPort& port : ports) {
    Json::Array shape;
    for (const Extent& extent : *port.shape)
      shape.push_back(extent == Extent("") ? Json() : std::visit([](const auto& size) { return Json(size); }, extent));
    list.emplace_back(Json::Object{{"name", draft.names[port.id]}, {"dtype", name_of(port.dtype)}, {"shape", shape}});
  }
  return list;
}

void note_differences(const onnx::ExportedModel& exported) {
  for (const auto& [name, fixed] : exported.fixed)
    show_note(fmt::format("dimension {} is fixed at {}: {}", in_quotes(name), fixed.size, fixed.reason));
  for (const auto& [name, next] : exported.state)
    show_note(fmt::format("state {} is an optional input: to carry it on, feed it the output {}", in_quotes(name),
                          in_quotes(next)));
  if (exported.random_counter) {
    show_note(
        fmt::format("random ops repeat their first draw: count calls in the optional input {}, or use --fresh-random",
                    in_quotes(*exported.random_counter)));
  }
}

class Export : public Command {
 public:
  std::vector<Flag> flags() override {
    const std::vector<Flag> own = {
        {"--out", &out_, "FILE", "The .onnx file to write"},
        {"--output", &options_.outputs, "NAME", "A value to give, in place of the graph's outputs"},
        {"--dim", &graph_.dims, "NAME=N", "Fix a named dimension, which would otherwise stay symbolic"},
        {"--fresh-random", &options_.draws_anew, "", "Have random ops draw anew on each run, and not as gradc would"},
        {"--external-data", &saving_.external_data, "", "Put the weights in FILE.data, as is done anyway past 2 GB"},
        {"--overwrite", &saving_.overwrite, "", "Replace a file that is not from an earlier export"},
        {"--json", &graph_.json, "", "Print the summary as JSON"}};
    return graph_.only({"GRAPH", "--input", "--params", "--seed"}) + own;
  }

  ExitStatus run() override {
    if (out_.empty()) fail("export needs --out, such as --out model.onnx");
    if (std::filesystem::path(out_).extension() != ".onnx") fail("--out takes a .onnx file, not {}", in_quotes(out_));
    check_output("--out", out_);
    const std::shared_ptr<const Model> model = graph_.model();
    const SessionOptions given = graph_.session_options(*model);
    within(printable(graph_.graph), [&] {
      ExportedValues values(model, given);
      options_.dims = values.dims();
      options_.seed = given.seed;
      for (const auto& dim : given.dims) options_.fixed_dims.insert(dim.first);
      const onnx::ExportedModel exported = onnx::export_model(values.model(), values, options_);
      summarise(exported, onnx::save_draft(exported.draft, out_, saving_));
    });
    return ExitStatus::Success;
  }

 private:
  void summarise(const onnx::ExportedModel& exported, const std::optional<std::filesystem::path>& data) const {
    const onnx::Draft& draft = exported.draft;
    int64_t nodes = 0;
    onnx::for_each_node(draft.graph, [&](const onnx::DraftNode& node) { nodes += node.op == "Constant" ? 0 : 1; });
    int64_t bytes = 0;
    for (const onnx::DraftWeight& weight : draft.weights) bytes += weight.bytes();
    note_differences(exported);
    if (graph_.json) {
      Json fixed = Json::Object{};
      for (const auto& [name, dimension] : exported.fixed) fixed.set(name, dimension.size);
      const Json::Object summary = {{"model", out_},
                                    {"external_data", data ? Json(data->native()) : Json()},
                                    {"opset", draft.opset},
                                    {"nodes", nodes},
                                    {"weight_bytes", bytes},
                                    {"inputs", ports_as_json(draft, draft.graph.inputs)},
                                    {"outputs", ports_as_json(draft, draft.graph.outputs)},
                                    {"fixed_dims", fixed}};
      return write_output(Json(summary).dump() + "\n");
    }
    std::string text =
        fmt::format("wrote {}{}: opset {}, {} nodes, {} of weights\n", printable(out_),
                    data ? " and " + printable(data->native()) : "", draft.opset, nodes, format_bytes(bytes));
    for (const onnx::DraftPort& port : draft.graph.inputs)
      text += fmt::format("  input   {}\n", describe_port(draft, port));
    for (const onnx::DraftPort& port : draft.graph.outputs)
      text += fmt::format("  output  {}\n", describe_port(draft, port));
    write_output(text);
  }

  GraphFlags graph_;
  std::string out_;
  onnx::ExportOptions options_;
  onnx::SaveOptions saving_{GRADC_VERSION};
};

}  // namespace

const CommandRow kExport{"export",
                         make_command<Export>,
                         "Write a graph and its params as an ONNX model",
                         {"gradc export graph.json --out model.onnx",
                          "gradc export graph.json --params tuned.safetensors --output logits --out model.onnx"}};

}  // namespace gradc::cli
