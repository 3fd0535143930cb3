#include "load/load_model.h"

#include "load/tensor_formats.h"
#include "model/graph_file.h"
#include "onnx/import/importer.h"
#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace gradc {
namespace {

namespace fs = std::filesystem;

Case load_file(const fs::path& path, Case (*parse)(const Json&, const fs::path&)) {
  const FileBytes bytes = map_file(path);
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

}  // namespace gradc
