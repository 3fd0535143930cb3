#include "regression/onnx_case.h"

#include <algorithm>

#include "load/load_model.h"
#include "support/error.h"
#include "support/text.h"
#include "tensor_io/tensor_file.h"

namespace gradc {
namespace {

namespace fs = std::filesystem;

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

fs::path data_set(size_t index) { return fmt::format("test_data_set_{}", index); }

// Each name with its file, relative to `folder`. Names past the last file are left out.
Json::Object files_for(const std::vector<std::string>& names, std::string_view kind, const fs::path& folder,
                       const fs::path& set) {
  Json::Object files;
  for (size_t i = 0;; ++i) {
    const fs::path file = set / fmt::format("{}_{}.pb", kind, i);
    if (!is_there(folder / file)) return files;
    if (i >= names.size()) fail("{}: the model has only {} {}s", printable((folder / file).native()), i, kind);
    const DType dtype = read_tensor(folder / file, "").dtype();
    files.emplace_back(names[i], Json::Object{{"file", file.native()}, {"dtype", name_of(dtype)}});
  }
}

}  // namespace

bool has_onnx_data_sets(const fs::path& path) { return is_there(path.parent_path() / data_set(0)); }

Case load_onnx_case(const fs::path& path) {
  Case model = load_model(path);
  const fs::path folder = path.parent_path();
  std::vector<std::string> inputs;
  for (const TensorDecl& tensor : model.tensors) {
    if (tensor.role == Role::Input) inputs.push_back(tensor.name);
  }
  for (size_t i = 0; is_there(folder / data_set(i)); ++i) {
    Json::Object outputs = files_for(model.outputs, "output", folder, data_set(i));
    if (outputs.empty()) fail("{} has no output_0.pb", printable((folder / data_set(i)).native()));
    model.steps.emplace_back(Json::Object{{"set", files_for(inputs, "input", folder, data_set(i))},
                                          {"expect", Json::Object{{"outputs", std::move(outputs)}}}});
  }
  return model;
}

}  // namespace gradc
