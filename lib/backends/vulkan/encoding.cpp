#include "backends/vulkan/encoding.h"

#include <algorithm>
#include <cstring>

#include "support/overloaded.h"

namespace gradc::vulkan {

Encoding::Encoding(VulkanDevice& device, Script script, bool host_reads_status, VkQueryPool queries)
    : device_(device), context_(device.context) {
  place_memory(script);
  begin_piece();
  for (const Command& next : script.commands) {
    visit_cases(
        next, [&](const command::Dispatch& dispatch) { record(dispatch); },
        [&](const command::Barrier& barrier) {
          const VkPipelineStageFlags stages = kCompute | (barrier.before_indirect ? kIndirect : 0);
          context_.barrier(open_piece(), stages, stages);
        },
        [&](const command::Timestamp& stamp) {
          if (stamp.query == 0) {
            const auto count = std::ranges::count(script.commands, next.index(), &Command::index);
            context_.vk.vkCmdResetQueryPool(open_piece(), queries, 0, static_cast<uint32_t>(count));
          }
          context_.vk.vkCmdWriteTimestamp(open_piece(), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, queries, stamp.query);
        },
        [&](const command::BeginRepeat&) {
          open_repeats_.push_back(pieces_.size());
          begin_piece();
        },
        [&](const command::EndRepeat& repeat) {
          if (repeat.flag) context_.barrier(open_piece(), kCompute, kHost);
          pieces_.back().repeat = repeat;
          pieces_.back().repeat_from = open_repeats_.back();
          open_repeats_.pop_back();
          begin_piece();
        });
  }
  // A fence does not bring writes to the host. One that stayed in a cache could land on top of an upload in place.
  if (context_.capabilities().shares_memory) {
    context_.barrier(open_piece(), kCompute | kTransfer, kHost);
  } else if (host_reads_status) {
    context_.barrier(open_piece(), kCompute, kHost);
  }
  context_.end(open_piece());
}

void Encoding::place_memory(Script& script) {
  if (script.memory.empty()) return;
  words_ = std::move(script.memory);
  memory_ = device_.memory.allocate(std::ssize(words_) * int64_t{sizeof(uint64_t)});
  for (const size_t word : script.offsets) words_[word] += memory_->address();
  if (script.flags.empty()) return;
  flags_ = device_.staging.allocate(std::ssize(script.flags) * int64_t{sizeof(int32_t)});
  std::memset(flags_->host(), 0, script.flags.size() * sizeof(int32_t));
  for (size_t i = 0; i < script.flags.size(); ++i) words_[script.flags[i]] = flags_->address() + i * sizeof(int32_t);
}

void Encoding::begin_piece() {
  if (!pieces_.empty()) context_.end(open_piece());
  pieces_.push_back({context_.allocate_commands()});
  context_.begin(open_piece(), !open_repeats_.empty());
  bound_ = VK_NULL_HANDLE;
}

void Encoding::record(const command::Dispatch& dispatch) {
  const VolkDeviceTable& vk = context_.vk;
  const double before = pieces_.back().operations;
  if (before > 0 && before + dispatch.operations > context_.capabilities().operations_per_submission) begin_piece();
  pieces_.back().operations += std::max(dispatch.operations, 1.0);
  if (std::exchange(bound_, dispatch.pipeline) != dispatch.pipeline)
    vk.vkCmdBindPipeline(open_piece(), VK_PIPELINE_BIND_POINT_COMPUTE, dispatch.pipeline);
  std::vector<uint64_t> words = dispatch.push_constants;
  if (dispatch.names_memory) words[1] += memory_->address();
  vk.vkCmdPushConstants(open_piece(), device_.pipelines.layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0,
                        static_cast<uint32_t>(words.size() * sizeof(uint64_t)), words.data());
  if (dispatch.grid)
    return vk.vkCmdDispatchIndirect(open_piece(), memory_->buffer(), memory_->offset() + *dispatch.grid);
  vk.vkCmdDispatch(open_piece(), dispatch.groups, 1, 1);
}

std::optional<Upload> Encoding::pending_upload() const {
  if (!memory_ || is_sent_) return std::nullopt;
  return Upload{{memory_.get()}, std::as_bytes(std::span(words_))};
}

bool Encoding::is_raised(size_t flag) const {
  int32_t value = 0;
  std::memcpy(&value, flags_->host() + flag * sizeof value, sizeof value);
  return value != 0;
}

void Encoding::play(const Submit& submit) const {
  constexpr size_t kMostBuffers = 1024;  // Some 10^6 dispatches, which take seconds however little each does.
  std::vector<VkCommandBuffer> group;
  double operations = 0;
  const auto flush = [&](bool is_last) {
    submit(group, is_last);
    group.clear();
    operations = 0;
  };
  std::vector<int64_t> repeats(pieces_.size() > 1 ? pieces_.size() : 0);
  for (size_t next = 0; next < pieces_.size();) {
    const Piece& piece = pieces_[next];
    const bool is_full = operations + piece.operations > context_.capabilities().operations_per_submission;
    if (operations > 0 && piece.operations > 0 && (is_full || group.size() >= kMostBuffers)) flush(false);
    group.push_back(piece.commands.get());
    operations += piece.operations;
    bool goes_back = piece.repeat && ++repeats[next] < piece.repeat->times;
    if (goes_back && piece.repeat->flag) {
      flush(false);
      goes_back = is_raised(*piece.repeat->flag);
    }
    if (piece.repeat && !goes_back) repeats[next] = 0;
    next = goes_back ? piece.repeat_from : next + 1;
  }
  flush(true);
}

}  // namespace gradc::vulkan
