#include "runtime/checkpoint_file.h"

#include <algorithm>
#include <map>
#include <set>

#include "runtime/saved_params.h"
#include "support/error.h"
#include "support/text.h"
#include "tensor_io/tensor_file.h"

namespace gradc {
namespace {

constexpr const char* kRecordKey = "gradc.checkpoint";
// Version 1 has its history as JSON, flags as keys, and no options, data, headings or totals.
constexpr int64_t kCheckpointVersion = 2;
constexpr std::string_view kOwnPrefix = "gradc:";
constexpr std::string_view kHiddenPrefix = "gradc:hidden/";
constexpr std::string_view kFedPrefix = "gradc:fed/";

std::string advice_to_start_anew() { return hint(": to start anew from its params, use {}", Option::Params); }

void rename_settings_of_version_1(Json& saved) {
  for (auto& [group, settings] : saved.as_object()) {
    if (group != "layout" && group != "tuning") continue;
    for (auto& [key, value] : settings.as_object()) {
      key = key.starts_with("--") ? key.substr(2) : "training_rows";
      std::ranges::replace(key, '-', '_');
    }
  }
}

// Version 1 counted SGD's steps only under dampening, which asks no more of them than whether there has been one.
void add_sgd_steps_of_version_1(NamedTensors& hidden, const Model& model) {
  std::set<std::string> names;
  for (const auto& tensor : hidden) names.insert(tensor.first);
  std::vector<int64_t> steps;
  for (const TensorDecl& declared : model.tensors) {
    if (declared.role != Role::Param || !is_float(declared.dtype)) continue;
    steps.push_back(names.contains("sgd/momentum_buffer/" + declared.name) ? 1 : 0);
  }
  if (std::ranges::count(steps, 1) > 0 && !names.contains("sgd/steps"))
    hidden.emplace_back("sgd/steps", Tensor::of_integers(DType::I32, {std::ssize(steps)}, steps));
}

Json record_in(const Metadata& metadata) {
  const auto entry = metadata.find(kRecordKey);
  if (entry == metadata.end())
    fail("this is not a checkpoint{}{}", hint(", which {} writes", Option::Checkpoint), advice_to_start_anew());
  Json saved = parse_json(entry->second);
  if (saved.at("version").as_integer() > kCheckpointVersion) fail("the checkpoint is from a later version of gradc");
  if (saved.at("version").as_integer() == 1) rename_settings_of_version_1(saved);
  return saved;
}

void check_saved_type(const TensorDecl& declared, const Tensor* saved, const Model& model, const Dims& fixed) {
  std::vector<Extent> wanted = declared.shape;
  for (size_t axis = 0; axis < wanted.size(); ++axis) {
    if (is_bound(wanted[axis], fixed)) {
      wanted[axis] = resolve_extents({wanted[axis]}, fixed)[0];
    } else if (saved != nullptr && saved->shape().size() == wanted.size()) {
      wanted[axis] = saved->shape()[axis];
    }
  }
  const std::string type = fmt::format("{}{}", name_of(declared.dtype), format_extents(wanted));
  const std::string held = saved == nullptr ? "missing" : format_type(saved->dtype(), saved->shape());
  if (held == type) return;
  fail("the checkpoint is from another graph: {} {} is {} in {}, and {} in the checkpoint", name_of(declared.role),
       in_quotes(declared.name), type, printable(model.path.native()), held);
}

SavedRun sort_members(const NamedTensors& members, const Metadata& metadata, const Model& model, const Dims& fixed,
                      const GraphFingerprints& graph) {
  SavedRun run{record_in(metadata)};
  std::map<std::string_view, const Tensor*> by_name;
  for (const auto& [name, value] : members) {
    by_name[name] = &value;
    if (name.starts_with(kHiddenPrefix)) {
      run.hidden.emplace_back(name.substr(kHiddenPrefix.size()), value);
    } else if (name.starts_with(kFedPrefix)) {
      run.fed.emplace_back(name.substr(kFedPrefix.size()), value);
    } else if (name.starts_with(kOwnPrefix) && !model.symbols.contains(name)) {
      run.others.emplace_back(name, value);
    }
  }
  for (const TensorDecl& declared : model.tensors) {
    if (!is_learned(declared)) continue;
    check_saved_type(declared, by_name[declared.name], model, fixed);
    run.learned.emplace_back(declared.name, *by_name[declared.name]);
  }
  if (run.record.at("graph").as_string() != graph[run.record.at("version").as_integer() == 1 ? 0 : 1])
    fail_other_nodes(model);
  if (run.record.at("version").as_integer() == 1) add_sgd_steps_of_version_1(run.hidden, model);
  return run;
}

}  // namespace

void add_checkpoint(FileSet& files, const std::filesystem::path& path, SavedRun run, const Model& model,
                    const GraphFingerprints& graph) {
  Json record = Json::Object{{"version", kCheckpointVersion}, {"graph", graph.back()}};
  for (auto& [key, value] : run.record.as_object()) {
    if (record.find(key) == nullptr) record.set(key, std::move(value));
  }
  Metadata metadata = saved_metadata(model, run.headings);
  metadata[kRecordKey] = record.dump();

  NamedTensors tensors = std::move(run.learned);
  tensors.insert(tensors.end(), run.others.begin(), run.others.end());
  for (const auto& [name, value] : run.fed) tensors.emplace_back(std::string(kFedPrefix) + name, value);
  for (const auto& [name, value] : run.hidden) tensors.emplace_back(std::string(kHiddenPrefix) + name, value);
  // So that a resumed run, which made its variables in another order, writes the same bytes.
  std::ranges::sort(tensors, {}, &NamedTensors::value_type::first);
  kSafetensorsFormat.write(files, path, tensors, metadata);  // Whatever its extension.
}

SavedRun read_checkpoint(const std::filesystem::path& path, const Model& model, const Dims& fixed,
                         const GraphFingerprints& graph) {
  const TensorFile file(path);
  if (!file.has_names())
    fail("{}: it holds one nameless tensor, not named ones as .safetensors does", printable(path.native()));
  const NamedTensors members = file.read_all();
  SavedRun run =
      within(printable(path.native()), [&] { return sort_members(members, file.metadata(), model, fixed, graph); });
  add_saved_headings(path, run.headings);
  return run;
}

Json read_checkpoint_record(const std::filesystem::path& path) {
  const TensorFile file(path);
  return within(printable(path.native()), [&] { return record_in(file.metadata()); });
}

bool is_checkpoint(const std::filesystem::path& path) {
  try {
    const FileBytes bytes = peek_file(path);
    return looks_like_safetensors(bytes.text()) && open_safetensors(bytes).metadata.contains(kRecordKey);
  } catch (const Error&) {
    return false;
  }
}

void fail_other_nodes(const Model& model) {
  fail("the checkpoint is from another graph, whose nodes differ from those of {}{}", printable(model.path.native()),
       advice_to_start_anew());
}

}  // namespace gradc
