#include "runtime/session.h"

#include <algorithm>

#include "device/out_of_memory.h"
#include "load/op_table.h"
#include "model/elaborate.h"
#include "runtime/poison.h"
#include "runtime/saved_params.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc {

struct Session::Recorded {
  struct Binding {
    size_t variable;
    std::shared_ptr<Residence> residence;
    bool is_committed = false;
  };

  Call call;
  std::optional<Update> update;
  Dims dims;
  Wiring wiring{};
  std::vector<Binding> bindings{};
  std::unique_ptr<Executable> executable{};
};

namespace {

Stats stats_since(const Counters& before, const Counters& after) {
  return {.launches = after.launches - before.launches,
          .kernels = after.kernels - before.kernels,
          .uploads = after.uploads - before.uploads,
          .upload_bytes = after.upload_bytes - before.upload_bytes,
          .downloads = after.downloads - before.downloads,
          .download_bytes = after.download_bytes - before.download_bytes};
}

[[noreturn]] void fail_check(const Graph& graph, NodeId check) {
  fail("node {}: an index or label is out of range for an axis of size {}", graph.describe(graph[check].origin),
       graph[check].as<prim::CheckIndex>()->limit);
}

SessionOptions with_trained_headings(const Model& model, SessionOptions options) {
  add_headings_of_params(model, options);
  return options;
}

}  // namespace

Session::Session(std::shared_ptr<const Model> model, std::shared_ptr<DevicePool> devices, SessionOptions options)
    : model_(std::move(model)),
      devices_(std::move(devices)),
      options_(with_trained_headings(*model_, std::move(options))),
      file_(printable(model_->path.string())),
      state_{nullptr, Variables(model_, options_.seed, options_.tables)} {
  within(file_, [&] {
    check_ops(*model_, find_op);
    state_.variables.start(options_.dims, std::exchange(options_.supplied, {}));
  });
  state_.device = devices_->get(options_.device);
}

Executable* Session::latest_recording() const {
  return state_.recordings.empty() ? nullptr : state_.recordings.back()->executable.get();
}

Plan Session::plan(const Step& step) {
  Wiring wiring;
  return within(file_, [&] { return compile_call(step, wiring); });
}

CallResult Session::call(const Step& step, const Observer& observer) {
  std::optional<State> before;
  if (step.device || step.release || !step.set.empty() || !step.rebind.empty()) before = state_;
  backups_.clear();
  const Observer poisoned = with_poison(observer);
  const auto attempt = [&] {
    return run(step, step.call.options.poison ? poisoned : observer, before ? &*before : nullptr);
  };
  const auto attempt_making_room = [&] {
    const int64_t launches = device().counters().launches;
    try {
      return attempt();
    } catch (const OutOfDeviceMemory&) {
      // Only a step that has not begun to run can be made again.
      if (step.device || device().counters().launches != launches) throw;
      if (before) state_ = *before;
      if (state_.recordings.empty()) throw;
    }
    state_.recordings.clear();
    if (before) before->recordings.clear();
    backups_.clear();
    return attempt();
  };
  try {
    return within(file_, attempt_making_room);
  } catch (...) {
    if (before) state_ = std::move(*before);
    throw;
  }
}

void Session::apply_changes(const Step& step) {
  Variables& variables = state_.variables;
  if (const auto device = step.device ? devices_->get(*step.device) : state_.device; device != state_.device) {
    variables.leave_device();
    state_.recordings.clear();
    state_.device = device;
  }
  if (step.release) state_.recordings.clear();
  if (step.set.empty() && step.rebind.empty()) return;

  Supplies supplies = step.set;
  for (const auto& supply : step.rebind) {
    const size_t variable = variables.index_of(supply.first);
    if (const Role role = variables[variable].declared->role; role != Role::Param) {
      fail("only a param can be rebound, and {} {} is not one: use \"set\"", name_of(role), in_quotes(supply.first));
    }
    variables[variable].home.reset();
    std::erase_if(state_.recordings, [&](const auto& recorded) {
      return std::ranges::count(recorded->bindings, variable, &Recorded::Binding::variable) > 0;
    });
    supplies.push_back(supply);
  }
  variables.supply(supplies);
}

Plan Session::compile_call(const Step& step, Wiring& wiring) {
  Target target = device().target();
  CompileOptions options = step.call.options;
  if (step.call.eager) options.fuse = target.overlaps_kernels = false;
  CallProgram built = build_call(*model_, state_.variables, step.call, step.update, target, options_.seed);
  wiring = std::move(built.wiring);
  return compile(std::move(built.program), target, options, devices_->evaluator());
}

std::shared_ptr<Session::Recorded> Session::find_recording(const Step& step) {
  Variables& variables = state_.variables;
  const auto still_holds = [&](const std::pair<size_t, Tensor>& assumption) {
    variables.prepare(assumption.first, assumption.second.shape());
    return variables.read(assumption.first).same_bits(assumption.second);
  };
  for (auto found = state_.recordings.rbegin(); found != state_.recordings.rend(); ++found) {
    const Recorded& recorded = **found;
    const bool same_update = recorded.update && step.update ? recorded.update->shares_recording_with(*step.update)
                                                            : !recorded.update && !step.update;
    if (same_update && recorded.call == step.call && recorded.dims == variables.dims() &&
        std::ranges::all_of(recorded.wiring.assumptions, still_holds)) {
      return *found;
    }
  }
  return nullptr;
}

std::shared_ptr<Residence> Session::residence_for(size_t variable, const Slot& slot) {
  Variable& held = state_.variables[variable];
  if (held.home && held.home->shape == slot.shape) return held.home;
  // Only a variable that has been on the device can be in another recording.
  for (size_t i = 0; held.home && i < state_.recordings.size(); ++i) {
    for (const Recorded::Binding& binding : state_.recordings[i]->bindings) {
      if (binding.variable == variable && binding.residence->shape == slot.shape) return binding.residence;
    }
  }
  auto residence = std::make_shared<Residence>(state_.device, slot.dtype, slot.shape);
  // Where the device's memory is the host's, each param moves in as it is loaded, so that no model is held twice.
  if (slot.is_param && device().info().uses_host_memory && !held.home) {
    device().write({residence->storage.get()}, held.host->bytes());
    held.host.reset();
    held.home = residence;
  }
  return residence;
}

std::shared_ptr<Session::Recorded> Session::record(const Step& step) {
  auto recorded = std::make_shared<Recorded>(Recorded{step.call, step.update, state_.variables.dims()});
  Plan plan = compile_call(step, recorded->wiring);
  std::vector<bool> is_committed(plan.program.slots.size());
  for (const Commit& commit : plan.program.commits) is_committed[commit.slot] = true;
  std::vector<Storage*> slots(plan.program.slots.size());
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.home != Buffer::Home::Slot) continue;
    const Slot& slot = plan.program.slots[buffer.index];
    const size_t variable = recorded->wiring.variables[buffer.index];
    state_.variables.prepare(variable, slot.shape);
    recorded->bindings.push_back({variable, residence_for(variable, slot), is_committed[buffer.index]});
    slots[buffer.index] = recorded->bindings.back().residence->storage.get();
  }
  recorded->executable = std::make_unique<Executable>(state_.device, std::move(plan), slots);
  return recorded;
}

void Session::collect_uploads(const Recorded& recorded, const Step& step, const State* before) {
  Variables& variables = state_.variables;
  for (const size_t variable : recorded.wiring.settings) {
    const std::vector<double> settings = step.update.value().settings();
    variables[variable].host = std::make_shared<const Tensor>(
        Tensor::of_reals(variables[variable].declared->dtype, {std::ssize(settings)}, settings));
  }
  uploads_.clear();
  copies_.clear();
  for (const Recorded::Binding& binding : recorded.bindings)
    variables.prepare(binding.variable, binding.residence->shape);
  for (const auto& [variable, residence, is_committed] : recorded.bindings) {
    const std::shared_ptr<const Tensor>& host = variables[variable].host;
    if (!host || residence->bytes == 0 || (residence->contents && residence->contents->same_bits(*host))) continue;
    const Location target{residence->storage.get()};
    const bool was_only_here = before != nullptr && variable < before->variables.size() &&
                               !before->variables[variable].host && before->variables[variable].home == residence;
    if (was_only_here && recorded.executable->plan().has_checks) {
      const Backup& backup = backups_.emplace_back(Backup{residence, device().allocate(residence->bytes)});
      copies_.push_back({target, {backup.copy.get()}, residence->bytes});
    }
    residence->contents.reset();
    uploads_.push_back({target, host->bytes()});
  }
}

void Session::trace(const Recorded& recorded, const Step& step) const {
  const Executable& executable = *recorded.executable;
  const Plan& plan = executable.plan();
  const bool transfers = !device().info().uses_host_memory;
  for (size_t i = 0; transfers && i < plan.buffers.size(); ++i) {
    const Storage* storage = executable.location_of(static_cast<BufferId>(i)).storage;
    const auto is_here = [&](const Upload& upload) { return upload.target.storage == storage; };
    if (std::ranges::none_of(uploads_, is_here) && std::ranges::none_of(executable.unsent_constants(), is_here))
      continue;
    const Buffer& buffer = plan.buffers[i];
    options_.trace(fmt::format("upload    {} ({} bytes)", printable(plan.value_in(buffer).name), buffer.bytes));
  }
  for (size_t i = 0; i < plan.kernels.size(); ++i) {
    const Kernel& kernel = plan.kernels[i];
    options_.trace(fmt::format("kernel {:<2} {} {}: {}", i, kind_of(kernel), format_extent(kernel),
                               printable(plan.label(kernel))));
  }
  if (device().target().interprets_graph) options_.trace(format_program(plan.program));
  if (transfers && step.download) {
    int64_t bytes = 0;
    for (const BufferId output : plan.outputs) bytes += plan.buffers[output].bytes;
    options_.trace(fmt::format("download  {} results ({} bytes)", plan.outputs.size(), bytes));
  }
}

CallResult Session::run(const Step& step, const Observer& observer, const State* before) {
  apply_changes(step);
  const Counters counters = device().counters();
  std::shared_ptr<Recorded> recorded = step.call.eager ? nullptr : find_recording(step);
  const bool is_new = recorded == nullptr;
  if (is_new) recorded = record(step);
  Executable& executable = *recorded->executable;
  collect_uploads(*recorded, step, before);
  if (options_.trace) trace(*recorded, step);

  RunResult ran = executable.run({copies_, uploads_, step.download, step.call.eager, observer ? &observer : nullptr});
  const bool skipped =
      ran.failed_check && executable.plan().program.graph[*ran.failed_check].origin.phase == Phase::Update;
  if (ran.failed_check && !skipped) {
    for (const Backup& backup : backups_) {
      Tensor bytes(DType::U8, {backup.original->bytes});
      device().read({backup.copy.get()}, bytes.mutable_bytes());
      device().write({backup.original->storage.get()}, bytes.bytes());
    }
    fail_check(executable.plan().program.graph, *ran.failed_check);
  }
  for (const auto& [variable, residence, is_committed] : recorded->bindings) {
    Variable& held = state_.variables[variable];
    if (is_committed) held.host.reset();
    if (residence->contents != held.host) residence->contents = held.host;
    if (held.home != residence) held.home = residence;
  }
  auto& recordings = state_.recordings;
  if (!step.call.eager && (is_new || recordings.back() != recorded)) {
    std::erase(recordings, recorded);
    if (recordings.size() == kMostRecordings) recordings.erase(recordings.begin());
    recordings.push_back(recorded);
  }

  CallResult result{device().info().id, {}, {}, stats_since(counters, device().counters()), skipped};
  result.stats.recorded = is_new && !step.call.eager ? 1 : 0;
  result.stats.recordings = std::ssize(recordings);
  result.stats.arena_bytes = executable.plan().arena_bytes();
  result.stats.unplanned_bytes = executable.plan().unplanned_bytes;
  if (!step.download || skipped) return result;
  auto next = ran.outputs.begin();
  for (const std::string& name : recorded->wiring.outputs) result.outputs.emplace_back(name, std::move(*next++));
  for (const std::string& name : recorded->wiring.gradients) result.gradients.emplace_back(name, std::move(*next++));
  for (size_t i = 0; i < step.call.taps.size(); ++i) result.tapped.push_back(std::move(*next++));
  for (const std::string& name : recorded->wiring.prints) {
    if (options_.print) options_.print(name, *next++);
  }
  return result;
}

}  // namespace gradc
