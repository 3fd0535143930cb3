#include "runtime/executable.h"

#include <algorithm>

namespace gradc {

Executable::Executable(std::shared_ptr<Device> device, Plan plan, const std::vector<Storage*>& slots)
    : device_(std::move(device)), plan_(std::move(plan)) {
  for (const int64_t bytes : plan_.blocks) owned_.push_back(device_->allocate(bytes));
  for (const Buffer& buffer : plan_.buffers) {
    if (buffer.kind == Buffer::Kind::Slot) {
      locations_.push_back({slots[buffer.index]});
    } else if (buffer.kind == Buffer::Kind::Arena && buffer.bytes > 0) {
      locations_.push_back({owned_[buffer.index].get(), buffer.offset});
    } else if (buffer.kind == Buffer::Kind::Part) {
      locations_.push_back(locations_[buffer.placement.whole]);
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
  if (tensor.size() > 0) device_->read(location_of(buffer), tensor.mutable_bytes());
  return tensor;
}

Location Executable::location_of(BufferId buffer) const {
  return {locations_[buffer].storage, locations_[buffer].offset + plan_.offset_of(buffer, cursor_.made())};
}

// A loop is never cut, and neither is what reads its last values, which stay where it left them.
size_t Executable::end_of_op(size_t first) const {
  const auto origin = [&](size_t kernel) { return plan_.program.graph[plan_.kernels[kernel].nodes.back()].origin; };
  if (!plan_.loops.empty() && first >= plan_.loops[0].begin) return plan_.kernels.size();
  size_t end = first + 1;
  while (end < plan_.kernels.size() && origin(end) == origin(first) && !plan_.kernels[end].is_loop_marker()) ++end;
  return end;
}

void Executable::for_each_stretch(size_t end, const std::function<bool(const Launch&)>& work) {
  for (cursor_.restart(); cursor_.kernel() < end;) {
    const size_t first = cursor_.kernel();
    size_t next = first;
    while (next < end && !plan_.kernels[next].is_loop_marker()) ++next;
    if ((next > first || first == 0) &&
        !work({.first_kernel = first, .end_kernel = next, .passes_made = cursor_.made()}))
      return;
    cursor_.move_to(next);
    if (next < end) cursor_.advance(*this);
  }
}

Passes Executable::passes_of_failure(NodeId check) {
  if (plan_.loops.empty()) return recording_->passes_of_failure();
  const auto work = static_cast<size_t>(std::ranges::count(plan_.kernels, false, &Kernel::is_commit));
  for_each_stretch(work, [&](const Launch& kernels) { return recording_->launch(kernels) != check; });
  return cursor_.passes();
}

std::vector<KernelTime> Executable::profile() {
  std::vector<KernelTime> totals(device().is_reference() ? 0 : plan_.kernels.size());
  for_each_stretch(totals.size(), [&](const Launch& kernels) {
    for (size_t next = kernels.first_kernel; const KernelTime time : recording_->profile(kernels))
      totals[next++].duration_us += time.duration_us;
    return true;
  });
  for (size_t i = 1; i < totals.size(); ++i) totals[i].start_us = totals[i - 1].start_us + totals[i - 1].duration_us;
  return totals;
}

std::map<size_t, std::vector<size_t>> Executable::groups_by_end(const RunRequest& request) {
  if (request.stream == nullptr) return {};
  const size_t kernels = plan_.kernels.size();
  if (written_by_.empty()) {
    written_by_.resize(plan_.buffers.size());
    for (size_t kernel = 0; kernel < kernels; ++kernel) {
      for (const BufferId buffer : buffers_written(plan_.kernels[kernel]))
        written_by_[plan_.whole_of(buffer)] = kernel + 1;
    }
  }
  // As in end_of_op, no cut follows the start of a loop.
  const bool is_cut_otherwise = request.observer != nullptr || request.launch_each_op;
  const size_t last_cut = is_cut_otherwise ? 0 : plan_.loops.empty() ? kernels : plan_.loops[0].begin;
  std::map<size_t, size_t> ends;
  for (size_t output = request.first_streamed; const OutputStream::Place& place : request.stream->places) {
    const size_t end = kernels == 0 ? 0 : std::max<size_t>(written_by_[plan_.whole_of(plan_.outputs[output++])], 1);
    ends[place.group] = std::max(ends[place.group], end <= last_cut ? end : kernels);
  }
  std::map<size_t, std::vector<size_t>> groups;
  for (const auto& [group, end] : ends) groups[end].push_back(group);
  return groups;
}

RunResult Executable::run(const RunRequest& request) {
  RunResult result;
  std::vector<std::span<std::byte>> downloads;
  const auto places =
      request.stream != nullptr ? std::span(request.stream->places) : std::span<const OutputStream::Place>();
  if (request.download) {
    for (const NodeId id : plan_.program.outputs) {
      const Node& node = plan_.program.graph[id];
      const size_t output = downloads.size();
      const bool is_streamed = output >= request.first_streamed && output < request.first_streamed + places.size();
      downloads.push_back(result.outputs.emplace_back(node.dtype, is_streamed ? Shape{0} : node.shape).mutable_bytes());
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
    cursor_.restart();
    launch_up_to(0);
    for ((*request.observer)(*this, 0); cursor_.kernel() < kernels; (*request.observer)(*this, cursor_.kernel())) {
      next = {.first_kernel = cursor_.kernel(), .passes_made = cursor_.made()};
      launch_up_to(cursor_.kernel() + 1);
      cursor_.advance(*this);
    }
    next.first_kernel = kernels;
  } else if (request.launch_each_op && kernels > 0) {
    for (size_t end = end_of_op(0); end < kernels; end = end_of_op(end)) launch_up_to(end);
  }
  const auto add_groups = [&](const std::vector<size_t>& groups, std::vector<std::span<std::byte>>& to) {
    for (size_t i = 0; i < places.size(); ++i) {
      if (std::ranges::binary_search(groups, places[i].group)) to[request.first_streamed + i] = places[i].bytes;
    }
  };
  std::vector<size_t> last_groups;
  for (const auto& [end, groups] : groups_by_end(request)) {
    if (end == kernels) {
      add_groups(last_groups = groups, downloads);
      break;
    }
    std::vector<std::span<std::byte>> early(downloads.size());
    add_groups(groups, early);
    next.downloads = early;
    launch_up_to(end);
    for (const size_t group : groups) request.stream->deliver(group);
  }
  next.downloads = downloads;
  result.failed_check = recording_->launch(next);
  for (const size_t group : last_groups) request.stream->deliver(group);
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
