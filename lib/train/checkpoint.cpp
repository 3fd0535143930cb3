#include "train/checkpoint.h"

#include <algorithm>
#include <bit>

#include "runtime/saved_params.h"
#include "support/error.h"
#include "support/file_set.h"
#include "support/hashes.h"
#include "support/text.h"
#include "tensor_io/format.h"
#include "tensor_io/tensor_file.h"

namespace gradc::train {
namespace {

constexpr const char* kMetadataKey = "gradc.checkpoint";
// Version 1 has its history as JSON, flags as keys, and no options, data, headings or totals.
constexpr int64_t kVersion = 2;
constexpr std::string_view kHiddenPrefix = "gradc:hidden/";
constexpr std::string_view kBestPrefix = "gradc:best/";
constexpr std::string_view kTotalsPrefix = "gradc:totals/";
constexpr const char* kHistoryName = "gradc:history";

std::string advice() { return fmt::format("to start anew from its params, use {}", Option::Params); }

// A number is its bits as an f64, so that this never changes with how JSON is written.
std::string canonical(const Json& value) {
  if (value.is_string()) return fmt::format("{}'{}", value.as_string().size(), value.as_string());
  if (value.is_number()) return fmt::format("{:x}", std::bit_cast<uint64_t>(value.as_number()));
  if (!value.is_array()) return value.is_bool() ? fmt::to_string(value.as_bool()) : "null";
  std::vector<std::string> parts;
  std::ranges::transform(value.as_array(), std::back_inserter(parts), canonical);
  return "[" + join(parts, ",") + "]";
}

std::string describe_node(const NodeDecl& node, int64_t version) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : node.attributes.as_object())
    parts.push_back(name + "=" + (version == 1 ? value.dump() : canonical(value)));
  std::ranges::sort(parts);
  for (const Argument& argument : node.args) {
    const double number = argument.number.real;
    parts.push_back(argument.name + ":" + (version == 1 ? fmt::to_string(number) : canonical(number)));
  }
  return fmt::format("{}({}){}", node.op, join(parts, ","), join(node.results, ","));
}

// It holds only names that the graph format fixes.
std::string graph_fingerprint(const Model& model, int64_t version) {
  const std::vector<std::string> roots = training_roots(model);
  std::string text = join(roots, ",");
  for (const std::string& name : needed_for(model, roots)) {
    const Symbol& symbol = model.symbol(name);
    text += ";" + name + "=";
    text += symbol.is_tensor ? name_of(model.tensors[symbol.index].role)
                             : describe_node(model.nodes[symbol.index], version);
  }
  return fmt::format("{:016x}", fingerprint(text));
}

void rename_settings_of_version_1(Json& saved) {
  for (auto& [group, settings] : saved.as_object()) {
    if (group != "layout" && group != "tuning") continue;
    for (auto& [key, value] : settings.as_object()) {
      key = key.starts_with("--") ? key.substr(2) : kRowsKey;
      std::ranges::replace(key, '-', '_');
    }
  }
}

// "lr was 0.1, and is now 0.01", for each key that differs.
std::vector<std::string> differences(const Json& saved, const Json& now) {
  std::set<std::string> keys;
  for (const Json* side : {&saved, &now}) {
    for (const auto& member : side->as_object()) keys.insert(member.first);
  }
  std::vector<std::string> found;
  for (const std::string& key : keys) {
    const auto text = [&](const Json& side) { return side.find(key) != nullptr ? side.at(key).dump() : "not given"; };
    if (text(saved) == text(now)) continue;
    const std::string name = key == kRowsKey ? "the number of training rows" : option_name({key});
    found.push_back(printable(fmt::format("{} was {}, and is now {}", name, text(saved), text(now))));
  }
  return found;
}

NamedSpecs learned_from(const NamedTensors& tensors, const Model& model, const Dims& dims) {
  const std::map<std::string, Tensor> saved(tensors.begin(), tensors.end());
  NamedSpecs supplies;
  for (const TensorDecl& declared : model.tensors) {
    if (!is_learned(declared)) continue;
    const auto found = saved.find(declared.name);
    const std::string wanted = format_type(declared.dtype, resolve_extents(declared.shape, dims));
    const std::string held =
        found == saved.end() ? "missing" : format_type(found->second.dtype(), found->second.shape());
    if (held != wanted) {
      fail("the checkpoint is from another graph: {} {} is {} in {}, and {} in the checkpoint", name_of(declared.role),
           in_quotes(declared.name), wanted, printable(model.path.native()), held);
    }
    supplies.push_back({declared.name, {.source = source::Data{found->second}}});
  }
  return supplies;
}

Json parse_record_of(const Metadata& metadata) {
  const auto entry = metadata.find(kMetadataKey);
  if (entry == metadata.end()) fail("this is not a checkpoint, which {} writes: {}", Option::Checkpoint, advice());
  Json saved = parse_json(entry->second);
  if (saved.at("version").as_integer() > kVersion) fail("the checkpoint is from a later version of gradc");
  if (saved.at("version").as_integer() == 1) rename_settings_of_version_1(saved);
  return saved;
}

Json taps_json(const std::vector<Intermediate>& taps) {
  Json::Array list;
  for (const Intermediate& tap : taps)
    list.emplace_back(Json::Array{tap.name, tap.place ? Json(tap.place->ordinal) : Json()});
  return list;
}

// An input that only a metric reads may come and go. Validation data may be added.
void check_same_data(const Json& saved, const RunIdentity& run) {
  for (const auto& [key, now] : {std::pair<std::string, Json>{"data", run.data}, {"validation", run.validation}}) {
    if (saved.find(key) == nullptr) continue;
    for (const auto& [input, was] : saved.at(key).as_object()) {
      const Json* is = now.find(input);
      if (key == "validation" && now.as_object().empty()) {
        fail("the checkpoint's run had validation data: give it again with {} {}=FILE", Option::Validation,
             printable(input));
      }
      if (is == nullptr || is->as_string() == was.as_string()) continue;
      fail("the checkpoint is from other data: the {} values of input {} differ ({} then, {} now); {}",
           key == "data" ? "training" : "validation", in_quotes(input), printable(was.as_string()), is->as_string(),
           advice());
    }
  }
}

void check_same_run(const Json& saved, const RunIdentity& run, const Model& model, const Note& note) {
  if (saved.at("graph").as_string() != run.graph[saved.at("version").as_integer() == 1 ? 0 : 1]) {
    fail("the checkpoint is from another graph, whose nodes differ from those of {}: {}",
         printable(model.path.native()), advice());
  }
  if (const auto changes = differences(saved.at("layout"), run.layout); !changes.empty()) {
    fail("the checkpoint is from another run: {}; {}", join(changes, "; "), advice());
  }
  check_same_data(saved, run);
  for (const std::string& change : differences(saved.at("tuning"), run.tuning)) note("note: " + change);
}

History history_of(const Json& saved, const NamedTensors& tensors) {
  History history;
  if (const Json* records = saved.at("progress").find("history")) {
    std::ranges::transform(records->as_array(), std::back_inserter(history), parse_record);
  } else {
    const auto numbers = std::ranges::find(tensors, kHistoryName, &NamedTensors::value_type::first);
    history = unpack_history({saved.at("history"), numbers != tensors.end() ? numbers->second : Tensor()});
  }
  int64_t epoch = 0;
  for (const EpochRecord& record : history) {
    if (record.training.empty()) fail("an epoch has no loss");
    if (record.epoch <= std::exchange(epoch, record.epoch) || epoch > kMaxElements) fail("the epochs are out of order");
  }
  return history;
}

// Version 1 counted SGD's steps only under dampening, which asks no more of them than whether there has been one.
void add_sgd_steps(const NamedTensors& tensors, Session& session) {
  const Model& model = session.model();
  std::set<std::string_view> names;
  for (const auto& tensor : tensors) names.insert(tensor.first);
  std::vector<int64_t> steps;
  for (const TensorDecl& declared : model.tensors) {
    if (declared.role != Role::Param || !is_float(declared.dtype)) continue;
    steps.push_back(names.contains(fmt::format("{}sgd/momentum_buffer/{}", kHiddenPrefix, declared.name)) ? 1 : 0);
  }
  if (std::ranges::count(steps, 1) == 0) return;
  const Tensor taken = Tensor::of_integers(DType::I32, {std::ssize(steps)}, steps);
  session.bind_hidden_state({{"sgd/steps", taken}});
}

Checkpoint restore(const NamedTensors& tensors, const Metadata& metadata, const RunIdentity& run, Session& session,
                   const Note& note) {
  const Model& model = session.model();
  const Json saved = parse_record_of(metadata);
  const NamedSpecs learned = learned_from(tensors, model, session.dims());
  check_same_run(saved, run, model, note);

  Checkpoint checkpoint{parse_progress(saved.at("progress")), {}};
  Progress& progress = checkpoint.progress;
  progress.history = history_of(saved, tensors);
  session.bind(learned);
  if (saved.at("version").as_integer() == 1) add_sgd_steps(tensors, session);
  std::map<std::string, Tensor> totals;
  for (const auto& [name, value] : tensors) {
    if (name.starts_with(kBestPrefix)) checkpoint.best.emplace_back(name.substr(kBestPrefix.size()), value);
    if (name.starts_with(kTotalsPrefix)) totals.emplace(name.substr(kTotalsPrefix.size()), value);
    if (name.starts_with(kHiddenPrefix)) session.bind_hidden_state({{name.substr(kHiddenPrefix.size()), value}});
  }
  if (const Json* taps = saved.find("totals"); taps != nullptr && taps->dump() == taps_json(run.taps).dump()) {
    for (size_t i = 0; i < run.taps.size(); ++i) progress.totals.parts.push_back(totals[std::to_string(i)]);
    progress.totals.rows = progress.earlier.rows;
  }
  return checkpoint;
}

}  // namespace

std::array<std::string, 2> graph_fingerprints(const Model& model) {
  return {graph_fingerprint(model, 1), graph_fingerprint(model, 2)};
}

NamedTensors learned_tensors(Session& session) {
  NamedTensors tensors;
  for (const TensorDecl& declared : session.model().tensors) {
    if (is_learned(declared)) tensors.emplace_back(declared.name, session.read(declared.name));
  }
  return tensors;
}

void write_checkpoint(const std::filesystem::path& path, const RunIdentity& run, const Checkpoint& checkpoint,
                      const PartialMetrics& so_far, Session& session) {
  const Progress& progress = checkpoint.progress;
  const PackedHistory history = pack_history(progress.history);
  Json saved = Json::Object{
      {"version", kVersion},          {"graph", run.graph.back()}, {"layout", run.layout},
      {"tuning", run.tuning},         {"options", run.options},    {"data", run.data},
      {"validation", run.validation}, {"history", history.names},  {"progress", to_json(progress, so_far)}};
  NamedTensors tensors = learned_tensors(session);
  tensors.emplace_back(kHistoryName, history.numbers);
  if (so_far.rows > 0 && progress.totals.rows == so_far.rows) {
    saved.set("totals", taps_json(run.taps));
    for (size_t i = 0; i < run.taps.size(); ++i) {
      tensors.emplace_back(fmt::format("{}{}", kTotalsPrefix, i), progress.totals.parts[i]);
    }
  }
  Metadata metadata = headings_metadata(run.headings);
  metadata[kMetadataKey] = saved.dump();
  for (const auto& [name, value] : session.read_hidden_state())
    tensors.emplace_back(std::string(kHiddenPrefix) + name, value);
  for (const auto& [name, value] : checkpoint.best) tensors.emplace_back(std::string(kBestPrefix) + name, value);
  // So that a resumed run, which made its variables in another order, writes the same bytes.
  std::ranges::sort(tensors, {}, &NamedTensors::value_type::first);
  FileSet files;
  kSafetensorsFormat.write(files, path, tensors, metadata);  // Whatever its extension.
  files.commit();
}

bool is_checkpoint(const std::filesystem::path& path) {
  try {
    const FileBytes bytes = peek_file(path);
    return looks_like_safetensors(bytes.text()) && open_safetensors(bytes).metadata.contains(kMetadataKey);
  } catch (const Error&) {
    return false;
  }
}

Json saved_settings(const std::filesystem::path& path) {
  const TensorFile file(path);
  return within(printable(path.native()), [&] {
    const Json saved = parse_record_of(file.metadata());
    Json settings = Json::Object{};
    for (const char* group : {"options", "tuning", "layout"}) {
      if (saved.find(group) == nullptr) continue;
      for (const auto& [key, value] : saved.at(group).as_object()) settings.set(key, value);
    }
    return settings;
  });
}

Checkpoint resume_from(const std::filesystem::path& path, const RunIdentity& run, Session& session, const Note& note) {
  const TensorFile file(path);
  if (!file.has_names())
    fail("{}: it holds one nameless tensor, not named ones as .safetensors does", printable(path.native()));
  const NamedTensors tensors = file.read_all();
  return within(printable(path.native()), [&] { return restore(tensors, file.metadata(), run, session, note); });
}

}  // namespace gradc::train
