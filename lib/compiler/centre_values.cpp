// Threads share out a value by position, so the first thread has its first bytes in its cache. If the next value there
// lies off to one side, its bytes must be taken from other threads' caches, which is slow between chiplets. So values
// that follow each other in a stretch of the arena share its centre. Each half then stays with half of the threads.
#include <algorithm>
#include <limits>
#include <map>

#include "compiler/passes.h"

namespace gradc::compiler {
namespace {

constexpr size_t kMostBerths = 64;  // Bounds the search. With so many values live, few are still in a cache.

struct Waves {
  int32_t first, last;
};

// A stretch of the arena that holds one value at a time.
struct Berth {
  int64_t offset;
  int64_t bytes;
  std::map<int32_t, int32_t> first_by_last;  // The waves of its values.

  bool is_free(Waves waves) const {
    const auto next = first_by_last.lower_bound(waves.first);
    return next == first_by_last.end() || next->second > waves.last;
  }
};

Waves waves_of(const Buffer& buffer, const Plan& plan) {
  const bool is_output = buffer.last_use == plan.kernels.size();
  return {plan.kernels[buffer.first_use].wave,
          is_output ? std::numeric_limits<int32_t>::max() : plan.kernels[buffer.last_use].wave};
}

}  // namespace

void centre_values(Plan& plan, const Target& target, int64_t guard) {
  if (plan.blocks.size() != 1) return;
  std::vector<Buffer*> values;
  for (Buffer& buffer : plan.buffers) {
    if (buffer.kind == Buffer::Kind::Arena && buffer.bytes != 0) values.push_back(&buffer);
  }
  // The largest goes first, so that any berth is large enough.
  std::ranges::stable_sort(values, std::greater(), &Buffer::bytes);

  std::vector<Berth> berths;
  std::vector<int64_t> offsets;
  int64_t end = 0;
  for (const Buffer* value : values) {
    const int64_t bytes = round_up(value->bytes, target.alignment) + 2 * guard;
    const Waves waves = waves_of(*value, plan);
    auto berth = std::ranges::find_if(berths, [&](const Berth& each) { return each.is_free(waves); });
    if (berth == berths.end()) {
      if (end + bytes > plan.blocks[0] || berths.size() == kMostBerths) return;
      berth = berths.insert(berth, {end, bytes, {}});
      end += bytes;
    }
    berth->first_by_last.emplace(waves.last, waves.first);
    offsets.push_back(berth->offset + round_up((berth->bytes - bytes) / 2, target.alignment) + guard);
  }
  for (size_t i = 0; i < values.size(); ++i) values[i]->offset = offsets[i];
  plan.blocks[0] = end;
}

}  // namespace gradc::compiler
