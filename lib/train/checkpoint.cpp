#include "train/checkpoint.h"

#include <algorithm>

#include "formats/tensor_file.h"
#include "runtime/call_program.h"
#include "support/error.h"
#include "support/fingerprint.h"
#include "support/text.h"

namespace gradc {
namespace {

constexpr const char* kMetadataKey = "gradc.checkpoint";
constexpr int64_t kVersion = 1;
constexpr std::string_view kHiddenPrefix = "gradc:hidden/";
constexpr std::string_view kBestPrefix = "gradc:best/";
constexpr std::string_view kAdvice = "to start anew from its params, use --params";

bool is_learned(const TensorDecl& declared) { return declared.role == Role::Param || declared.role == Role::State; }

std::string describe_node(const NodeDecl& node) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : node.attributes.as_object()) parts.push_back(name + "=" + value.dump());
  std::ranges::sort(parts);
  for (const Argument& argument : node.args) parts.push_back(fmt::format("{}:{}", argument.name, argument.number.real));
  return fmt::format("{}({}){}", node.op, join(parts, ","), join(node.results, ","));
}

// "--lr was 0.1, and is now 0.01", for each key that differs.
std::vector<std::string> differences(const Json& saved, const Json& now) {
  std::set<std::string> keys;
  for (const Json* side : {&saved, &now}) {
    for (const auto& member : side->as_object()) keys.insert(member.first);
  }
  std::vector<std::string> found;
  for (const std::string& key : keys) {
    const auto text = [&](const Json& side) { return side.find(key) != nullptr ? side.at(key).dump() : "not given"; };
    if (text(saved) == text(now)) continue;
    found.push_back(printable(fmt::format("{} was {}, and is now {}", key, text(saved), text(now))));
  }
  return found;
}

Supplies learned_from(const NamedTensors& tensors, const Model& model, const Dims& dims) {
  const std::map<std::string, Tensor> saved(tensors.begin(), tensors.end());
  Supplies supplies;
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

Checkpoint restore(const Safetensors& file, const RunIdentity& run, const Model& model, Variables& variables,
                   const Note& note) {
  const auto entry = file.metadata.find(kMetadataKey);
  if (entry == file.metadata.end()) fail("this is not a checkpoint, which --checkpoint writes: {}", kAdvice);
  const Json saved = parse_json(entry->second);
  if (saved.at("version").as_integer() != kVersion) fail("the checkpoint is from another version of gradc");
  const Supplies learned = learned_from(file.tensors, model, variables.dims());
  if (saved.at("graph").as_string() != run.graph) {
    fail("the checkpoint is from another graph, whose nodes differ from those of {}: {}",
         printable(model.path.native()), kAdvice);
  }
  if (const auto changes = differences(saved.at("layout"), run.layout); !changes.empty()) {
    fail("the checkpoint is from another run: {}; {}", join(changes, "; "), kAdvice);
  }
  for (const std::string& change : differences(saved.at("tuning"), run.tuning)) note("warning: " + change);

  Checkpoint checkpoint{parse_progress(saved.at("progress")), {}};
  variables.supply(learned);
  for (const auto& [name, value] : file.tensors) {
    if (name.starts_with(kBestPrefix)) checkpoint.best.emplace_back(name.substr(kBestPrefix.size()), value);
    if (!name.starts_with(kHiddenPrefix)) continue;
    const size_t index = variables.hidden(name.substr(kHiddenPrefix.size()), value.dtype(), value.shape());
    variables[index].host = std::make_shared<const Tensor>(value);
  }
  return checkpoint;
}

}  // namespace

std::string graph_fingerprint(const Model& model) {
  const std::vector<std::string> roots = training_roots(model);
  std::string text = join(roots, ",");
  for (const std::string& name : needed_for(model, roots)) {
    const Symbol& symbol = model.symbol(name);
    text += fmt::format(
        ";{}={}", name,
        symbol.is_tensor ? name_of(model.tensors[symbol.index].role) : describe_node(model.nodes[symbol.index]));
  }
  return fmt::format("{:016x}", fingerprint(text));
}

NamedTensors learned_tensors(const Model& model, Variables& variables) {
  NamedTensors tensors;
  for (size_t index = 0; index < model.tensors.size(); ++index) {
    if (is_learned(model.tensors[index])) tensors.emplace_back(model.tensors[index].name, variables.read(index));
  }
  return tensors;
}

void write_checkpoint(const std::filesystem::path& path, const RunIdentity& run, const Checkpoint& checkpoint,
                      const Model& model, Variables& variables) {
  const Json saved = Json::Object{{"version", kVersion},
                                  {"graph", run.graph},
                                  {"layout", run.layout},
                                  {"tuning", run.tuning},
                                  {"progress", to_json(checkpoint.progress)}};
  Safetensors file{learned_tensors(model, variables), {{kMetadataKey, saved.dump()}}};
  for (size_t index = model.tensors.size(); index < variables.size(); ++index) {
    const std::string& name = variables[index].declared->name;
    if (name.starts_with(kSettingsPrefix)) continue;
    file.tensors.emplace_back(std::string(kHiddenPrefix) + name, variables.read(index));
  }
  for (const auto& [name, value] : checkpoint.best) file.tensors.emplace_back(std::string(kBestPrefix) + name, value);
  // So that a resumed run, which made its variables in another order, writes the same bytes.
  std::ranges::sort(file.tensors, {}, &NamedTensors::value_type::first);
  write_safetensors(path, file);
}

Checkpoint resume_from(const std::filesystem::path& path, const RunIdentity& run, const Model& model,
                       Variables& variables, const Note& note) {
  const Safetensors file = read_safetensors(path);
  return within(printable(path.native()), [&] { return restore(file, run, model, variables, note); });
}

}  // namespace gradc
