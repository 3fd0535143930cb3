#include "train/agreement.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "device/tunable.h"
#include "mpi/host.h"
#include "runtime/saved_params.h"
#include "support/error.h"
#include "support/text.h"
#include "tensor_io/deflate.h"

namespace gradc::train {
namespace {

std::string summary_of(const Tensor& tensor) {
  return fmt::format("{} {:08x}", format_type(tensor.dtype(), tensor.shape()), checksum(tensor.stored().bytes()));
}

// Each process updates its own copy of the params, so they must all round alike.
std::string arithmetic_of(const Device& opened) {
  const DeviceInfo& device = opened.info();
  std::string text = device.is_vulkan() ? device.name : device.id;
  for (const auto& [key, value] : device.properties) {
    if (key != "threads" && key != "shares host memory") text += fmt::format("; {}: {}", key, value);
  }
  if (const auto* tunable = dynamic_cast<const Tunable*>(&opened);
      tunable != nullptr && !tunable->tile_choices().empty()) {
    std::string tiles;
    for (const auto& [product, choice] : tunable->tile_choices())
      tiles += fmt::format("{} {} {}\n", product, choice.tile, choice.splits);
    text += fmt::format("; a tuning file with the checksum {:08x}", checksum(std::as_bytes(std::span(tiles))));
  }
  return text;
}

// What a message calls each fact, and its value. Causes come before their effects.
Json::Object facts_of(const RunIdentity& run, const Call& call, const Progress& progress, Session& session) {
  Json::Object facts = {{"the version of gradc", GRADC_VERSION},
                        {"the device", arithmetic_of(session.device())},
                        {"the graph", run.graph.back()}};
  for (const auto& [input, print] : run.data) facts.emplace_back("the data of input " + in_quotes(input), print);
  for (const auto& [input, print] : run.validation)
    facts.emplace_back("the validation data of input " + in_quotes(input), print);
  for (const Json::Object* group : {&run.layout, &run.tuning, &run.options}) {
    for (const auto& [key, value] : *group)
      facts.emplace_back(key == kRowsKey ? "the number of training rows" : option_name({key}), value);
  }
  facts.emplace_back(option_name(Option::NoFuse), !call.options.fuse);
  facts.emplace_back(option_name(Option::Eager), call.eager);
  for (const auto& [name, size] : session.dims()) facts.emplace_back("the dimension " + in_quotes(name), size);
  std::vector<std::string> measured;
  for (const Intermediate& tap : run.taps) measured.push_back(tap.name);
  facts.emplace_back("the graph's metrics", graph_fingerprint(session.model(), measured, std::ssize(run.graph)));
  facts.emplace_back("the point to start from",
                     fmt::format("epoch {}, batch {}", progress.epochs() + 1, progress.batches + 1));
  facts.emplace_back("the progress in the checkpoint", to_json(progress, {}));
  const std::set<std::string> needed = needed_for(session.model(), training_roots(session.model()));
  for (const TensorDecl& declared : session.model().tensors) {
    if (declared.role == Role::Input || !needed.contains(declared.name)) continue;
    facts.emplace_back(fmt::format("the first value of {} {}", name_of(declared.role), in_quotes(declared.name)),
                       summary_of(session.read(declared.name)));
  }
  for (const auto& [name, value] : session.read_hidden_state())
    facts.emplace_back("the checkpoint's " + in_quotes(name), summary_of(value));
  return facts;
}

std::map<std::string, std::string> by_subject(const Json& facts) {
  std::map<std::string, std::string> values;
  for (const Json& fact : facts.as_array()) values[fact.as_array()[0].as_string()] = fact.as_array()[1].as_string();
  return values;
}

}  // namespace

void check_agreement(mpi::World& world, const RunIdentity& run, const Call& call, const Progress& progress,
                     Session& session) {
  Json::Array own;
  for (const auto& [subject, value] : facts_of(run, call, progress, session))
    own.emplace_back(Json::Array{subject, printable(value.is_string() ? value.as_string() : value.dump())});
  const std::vector<std::string> all = world.share(Json(own).dump());
  const auto other =
      static_cast<size_t>(std::ranges::find_if(all, [&](const auto& facts) { return facts != all[0]; }) - all.begin());
  if (other == all.size()) return;

  const std::vector<std::string> hosts = world.share(printable(mpi::host_name()));
  const Json sides[] = {parse_json(all[0]), parse_json(all[other])};
  std::map<std::string, std::string> first = by_subject(sides[0]);
  std::map<std::string, std::string> second = by_subject(sides[1]);
  for (const Json& side : sides) {
    for (const Json& fact : side.as_array()) {
      const std::string& subject = fact.as_array()[0].as_string();
      const std::string& ours = first.try_emplace(subject, "none").first->second;
      const std::string& theirs = second.try_emplace(subject, "none").first->second;
      if (ours == theirs) continue;
      fail("the processes disagree on {}: process 0 on {} has {}, and process {} on {} has {}", subject, hosts[0], ours,
           other, hosts[other], theirs);
    }
  }
  fail("the processes disagree on the graph: process {} on {} declares its tensors in another order than process 0",
       other, hosts[other]);
}

}  // namespace gradc::train
