#include "runtime/executable.h"

namespace gradc {

Executable::Executable(std::shared_ptr<Device> device, Plan plan, const std::vector<Storage*>& slots)
    : device_(std::move(device)), plan_(std::move(plan)) {
  for (const int64_t bytes : plan_.blocks) owned_.push_back(device_->allocate(bytes));
  for (const Buffer& buffer : plan_.buffers) {
    if (buffer.kind == Buffer::Kind::Slot) {
      locations_.push_back({slots[buffer.index]});
    } else if (buffer.kind == Buffer::Kind::Arena && buffer.bytes > 0) {
      locations_.push_back({owned_[buffer.index].get(), buffer.offset});
    } else {
      locations_.push_back({owned_.emplace_back(device_->allocate(buffer.bytes)).get()});
    }
    if (buffer.kind == Buffer::Kind::Constant) {
      unsent_.push_back({locations_.back(), plan_.program.graph[buffer.node].as<prim::Constant>()->value.bytes()});
    }
  }
  recording_ = device_->record(plan_, locations_);
}

Tensor Executable::read(BufferId buffer) const {
  const Slot value = plan_.value_in(plan_.buffers[buffer]);
  Tensor tensor(value.dtype, value.shape);
  if (tensor.size() > 0) device_->read(locations_[buffer], tensor.mutable_bytes());
  return tensor;
}

size_t Executable::end_of_op(size_t first) const {
  const auto origin = [&](size_t kernel) { return plan_.program.graph[plan_.kernels[kernel].nodes.back()].origin; };
  size_t end = first + 1;
  while (end < plan_.kernels.size() && origin(end) == origin(first)) ++end;
  return end;
}

RunResult Executable::run(const RunRequest& request) {
  RunResult result;
  std::vector<std::span<std::byte>> downloads;
  if (request.download) {
    for (const NodeId id : plan_.program.outputs) {
      const Node& node = plan_.program.graph[id];
      downloads.push_back(result.outputs.emplace_back(node.dtype, node.shape).mutable_bytes());
    }
  }
  Launch next{request.copies, request.uploads};
  std::vector<Upload> with_constants = unsent_;
  if (!unsent_.empty()) {
    with_constants.insert(with_constants.end(), request.uploads.begin(), request.uploads.end());
    next.uploads = with_constants;
  }
  const auto launch_up_to = [&](size_t end) {
    next.end_kernel = end;
    recording_->launch(next);
    next = {.first_kernel = end};
  };

  const size_t kernels = plan_.kernels.size();
  if (request.observer != nullptr) {
    for (size_t kernel = 0; kernel <= kernels; ++kernel) {
      launch_up_to(kernel);
      (*request.observer)(*this, kernel);
    }
  } else if (request.launch_each_op && kernels > 0) {
    for (size_t end = end_of_op(0); end < kernels; end = end_of_op(end)) launch_up_to(end);
  }
  next.downloads = downloads;
  result.failed_check = recording_->launch(next);
  unsent_.clear();
  return result;
}

std::vector<Tensor> run_once(const std::shared_ptr<Device>& device, Plan plan, const std::vector<Tensor>& slots) {
  std::vector<std::unique_ptr<Storage>> owned;
  std::vector<Storage*> storage;
  for (const Tensor& value : slots) {
    storage.push_back(owned.emplace_back(device->allocate(value.byte_size())).get());
    device->write({storage.back()}, value.bytes());
  }
  RunResult result = Executable(device, std::move(plan), storage).run({});
  return result.failed_check ? std::vector<Tensor>() : std::move(result.outputs);
}

}  // namespace gradc
