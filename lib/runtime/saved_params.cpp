#include "runtime/saved_params.h"

#include <algorithm>
#include <map>
#include <set>

#include "support/error.h"
#include "support/text.h"
#include "tensor_io/format.h"

namespace gradc {
namespace {

constexpr const char* kHeadingsKey = "gradc.headings";
constexpr size_t kMissingListed = 8;

// Other state, such as a cache, is meant to start from the graph's own value.
std::set<std::string_view> running_statistics(const Model& model) {
  std::set<std::string_view> names;
  for_each_node(model, [&](const NodeDecl& node) {
    if (node.op != "batch_norm" && node.op != "onnx.BatchNormalization") return;
    for (const Argument& argument : node.args) names.insert(argument.name);
  });
  return names;
}

std::set<std::string_view> required_names(const Model& model) {
  if (model.adapters && model.adapters->given) return {model.adapters->given->begin(), model.adapters->given->end()};
  std::set<std::string_view> names;
  const std::set<std::string_view> statistics = running_statistics(model);
  for (const TensorDecl& tensor : model.tensors) {
    if (tensor.role == Role::Param ? tensor.is_frozen == model.adapters.has_value() : statistics.contains(tensor.name))
      names.insert(tensor.name);
  }
  return names;
}

void add_headings(const Metadata& metadata, Headings& headings) {
  const auto entry = metadata.find(kHeadingsKey);
  if (entry == metadata.end()) return;
  const Json saved = parse_json(entry->second);
  for (const auto& [input, names] : saved.as_object()) {
    std::vector<std::string>& columns = headings[input] = {};
    for (const Json& name : names.as_array()) columns.push_back(name.as_string());
  }
}

Metadata metadata_if_any(const std::filesystem::path& path) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return {};
  try {
    const FileBytes bytes = peek_file(path);
    const bool has_members = looks_like_safetensors(bytes.text()) || bytes.text().starts_with("PK");
    return has_members || path.extension() == ".json" ? TensorFile(path).metadata() : Metadata{};
  } catch (const Error&) {
    return {};  // The call that needs the file reports it.
  }
}

[[noreturn]] void fail_missing(const std::vector<std::string>& paths, std::vector<std::string> missing) {
  if (const size_t count = missing.size(); count > kMissingListed) {
    missing.resize(kMissingListed);
    missing.push_back(fmt::format("and {} more", count - kMissingListed));
  }
  fail("{} lack{} {}{}", printable(join(paths, " and ")), paths.size() == 1 ? "s" : "", join(missing, ", "),
       hint(": give {} again with the rest, or keep the graph's own values with {}", Option::Params,
            Option::PartialParams));
}

}  // namespace

void load_params(const std::vector<std::string>& paths, const Model& model, bool is_partial, SessionOptions& options) {
  if (paths.empty()) return add_headings_of_params(model, options);
  std::vector<TensorFile> files;
  for (const std::string& path : paths) {
    const TensorFile& file = files.emplace_back(path);
    if (std::ranges::none_of(model.tensors, [&](const TensorDecl& tensor) {
          return is_param_or_state(tensor) && file.contains(tensor.name);
        })) {
      fail("{} holds none of the params of {}", printable(path), printable(model.path.string()));
    }
    within(printable(path), [&] { add_headings(file.metadata(), options.tables.headings); });
  }
  std::set<std::string> given;
  for (const auto& supply : options.supplied) given.insert(supply.first);
  const std::set<std::string_view> required = required_names(model);
  std::vector<std::string> missing;
  for (const TensorDecl& tensor : model.tensors) {
    if (!is_param_or_state(tensor) || given.contains(tensor.name)) continue;
    const auto file =
        std::find_if(files.rbegin(), files.rend(), [&](const TensorFile& of) { return of.contains(tensor.name); });
    if (file != files.rend()) {
      options.supplied.push_back({tensor.name, {.source = source::File{paths[files.rend() - file - 1], tensor.name}}});
    } else if (required.contains(tensor.name)) {
      missing.push_back(in_quotes(tensor.name));
    }
  }
  if (!missing.empty() && !is_partial) fail_missing(paths, std::move(missing));
  add_headings_of_params(model, options);
}

void add_headings_of_params(const Model& model, SessionOptions& options) {
  std::map<std::string_view, const TensorSource*> supplied;
  for (const auto& [name, given] : options.supplied) supplied[name] = &given.source;
  std::set<std::string_view> seen;
  for (const TensorDecl& tensor : model.tensors) {
    const auto given = supplied.find(tensor.name);
    const auto* file = std::get_if<source::File>(given != supplied.end() ? given->second : &tensor.source);
    if (tensor.role != Role::Param || file == nullptr || file->offset) continue;
    if (!seen.insert(file->path.native()).second) continue;
    Headings saved;
    within(printable(file->path.native()), [&] { add_headings(metadata_if_any(file->path), saved); });
    options.tables.headings.merge(saved);
  }
}

NamedSpecs as_supplies(const NamedTensors& tensors) {
  NamedSpecs supplies;
  for (const auto& [name, value] : tensors) supplies.push_back({name, {.source = source::Data{value}}});
  return supplies;
}

Metadata headings_metadata(const Headings& headings) {
  if (headings.empty()) return {};
  Json::Object saved;
  for (const auto& [input, names] : headings) saved.emplace_back(input, Json::Array(names.begin(), names.end()));
  return {{kHeadingsKey, Json(saved).dump()}};
}

Metadata saved_metadata(const Model& model, const Headings& headings) {
  Metadata metadata = headings_metadata(headings);
  if (model.adapters) metadata[kAdaptersKey] = format_adapter_record(*model.adapters);
  return metadata;
}

void add_saved_headings(const std::filesystem::path& path, Headings& headings) {
  const TensorFile file(path);
  within(printable(path.native()), [&] { add_headings(file.metadata(), headings); });
}

}  // namespace gradc
