#include "runtime/recorded.h"

#include <algorithm>

namespace gradc {
namespace {

// They go before the call and not with it, which would stage a whole model in host memory.
void send_blocks(const Plan& plan, const Signature& signature, const std::shared_ptr<Device>& device,
                 Variables& variables) {
  std::vector<std::pair<size_t, std::shared_ptr<DeviceTensor>>> sent;
  std::vector<Upload> uploads;
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.kind != Buffer::Kind::Slot || !plan.program.slots[buffer.index].format) continue;
    const size_t variable = signature.variables[buffer.index];
    const Variable& held = variables[variable];
    if (held.on_device && held.on_device->contents == held.host) continue;
    DeviceTensor& tensor = *sent.emplace_back(variable, std::make_shared<DeviceTensor>(device, held.host)).second;
    if (tensor.storage) continue;
    tensor.storage = device->allocate(tensor.bytes);
    uploads.push_back({{tensor.storage.get()}, held.host->stored().bytes()});
  }
  write_in_batches(*device, uploads);
  for (auto& [variable, tensor] : sent) variables[variable].on_device = std::move(tensor);
}

std::shared_ptr<DeviceTensor> device_tensor(size_t variable, Variable& held, const Slot& slot,
                                            const std::shared_ptr<Device>& device, const Recordings& recordings) {
  if (slot.format) return held.on_device;
  if (held.on_device && held.on_device->is_packed) held.on_device.reset();
  if (held.on_device && held.on_device->shape == slot.shape) return held.on_device;
  // Only a variable that has been on the device can be in another recording.
  for (size_t i = 0; held.on_device && i < recordings.size(); ++i) {
    for (const Recorded::Binding& binding : recordings[i]->bindings) {
      if (binding.variable == variable && binding.tensor->shape == slot.shape && !binding.tensor->is_packed)
        return binding.tensor;
    }
  }
  auto tensor = std::make_shared<DeviceTensor>(device, slot.dtype, slot.shape);
  // Where the device's memory is the host's, each param moves in as it is loaded, so that no model is held twice.
  if (slot.is_param && device->info().uses_host_memory && !held.on_device) {
    device->write({tensor->storage.get()}, held.host->bytes());
    held.host.reset();
    held.on_device = tensor;
  }
  return tensor;
}

}  // namespace

std::shared_ptr<Recorded> find_recording(Recordings& recordings, const Step& step, Variables& variables) {
  const auto still_holds = [&](const std::pair<size_t, Tensor>& assumption) {
    variables.prepare(assumption.first, assumption.second.shape());
    return variables.read(assumption.first).same_bits(assumption.second);
  };
  const auto has_other_blocks = [&](const Recorded::Binding& binding) {
    const Variable& variable = variables[binding.variable];
    return binding.tensor->is_packed ? binding.tensor->contents != variable.host : variable.format().has_value();
  };
  std::erase_if(recordings, [&](const auto& each) { return std::ranges::any_of(each->bindings, has_other_blocks); });
  for (auto found = recordings.rbegin(); found != recordings.rend(); ++found) {
    const Recorded& recorded = **found;
    const bool same_update = recorded.update && step.update ? recorded.update->shares_recording_with(*step.update)
                                                            : !recorded.update && !step.update;
    if (same_update && recorded.call == step.call && recorded.dims == variables.dims() &&
        std::ranges::all_of(recorded.signature.assumptions, still_holds)) {
      return *found;
    }
  }
  return nullptr;
}

std::shared_ptr<Recorded> record(const Step& step, Plan plan, Signature signature,
                                 const std::shared_ptr<Device>& device, Variables& variables,
                                 const Recordings& others) {
  auto recorded = std::make_shared<Recorded>(Recorded{step.call, step.update, variables.dims(), std::move(signature)});
  send_blocks(plan, recorded->signature, device, variables);
  std::vector<bool> is_committed(plan.program.slots.size());
  for (const Commit& commit : plan.program.commits) is_committed[commit.slot] = true;
  std::vector<bool> is_updated(plan.program.slots.size());
  for (const Kernel& kernel : plan.kernels) {
    if (kernel.update) is_updated[plan.buffers[kernel.update->base].index] = true;
  }
  std::vector<Storage*> slots(plan.program.slots.size());
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.kind != Buffer::Kind::Slot) continue;
    const Slot& slot = plan.program.slots[buffer.index];
    const size_t variable = recorded->signature.variables[buffer.index];
    const bool is_read = std::ranges::count(recorded->signature.unread, variable) == 0;
    if (is_read && !slot.format) variables.prepare(variable, slot.shape);
    recorded->bindings.push_back({variable, device_tensor(variable, variables[variable], slot, device, others),
                                  is_committed[buffer.index], is_read, is_updated[buffer.index]});
    slots[buffer.index] = recorded->bindings.back().tensor->storage.get();
  }
  recorded->executable = std::make_unique<Executable>(device, std::move(plan), slots);
  return recorded;
}

}  // namespace gradc
