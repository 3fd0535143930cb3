#include "runtime/call.h"

#include <algorithm>
#include <unordered_set>

#include "model/tensor_spec.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

NamedSpecs parse_supplies(const Json& json, const std::filesystem::path& folder) {
  NamedSpecs supplies;
  for (const auto& member : json.as_object()) {
    supplies.emplace_back(member.first,
                          within(in_quotes(member.first), [&] { return parse_tensor_spec(member.second, folder); }));
  }
  return supplies;
}

Feeds parse_feeds(const Json& json) {
  Feeds feeds;
  for (const auto& member : json.as_object()) {
    feeds[member.first] = within(in_quotes(member.first), [&] { return member.second.as_string(); });
  }
  return feeds;
}

std::filesystem::path parse_path(const Json& json, const std::filesystem::path& folder) {
  if (json.as_string().empty()) fail("the path is empty");
  return folder / json.as_string();
}

void parse_key(const std::string& key, const Json& value, const std::filesystem::path& folder, Step& step) {
  Call& call = step.call;
  if (key == "device") step.device = value.as_string();
  if (key == "set") step.set = parse_supplies(value, folder);
  if (key == "rebind") step.rebind = parse_supplies(value, folder);
  if (key == "release") step.release = value.as_bool();
  if (key == "update") step.update = optim::parse_update(value);
  if (key == "resume") step.resume = parse_path(value, folder);
  if (key == "out") step.out = parse_path(value, folder);
  if (key == "save") step.save = parse_path(value, folder);
  if (key == "checkpoint") step.checkpoint = parse_path(value, folder);
  if (key == "loss") call.loss = value.as_string();
  if (key == "advance") call.advances_state = value.as_bool();
  if (key == "feed") call.feed = parse_feeds(value);
  if (key == "grad") call.grad = value.as_bool();
  if (key == "training") call.training = value.as_bool();
  if (key == "eager") call.eager = value.as_bool();
  if (key == "fuse") call.options.fuse = value.as_bool();
  if (key == "reuse") call.options.reuse = value.as_bool();
  if (key == "matmul_precision") call.options.matmul_precision = parse_matmul_precision(value.as_string());
  if (key == "outputs") {
    std::vector<std::string>& outputs = call.outputs.emplace();
    for (const Json& name : value.as_array()) outputs.push_back(name.as_string());
  }
}

}  // namespace

std::vector<std::pair<std::string_view, int64_t>> Stats::named() const {
  return {{"launches", launches},       {"kernels", kernels},
          {"recorded", recorded},       {"recordings", recordings},
          {"uploads", uploads},         {"upload_bytes", upload_bytes},
          {"downloads", downloads},     {"download_bytes", download_bytes},
          {"arena_bytes", arena_bytes}, {"unplanned_bytes", unplanned_bytes}};
}

NamedTensors CallResult::tensors() const {
  NamedTensors all = outputs;
  for (const auto& [name, gradient] : gradients) all.emplace_back("grad." + name, gradient);
  return all;
}

std::vector<std::string> requested_outputs(const Model& model, const Call& call) {
  std::vector<std::string> names;
  std::unordered_set<std::string> seen;
  const auto add = [&](const std::string& name) {
    if (seen.insert(name).second) names.push_back(name);
  };
  const auto add_all = [&] {
    for (const TensorDecl& tensor : model.tensors) add(tensor.name);
    for (const NodeDecl& node : model.nodes) {
      add(node.name);
      std::ranges::for_each(node.results, add);
    }
  };
  for (const auto* list : {call.outputs ? &*call.outputs : &model.outputs, &call.dumps}) {
    for (const std::string& name : *list) name == "all" ? add_all() : add(name);
  }
  return names;
}

Step parse_step(const Json& json, const std::filesystem::path& folder, const Call& defaults) {
  json.allow_keys({"about", "device", "set",        "rebind",           "release", "outputs", "grad",    "training",
                   "eager", "fuse",   "reuse",      "matmul_precision", "update",  "loss",    "advance", "feed",
                   "out",   "save",   "checkpoint", "resume",           "expect",  "rtol",    "atol"});
  Step step{.call = defaults};
  for (const auto& member : json.as_object()) {
    within(member.first, [&] { parse_key(member.first, member.second, folder, step); });
  }
  return step;
}

MatmulPrecision parse_matmul_precision(const std::string& name) {
  const auto* found = std::ranges::find(kMatmulPrecisions, name);
  if (found == kMatmulPrecisions.end()) fail("the matmul precision is f32, f16 or int8, not {}", in_quotes(name));
  return static_cast<MatmulPrecision>(found - kMatmulPrecisions.begin());
}

}  // namespace gradc
