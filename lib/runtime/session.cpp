#include "runtime/session.h"

#include <algorithm>

#include "device/device.h"
#include "load/load.h"
#include "model/elaborate.h"
#include "runtime/call_program.h"
#include "runtime/call_transfers.h"
#include "runtime/poison.h"
#include "runtime/recorded.h"
#include "runtime/saved_params.h"
#include "runtime/step_checkpoint.h"
#include "runtime/step_files.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc {

namespace {

Stats stats_since(const Counters& before, const Counters& after) {
  return {.launches = after.launches - before.launches,
          .kernels = after.kernels - before.kernels,
          .uploads = after.uploads - before.uploads,
          .upload_bytes = after.upload_bytes - before.upload_bytes,
          .downloads = after.downloads - before.downloads,
          .download_bytes = after.download_bytes - before.download_bytes};
}

[[noreturn]] void fail_check(const Graph& graph, NodeId check, const Passes& passes) {
  fail("node {}{}: {}", graph.describe(graph[check].origin), describe_passes(passes), describe_failure(graph, check));
}

}  // namespace

struct Session::Snapshot {
  std::shared_ptr<Device> device;
  Variables variables;
  Recordings recordings{};
  Lineage lineage{};
};

struct Session::Impl {
  Device& device() const { return *state.device; }
  CallResult call(const Step& step, const Observer& observer);
  void apply_changes(const Step& step);
  void write_files(const Step& step, const CallResult& result);
  Plan compile_call(const Step& step, Signature& signature);
  CallResult run(const Step& step, const Observer& observer, const Snapshot* before);
  Stats prepare(const Step& step);
  void keep(const std::shared_ptr<Recorded>& recorded);
  void trace(const Recorded& recorded, const Step& step) const;

  std::shared_ptr<const Model> model;
  std::shared_ptr<DevicePool> devices;
  SessionOptions options;
  std::unique_ptr<StepFiles> files;
  std::string file = printable(model->path.string());
  Snapshot state{nullptr, Variables(model, options.seed, options.tables)};
  CallTransfers transfers{};
};

CallResult Session::Impl::call(const Step& step, const Observer& observer) {
  std::optional<Snapshot> before;
  files->admit(step);
  if (step.device || step.release || !step.resume.empty() || !step.set.empty() || !step.rebind.empty() ||
      step.writes_files()) {
    before = state;
  }
  // A write may fail after the call. Saving is about to need as much host memory, and the device may have none to
  // spare.
  if (before && step.saves_state()) before->variables.copy_to_host();
  transfers.drop_backups();
  const auto attempt = [&] { return run(step, observer, before ? &*before : nullptr); };
  const auto attempt_making_room = [&] {
    const int64_t launches = device().counters().launches;
    try {
      return attempt();
    } catch (const OutOfDeviceMemory&) {
      // Only a step that has not begun to run can be made again.
      if (step.device || device().counters().launches != launches) throw;
      if (before) state = *before;
      if (state.recordings.empty()) throw;
    }
    state.recordings.clear();
    if (before) before->recordings.clear();
    transfers.drop_backups();
    return attempt();
  };
  try {
    CallResult result = within(file, attempt_making_room);
    state.lineage.note(step);
    if (step.writes_files()) write_files(step, result);
    files->note_checkpoint(step.resume);
    transfers.drop_backups();
    return result;
  } catch (...) {
    if (before) state = std::move(*before);
    throw;
  }
}

void Session::Impl::write_files(const Step& step, const CallResult& result) {
  try {
    SavedRun saved = within(file, [&] {
      if (!step.checkpoint.empty()) return checkpoint_of(*model, options.seed, state.variables, state.lineage);
      if (step.save.empty()) return SavedRun{};
      return SavedRun{.learned = learned_values(*model, state.variables), .headings = state.variables.headings()};
    });
    files->write(step, result.tensors(), std::move(saved));
  } catch (...) {
    transfers.restore_backups();
    throw;
  }
}

void Session::Impl::apply_changes(const Step& step) {
  Variables& variables = state.variables;
  if (const auto wanted = step.device ? devices->get(*step.device) : state.device; wanted != state.device) {
    variables.move_to_host();
    state.recordings.clear();
    state.device = wanted;
  }
  if (step.release) state.recordings.clear();
  if (!step.resume.empty()) {
    const SavedRun saved = read_step_checkpoint(step.resume, *model, options.seed, options.dims);
    if (!within(printable(step.resume.native()), [&] { return resume_steps(saved, variables, state.lineage); }))
      state.recordings.clear();
  }
  for (size_t i = 0; i < step.slopes.size(); ++i) {
    variables.set_hidden(slope_name(i), step.slopes[i].reshaped({step.slopes[i].size()}));
  }
  if (step.set.empty() && step.rebind.empty()) return;

  NamedSpecs supplies = step.set;
  for (const auto& supply : step.rebind) {
    const size_t variable = variables.index_of(supply.first);
    if (const Role role = variables[variable].declared->role; role != Role::Param) {
      fail("only a param can be rebound, and {} {} is not one: use \"set\"", name_of(role), in_quotes(supply.first));
    }
    variables[variable].on_device.reset();
    std::erase_if(state.recordings, [&](const auto& recorded) {
      return std::ranges::count(recorded->bindings, variable, &Recorded::Binding::variable) > 0;
    });
    supplies.push_back(supply);
  }
  variables.supply(supplies);
}

Plan Session::Impl::compile_call(const Step& step, Signature& signature) {
  Target target = device().target();
  compiler::CompileOptions how = step.call.options;
  if (step.call.eager) how.fuse = target.overlaps_kernels = false;
  CallProgram built = build_call(*model, state.variables, step.call, step.update, options.seed, devices->evaluator());
  signature = std::move(built.signature);
  return compiler::compile(std::move(built.program), target, how, devices->evaluator());
}

void Session::Impl::trace(const Recorded& recorded, const Step& step) const {
  const Executable& executable = *recorded.executable;
  const Plan& plan = executable.plan();
  const bool is_remote = !device().info().uses_host_memory;
  for (size_t i = 0; is_remote && i < plan.buffers.size(); ++i) {
    const Storage* storage = executable.location_of(static_cast<BufferId>(i)).storage;
    const auto is_here = [&](const Upload& upload) { return upload.target.storage == storage; };
    if (std::ranges::none_of(transfers.uploads(), is_here) &&
        std::ranges::none_of(executable.unsent_constants(), is_here))
      continue;
    const Buffer& buffer = plan.buffers[i];
    options.trace(fmt::format("upload    {} ({} bytes)", printable(plan.value_in(buffer).name), buffer.bytes));
  }
  for (size_t i = 0; i < plan.kernels.size(); ++i) {
    const Kernel& kernel = plan.kernels[i];
    options.trace(fmt::format("kernel {:<2} {} {}: {}", i, kind_of(kernel), format_extent(kernel),
                              printable(plan.label(kernel))));
  }
  if (device().info().is_reference()) options.trace(format_program(plan.program));
  if (is_remote && step.download) {
    int64_t bytes = 0;
    for (const BufferId output : plan.outputs) bytes += plan.buffers[output].bytes;
    options.trace(fmt::format("download  {} results ({} bytes)", plan.outputs.size(), bytes));
  }
}

void Session::Impl::keep(const std::shared_ptr<Recorded>& recorded) {
  auto& recordings = state.recordings;
  if (!recordings.empty() && recordings.back() == recorded) return;
  std::erase(recordings, recorded);
  if (recordings.size() == kMostRecordings) recordings.erase(recordings.begin());
  recordings.push_back(recorded);
}

Stats Session::Impl::prepare(const Step& step) {
  if (step.call.eager || find_recording(state.recordings, step, state.variables)) return {};
  const Counters counters = device().counters();
  Signature signature;
  Plan plan = compile_call(step, signature);
  const std::shared_ptr<Recorded> recorded =
      record(step, std::move(plan), std::move(signature), state.device, state.variables, state.recordings);
  transfers.collect(*recorded, step, state.variables, nullptr, false);
  write_in_batches(device(), transfers.uploads());
  for (const Recorded::Binding& binding : recorded->bindings) {
    if (!binding.is_read) continue;
    Variable& held = state.variables[binding.variable];
    binding.tensor->contents = held.host;
    held.on_device = binding.tensor;
  }
  // Later recordings would not know to share the storage of an input that is only fed.
  if (recorded->signature.unread.empty()) keep(recorded);
  Stats stats = stats_since(counters, device().counters());
  stats.recorded = 1;
  stats.recordings = std::ssize(state.recordings);
  return stats;
}

CallResult Session::Impl::run(const Step& step, const Observer& observer, const Snapshot* before) {
  apply_changes(step);
  const Counters counters = device().counters();
  std::shared_ptr<Recorded> recorded =
      step.call.eager ? nullptr : find_recording(state.recordings, step, state.variables);
  const bool is_new = recorded == nullptr;
  if (is_new) {
    Signature signature;
    Plan plan = compile_call(step, signature);
    recorded = record(step, std::move(plan), std::move(signature), state.device, state.variables, state.recordings);
  }
  Executable& executable = *recorded->executable;
  transfers.collect(*recorded, step, state.variables, before != nullptr ? &before->variables : nullptr,
                    observer != nullptr);
  if (options.trace) trace(*recorded, step);

  const Observer poisoned = step.call.options.poison ? with_poison(device(), executable, observer) : Observer();
  const Observer& watcher = poisoned ? poisoned : observer;
  RunResult ran;
  try {
    const std::vector<Signature::Streamed>& streamed = recorded->signature.streamed;
    ran = executable.run({transfers.copies(), transfers.uploads(), step.download, step.call.eager,
                          watcher ? &watcher : nullptr, step.stream, streamed.empty() ? 0 : streamed[0].output});
  } catch (...) {
    // The copies are the start of the first launch.
    if (observer && device().counters().launches != counters.launches) transfers.restore_backups();
    throw;
  }
  const bool skipped = ran.failed_check && executable.plan().program.graph[*ran.failed_check].is<prim::Cancel>();
  if (ran.failed_check && !skipped) {
    const Passes passes = executable.passes_of_failure(*ran.failed_check);
    transfers.restore_backups();
    fail_check(executable.plan().program.graph, *ran.failed_check, passes);
  }
  bool is_kept = !step.call.eager;
  for (const auto& [variable, tensor, is_committed, is_read, is_updated_early] : recorded->bindings) {
    Variable& held = state.variables[variable];
    if (skipped && !is_read) {
      // Its storage holds nothing, and later recordings would not know to share it.
      is_kept &= !is_new;
      continue;
    }
    if (is_committed) held.host.reset();
    if (is_committed && !skipped) held.note_written();
    if (tensor->contents != held.host) tensor->contents = held.host;
    if (held.on_device != tensor) held.on_device = tensor;
  }
  if (is_kept) keep(recorded);

  CallResult result{device().info().id, {}, {}, stats_since(counters, device().counters()), skipped};
  result.stats.recorded = is_new && !step.call.eager ? 1 : 0;
  result.stats.recordings = std::ssize(state.recordings);
  result.stats.arena_bytes = executable.plan().arena_bytes();
  result.stats.unplanned_bytes = executable.plan().unplanned_bytes;
  if (!step.download || skipped) return result;
  auto next = ran.outputs.begin();
  for (const std::string& name : recorded->signature.outputs) result.outputs.emplace_back(name, std::move(*next++));
  for (const std::string& name : recorded->signature.gradients) result.gradients.emplace_back(name, std::move(*next++));
  for (size_t i = 0; i < recorded->signature.intermediates; ++i) result.intermediates.push_back(std::move(*next++));
  for (const std::string& name : recorded->signature.prints) {
    if (options.print) options.print(name, *next++);
  }
  return result;
}

Session::Session(std::shared_ptr<const Model> model, std::shared_ptr<DevicePool> devices, SessionOptions options) {
  add_headings_of_params(*model, options);
  const NamedSpecs supplied = std::exchange(options.supplied, {});
  auto files = std::make_unique<StepFiles>(model, options.writing, supplied);
  impl_ = std::make_unique<Impl>(Impl{std::move(model), std::move(devices), std::move(options), std::move(files)});
  within(impl_->file, [&] {
    check_ops(*impl_->model, find_op);
    impl_->state.variables.start(impl_->options.dims, supplied);
  });
  impl_->state.device = impl_->devices->get(impl_->options.device);
}

Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

const Model& Session::model() const { return *impl_->model; }
const Device& Session::device() const { return impl_->device(); }
const Dims& Session::dims() const { return impl_->state.variables.dims(); }

CallResult Session::call(const Step& step, const Observer& observer) {
  if (impl_->files->may_move(step)) return impl_->call(impl_->files->located(step), observer);
  return impl_->call(step, observer);
}

Stats Session::prepare(const Step& step) {
  return within(impl_->file, [&] { return impl_->prepare(step); });
}

Step Session::with_resumed_values(const Step& step) {
  Step located = impl_->files->located(step);
  if (located.resume.empty()) return located;
  const SessionOptions& options = impl_->options;
  for (auto& supply : supplies_in(read_step_checkpoint(located.resume, model(), options.seed, options.dims))) {
    if (std::ranges::count(step.set, supply.first, &NamedSpecs::value_type::first) == 0)
      located.set.push_back(std::move(supply));
  }
  return located;
}

Plan Session::plan(const Step& step) {
  Signature signature;
  return within(impl_->file, [&] { return impl_->compile_call(step, signature); });
}

CallProgram Session::program(const Step& step) {
  return build_call(model(), impl_->state.variables, step.call, step.update, impl_->options.seed,
                    impl_->devices->evaluator());
}

Inspector* Session::inspect() const {
  const auto& recordings = impl_->state.recordings;
  return recordings.empty() ? nullptr : recordings.back()->executable.get();
}

void Session::bind(const NamedSpecs& tensors) { impl_->state.variables.supply(tensors); }
void Session::bind(const std::string& dimension, int64_t size) { impl_->state.variables.bind(dimension, size); }

void Session::bind_in_pieces(const std::string& name, const std::function<void(const Append&)>& produce) {
  Variable& variable = impl_->state.variables[name];
  const TensorDecl& declared = *variable.declared;
  const auto whole =
      std::make_shared<DeviceTensor>(impl_->state.device, declared.dtype, resolve_extents(declared.shape, dims()));
  Location end{whole->storage.get()};
  produce([&](const Tensor& piece) {
    if (piece.size() > 0) whole->device->write(end, piece.bytes());
    end.offset += piece.byte_size();
  });
  variable = {.declared = variable.declared, .on_device = whole};
}

void Session::generate_tensors() { impl_->state.variables.generate(); }
void Session::move_to_host() { impl_->state.variables.move_to_host(); }

Tensor Session::read(const std::string& name) {
  Variables& variables = impl_->state.variables;
  return variables.read(variables.index_of(name));
}

Tensor Session::read(const CallProgram& built, size_t slot) {
  return impl_->state.variables.read(built.signature.variables[slot]).stored();
}

std::optional<Tensor> Session::host_value(const std::string& name) const {
  const std::shared_ptr<const Tensor>& host = impl_->state.variables[name].host;
  return host ? std::optional(*host) : std::nullopt;
}

const NonFiniteValue* Session::non_finite_in_table(const std::string& name) const {
  if (model().find_tensor(name) == nullptr) return nullptr;
  const Variable& variable = impl_->state.variables[name];
  return variable.host ? variable.non_finite.get() : nullptr;
}

const TensorDecl& Session::declaration(const std::string& name) const { return *impl_->state.variables[name].declared; }

NamedTensors Session::read_hidden_state() { return impl_->state.variables.read_hidden(); }

void Session::bind_hidden_state(const NamedTensors& state) {
  for (const auto& [name, value] : state) impl_->state.variables.set_hidden(name, value);
}

int64_t Session::random_counter() {
  Variables& variables = impl_->state.variables;
  return variables.read(variables.hidden(kRandomCounter, DType::I32, {})).at(0).integer;
}

void Session::set_random_counter(int64_t calls) {
  bind_hidden_state({{kRandomCounter, Tensor::of_integers(DType::I32, {}, {calls})}});
}

std::shared_ptr<const Session::Snapshot> Session::snapshot() const { return std::make_shared<Snapshot>(impl_->state); }
void Session::restore(const Snapshot& snapshot) { impl_->state = snapshot; }

}  // namespace gradc
