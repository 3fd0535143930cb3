// Models from a file or from the graph builder, and saving the builder's.
#include <nanobind/stl/filesystem.h>

#include "arrays.h"
#include "bindings.h"
#include "gil.h"
#include "load/load.h"
#include "model/elaborate.h"
#include "model/graph_file.h"
#include "model/realize.h"
#include "runtime/kept_files.h"
#include "support/error.h"
#include "support/file_set.h"
#include "support/files.h"
#include "support/hashes.h"
#include "support/text.h"
#include "tensor_io/tensor_file.h"
#include "values.h"

namespace gradc::python {
namespace {

namespace fs = std::filesystem;

constexpr const char* kBuilder = "gradc.Graph";
constexpr const char* kWriterKey = "written_by";
constexpr int64_t kMostInlineElements = 256;

// An input's file is read by the first call that needs it, and the program may change its folder before then.
LoadedModel with_absolute_files(Case model) {
  for (TensorDecl& tensor : model.tensors) {
    if (auto* file = std::get_if<source::File>(&tensor.source)) file->path = fs::absolute(file->path);
  }
  return {std::make_shared<const Case>(std::move(model))};
}

LoadedModel read_model(const fs::path& path) { return with_absolute_files(load_model(path)); }

// `arrays` gives the data of tensors for which `graph` holds a stand-in.
LoadedModel build_model(const nb::dict& graph, const nb::dict& arrays) {
  Case model = parse_model(to_json(graph), kBuilder);
  within(kBuilder, [&] {
    check_ops(model, find_op);
    for (const auto& named : to_tensors(arrays)) {
      TensorDecl& tensor = model.tensors[model.symbol(named.first).index];
      DimBinder binder{model.dims};
      tensor.source = source::Data{realize(spec_of(named.second), tensor, binder, 0)};
      model.dims.merge(binder.dims);
    }
  });
  return with_absolute_files(std::move(model));
}

// Gives a graph file's text an "about" line, by which a later save knows it for as long as nobody edits it.
std::string stamped(std::string_view members) {
  return fmt::format("{{\n  \"about\": \"Written by {} ({:016x})\",{}", kBuilder, fingerprint(members), members);
}

bool is_unedited_graph(const fs::path& path) {
  const FileBytes bytes = peek_file(path);
  const size_t end_of_stamp = bytes.text().find('\n', 2);
  return end_of_stamp != std::string_view::npos && stamped(bytes.text().substr(end_of_stamp)) == bytes.text();
}

bool is_builders_weights(const fs::path& path) {
  const TensorFile file(path);
  return file.metadata().contains(kWriterKey) && file.metadata().at(kWriterKey) == kBuilder;
}

void check_replaceable(const fs::path& path, bool (*is_ours)(const fs::path&), const Model& model, bool overwrite) {
  if (!holds_something(path)) return;
  for (const TensorDecl& tensor : model.tensors) {
    const auto* file = std::get_if<source::File>(&tensor.source);
    if (file != nullptr && is_same_file(file->path, path))
      fail("{}: it is an input, which gives {}", printable(path.native()), in_quotes(tensor.name));
  }
  if (!overwrite && !is_ours(path))
    fail("{}: it is not as {} wrote it, so only overwrite=True replaces it", printable(path.native()), kBuilder);
}

void save_model(const LoadedModel& loaded, const fs::path& path, bool overwrite) {
  if (path.extension() != ".json" && !is_appended_to(path))
    fail("{}: a graph is saved as JSON, so its name must end in .json", printable(path.native()));
  const fs::path weights_path = fs::absolute(path).replace_extension(".weights.safetensors");
  Case model = *loaded.model;
  NamedTensors weights;
  for (TensorDecl& tensor : model.tensors) {
    const auto* data = std::get_if<source::Data>(&tensor.source);
    if (data == nullptr || data->values.size() <= kMostInlineElements) continue;
    weights.emplace_back(tensor.name, data->values);
    tensor.source = source::File{weights_path, tensor.name};
  }
  check_replaceable(path, is_unedited_graph, *loaded.model, overwrite);
  FileSet files;
  if (!weights.empty()) {
    check_replaceable(weights_path, is_builders_weights, *loaded.model, overwrite);
    add_tensors(files, weights_path, weights, {{kWriterKey, kBuilder}});
  }
  files.add(path, stamped(format_model(model, weights_path.parent_path(), NodeStyle::Readable).substr(1)));
  files.commit();
}

}  // namespace

void bind_models(nb::module_& module) {
  nb::class_<LoadedModel>(module, "Model")
      .def_static("read", read_model, nb::call_guard<WithoutGil>())
      .def_static("build", build_model)
      .def("save", save_model, nb::call_guard<WithoutGil>());
}

}  // namespace gradc::python
