#include "load/load.h"

#include <mutex>
#include <vector>

#include "gguf/gguf_model.h"
#include "model/graph_file.h"
#include "onnx/file/file.h"
#include "onnx/import/importer.h"
#include "onnx/operators/table.h"
#include "support/error.h"
#include "support/files.h"
#include "support/text.h"
#include "tensor_io/format.h"

namespace gradc {
namespace {

namespace fs = std::filesystem;

Case load_file(const fs::path& path, Case (*parse)(const Json&, const fs::path&)) {
  const FileBytes bytes = map_file(path);
  if (gguf::looks_like_model(bytes, path)) return gguf::import_model(bytes, path, path).model;
  if (!onnx::looks_like_model(bytes, path)) {
    return within(printable(path.native()), [&] { return parse(parse_json(bytes.text()), path); });
  }
  Model model = onnx::import_model(bytes, path, onnx::DeadNodes::Kept);
  protect_files_of(model);
  return {std::move(model)};
}

// What a case names is never a case itself, so there can be no cycle.
Case parse_graph_or_case(const Json& json, const fs::path& path) {
  const std::optional<fs::path> named = model_of_case(json, path);
  return named ? parse_case_for(load_file(*named, parse_graph), json, path) : parse_graph(json, path);
}

}  // namespace

Case load_model(const fs::path& path) {
  join_tensor_formats();
  return load_file(path, parse_graph_or_case);
}

Case parse_model(const Json& json, const fs::path& path) {
  join_tensor_formats();
  return within(printable(path.native()), [&] { return parse_graph_or_case(json, path); });
}

const Op& find_op(std::string_view name) {
  if (const Op* op = onnx::find_any_op(name)) return *op;
  std::vector<std::string_view> names;
  for (const Op* op : onnx::defined_ops()) names.emplace_back(op->name);
  for (const OpFamily& family : op_families()) {
    for (const Op& op : family.ops) names.emplace_back(op.name);
  }
  fail("unknown op {}{}", in_quotes(name), suggestion(name, names));
}

void join_tensor_formats() {
  static const TensorFormat kTensorProtoFormat{".pb", {".pb"}, nullptr, open_single<onnx::decode_tensor>};
  static std::once_flag joined;
  std::call_once(joined, add_tensor_format, std::cref(kTensorProtoFormat));
}

}  // namespace gradc
