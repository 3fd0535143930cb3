#include "train/checkpoint.h"

#include <algorithm>
#include <map>
#include <set>

#include "runtime/checkpoint_file.h"
#include "runtime/saved_params.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::train {
namespace {

constexpr std::string_view kBestPrefix = "gradc:best/";
constexpr std::string_view kTotalsPrefix = "gradc:totals/";
constexpr const char* kHistoryName = "gradc:history";

std::string advice() { return fmt::format("to start anew from its params, use {}", Option::Params); }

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

void check_same_layout(const Json& saved, const Json& now) {
  if (const auto changes = differences(saved, now); !changes.empty())
    fail("the checkpoint is from another run: {}; {}", join(changes, "; "), advice());
}

void check_same_run(const Json& saved, const RunIdentity& run, const Note& note) {
  check_same_layout(saved.at("layout"), run.layout);
  check_same_data(saved, run);
  for (const std::string& change : differences(saved.at("tuning"), run.tuning)) note("note: " + change);
}

// Steps have no position in the data, and each names its own optimizer.
void check_follows_steps(const SavedRun& saved, const RunIdentity& run, const Note& note) {
  const Json layout = run.layout;
  check_same_layout(saved.record.at("layout"), Json::Object{{"seed", layout.at("seed")}});
  std::set<std::string> optimizers;
  for (const auto& tensor : saved.hidden) {
    const std::string owner = tensor.first.substr(0, tensor.first.find('/'));
    if (optim::is_optimizer(owner)) optimizers.insert(owner);
  }
  if (!optimizers.empty() && !optimizers.contains(layout.at("optimizer").as_string()))
    check_same_layout(Json::Object{{"optimizer", *optimizers.begin()}},
                      Json::Object{{"optimizer", layout.at("optimizer")}});
  note("note: a step wrote this checkpoint, so it has no epochs, and no settings but the seed");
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

Checkpoint progress_in(const SavedRun& saved, const RunIdentity& run) {
  Checkpoint checkpoint{parse_progress(saved.record.at("progress")), {}};
  Progress& progress = checkpoint.progress;
  progress.history = history_of(saved.record, saved.others);
  std::map<std::string, Tensor> totals;
  for (const auto& [name, value] : saved.others) {
    if (name.starts_with(kBestPrefix)) checkpoint.best.emplace_back(name.substr(kBestPrefix.size()), value);
    if (name.starts_with(kTotalsPrefix)) totals.emplace(name.substr(kTotalsPrefix.size()), value);
  }
  const Json* taps = saved.record.find("totals");
  if (taps != nullptr && taps->dump() == taps_json(run.taps).dump()) {
    for (size_t i = 0; i < run.taps.size(); ++i) progress.totals.parts.push_back(totals[std::to_string(i)]);
    progress.totals.rows = progress.earlier.rows;
  }
  return checkpoint;
}

Checkpoint restore(const SavedRun& saved, const RunIdentity& run, Session& session, const Note& note) {
  const bool has_progress = saved.record.find("progress") != nullptr;
  has_progress ? check_same_run(saved.record, run, note) : check_follows_steps(saved, run, note);
  Checkpoint checkpoint = has_progress ? progress_in(saved, run) : Checkpoint{};
  session.bind(as_supplies(saved.learned));
  session.bind_hidden_state(saved.hidden);
  return checkpoint;
}

}  // namespace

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
  SavedRun saved{.record = Json::Object{{"layout", run.layout},
                                        {"tuning", run.tuning},
                                        {"options", run.options},
                                        {"data", run.data},
                                        {"validation", run.validation},
                                        {"history", history.names},
                                        {"progress", to_json(progress, so_far)}},
                 .learned = learned_tensors(session),
                 .hidden = session.read_hidden_state(),
                 .others = {{kHistoryName, history.numbers}},
                 .headings = run.headings};
  if (so_far.rows > 0 && progress.totals.rows == so_far.rows) {
    saved.record.set("totals", taps_json(run.taps));
    for (size_t i = 0; i < run.taps.size(); ++i) {
      saved.others.emplace_back(fmt::format("{}{}", kTotalsPrefix, i), progress.totals.parts[i]);
    }
  }
  for (const auto& [name, value] : checkpoint.best) saved.others.emplace_back(std::string(kBestPrefix) + name, value);
  FileSet files;
  add_checkpoint(files, path, std::move(saved), session.model(), run.graph);
  files.commit();
}

Json saved_settings(const std::filesystem::path& path) {
  const Json saved = read_checkpoint_record(path);
  return within(printable(path.native()), [&] {
    Json settings = Json::Object{};
    for (const char* group : {"options", "tuning", "layout"}) {
      if (saved.find(group) == nullptr) continue;
      for (const auto& [key, value] : saved.at(group).as_object()) settings.set(key, value);
    }
    return settings;
  });
}

Checkpoint resume_from(const std::filesystem::path& path, const RunIdentity& run, Session& session, const Note& note) {
  const SavedRun saved = read_checkpoint(path, session.model(), session.dims(), run.graph);
  return within(printable(path.native()), [&] { return restore(saved, run, session, note); });
}

}  // namespace gradc::train
