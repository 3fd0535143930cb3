#include "backends/vulkan/script.h"

#include <algorithm>

namespace gradc::vulkan {
namespace {

constexpr int64_t kWord = sizeof(uint64_t);

// One recording of a steered loop. Its words are as in shaders/loop.comp.
struct Steering {
  enum Word : uint8_t {
    kMade,
    kLimit,
    kSteps,
    kCount,
    kGoOn,
    kPasses,
    kIsRunning,
    kMoves,
    kMoveCount,
    kGrids,
    kGridCount,
    kWords
  };
  using Move = std::array<int64_t, 4>;
  using Grid = std::array<int64_t, 2>;

  size_t start;
  std::vector<Move> moves{};
  std::vector<Grid> grids{};
};

class ScriptWriter {
 public:
  ScriptWriter(const Executable& executable, const ScriptOptions& options)
      : executable_(executable),
        plan_(executable.plan()),
        options_(options),
        leads_(options.passes_made.begin(), options.passes_made.end()),
        steering_of_(plan_.loops.size()) {
    leads_.resize(plan_.loops.size());
  }

  void add_kernels(size_t first, size_t end) {
    for (size_t next = first; first < end; first = next) {
      const auto* loop = std::get_if<LoopBegin>(&plan_.kernels[next++].work);
      if (loop != nullptr && options_.passes_made.empty()) {
        add_loop(*loop);
        next = plan_.loops[loop->loop].end + 1;
      } else if (!plan_.kernels[first].is_loop_marker()) {
        while (next < end && !plan_.kernels[next].is_loop_marker()) ++next;
        for (const Batch& batch : batches_of(plan_, executable_, first, next, options_.every_kernel_waits))
          add_batch(batch);
      }
    }
  }

  void add_batch(const Batch& batch) {
    if (has_dispatched_ && !is_after_barrier()) add(command::Barrier{});
    for (const Executable::Step& step : batch) {
      std::vector<uint64_t> arguments = step.arguments;
      for (const auto& [index, buffer] : step.parts) arguments[index] += plan_.offset_of(buffer, leads_);
      if (step.uses_table) arguments = {add_table(step, arguments)};
      arguments.insert(arguments.begin(), step.first_group);
      add_dispatch({step.pipeline, std::move(arguments), step.uses_table, step.groups, {}, step.operations});
    }
  }

  void add(Command command) { script_.commands.push_back(std::move(command)); }

  Script finish() && {
    for (const Steering& steering : steerings_) {
      add_list(steering.moves, steering.start + Steering::kMoves);
      add_list(steering.grids, steering.start + Steering::kGrids);
    }
    return std::move(script_);
  }

 private:
  bool is_after_barrier() const { return std::holds_alternative<command::Barrier>(script_.commands.back()); }

  size_t add_words(std::span<const uint64_t> words) {
    script_.memory.insert(script_.memory.end(), words.begin(), words.end());
    return script_.memory.size() - words.size();
  }

  // Each entry starts with an offset. The word at `header` points to the list, and the next is its length.
  template <class Entry>
  void add_list(const std::vector<Entry>& entries, size_t header) {
    script_.memory[header] = script_.memory.size() * kWord;
    script_.memory[header + 1] = entries.size();
    script_.offsets.push_back(header);
    for (const Entry& entry : entries) {
      script_.offsets.push_back(script_.memory.size());
      script_.memory.insert(script_.memory.end(), entry.begin(), entry.end());
    }
  }

  uint64_t add_table(const Executable::Step& step, std::span<const uint64_t> arguments) {
    const size_t table = add_words(arguments);
    for (auto [index, part] : step.parts) {
      for (; !part.is_none(); part = plan_.buffers[part].placement.whole) {
        const Placement& at = plan_.buffers[part].placement;
        if (at.loop.is_none() || !steering_of_[at.loop]) continue;
        steerings_[*steering_of_[at.loop]].moves.push_back(
            {static_cast<int64_t>(table + index) * kWord, at.stride, at.period, at.lead + leads_[at.loop]});
      }
    }
    return table * kWord;
  }

  void add_dispatch(command::Dispatch dispatch) {
    if (skipper_) {
      constexpr std::array<uint64_t, 2> kEmptyGrid = {uint64_t{1} << 32, 1};  // 0 by 1 by 1.
      dispatch.grid = static_cast<int64_t>(add_words(kEmptyGrid)) * kWord;
      steerings_[*skipper_].grids.push_back({*dispatch.grid, dispatch.groups});
    }
    has_dispatched_ = true;
    add(std::move(dispatch));
  }

  size_t add_steering(const LoopBegin& begin) {
    const LoopEnd& end = plan_.end_of(begin.loop);
    const auto address = [&](std::optional<BufferId> id) { return id ? executable_.address_of(*id) : 0; };
    std::array<uint64_t, Steering::kWords> words{};
    words[Steering::kSteps] = begin.settings.steps;
    words[Steering::kCount] = address(begin.count);
    words[Steering::kGoOn] = address(end.go_on);
    words[Steering::kPasses] = address(end.passes);
    steerings_.push_back({add_words(words)});
    return *(steering_of_[begin.loop] = steerings_.size() - 1);
  }

  // The barrier before it also keeps it from changing a grid that a dispatch has yet to read.
  void steer(size_t steering, uint64_t advance) {
    if (has_dispatched_) add(command::Barrier{.before_indirect = true});
    add_dispatch({executable_.steering(), {0, steerings_[steering].start * kWord, advance}, true, 1, {}, 1});
    add(command::Barrier{.before_indirect = true});
  }

  void add_passes(LoopId loop, int64_t count) {
    for (leads_[loop] = 0; leads_[loop] < count; ++leads_[loop])
      add_kernels(plan_.loops[loop].begin + 1, plan_.loops[loop].end);
  }

  void add_loop(const LoopBegin& begin) {
    const int64_t steps = begin.settings.steps;
    const int64_t unrolled = executable_.unrolled_passes(begin.loop);
    if (!executable_.is_steered(begin.loop)) return add_passes(begin.loop, steps);
    const size_t steering = add_steering(begin);
    steer(steering, 0);
    if (begin.settings.is_counted) return add_counted_passes(begin.loop, steering);
    add(command::BeginRepeat{});
    add_passes(begin.loop, unrolled);
    steer(steering, unrolled);
    add(command::EndRepeat{steps / unrolled, {}});
    add_passes(begin.loop, steps % unrolled);
  }

  void add_counted_passes(LoopId loop, size_t steering) {
    const int64_t unrolled = executable_.unrolled_passes(loop);
    const int64_t times = ceil_div(plan_.begin_of(loop).settings.steps, unrolled);
    if (times > 1) add(command::BeginRepeat{});
    const size_t first = script_.commands.size();
    const std::optional<size_t> outer = std::exchange(skipper_, steering);
    add_passes(loop, 1);
    skipper_ = outer;
    leads_[loop] = 0;
    steer(steering, 1);
    const std::vector<Command> pass(script_.commands.begin() + static_cast<ptrdiff_t>(first), script_.commands.end());
    for (int64_t copies = 1; copies < unrolled; ++copies)
      script_.commands.insert(script_.commands.end(), pass.begin(), pass.end());
    if (times == 1) return;
    add(command::EndRepeat{times, script_.flags.size()});
    script_.flags.push_back(steerings_[steering].start + Steering::kIsRunning);
  }

  const Executable& executable_;
  const Plan& plan_;
  const ScriptOptions& options_;
  Script script_;
  std::vector<int64_t> leads_;  // For each loop, its passes so far, beyond any that the device counts.
  std::vector<Steering> steerings_;
  std::vector<std::optional<size_t>> steering_of_;  // Of each loop's latest recording.
  std::optional<size_t> skipper_;                   // Of the innermost open loop that may stop early.
  bool has_dispatched_ = false;
};

}  // namespace

Script write_script(const Executable& executable, const ScriptOptions& options) {
  ScriptWriter writer(executable, options);
  if (!options.times_kernels) writer.add_kernels(options.first_kernel, options.end_kernel);
  for (size_t next = options.first_kernel; options.times_kernels && next <= options.end_kernel; ++next) {
    if (next > options.first_kernel) writer.add_kernels(next - 1, next);
    writer.add(command::Timestamp{static_cast<uint32_t>(next - options.first_kernel)});
  }
  return std::move(writer).finish();
}

Script write_packing_script(const Executable& executable) {
  const ScriptOptions options;
  ScriptWriter writer(executable, options);
  writer.add_batch(executable.packing_steps());
  writer.add(command::Barrier{});
  return std::move(writer).finish();
}

}  // namespace gradc::vulkan
