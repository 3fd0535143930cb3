// Bounded attention for a few queries, as in decoding, where the time goes to reading the keys and values.
//
// The heads that share them take them together. They are cut into stretches of a fixed length, each with a softmax of
// its own, so that threads can share a head and the result does not depend on how many there are.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "backends/cpu/kernels/heads.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/tiles/loops.h"

namespace gradc::cpu {
namespace {

class ShortAttention final : public Runner {
 public:
  ShortAttention(const AttentionKernel& kernel, const Binding& binding)
      : kernel_(kernel),
        machine_(binding.machine),
        routines_(machine_.routines),
        q_(kernel.q, binding),
        k_(kernel.k, binding),
        v_(kernel.v, binding),
        output_(kernel.output, binding),
        sights_(kernel_, binding),
        widen_(loop_widening(kernel.q.dtype, routines_)),
        narrow_(loop_narrowing(kernel.output.dtype, routines_)),
        team_(kernel.length.value().element.strides[1] == 0 ? kernel.group : 1),
        teams_(kernel.batch * kernel.heads / team_),
        rows_(team_ * kernel.queries),
        pitch_(round_up(std::max(kernel.depth, kernel.value_depth), routines_.lanes())) {
    if (team_ == kernel.group && kernel.k.element.strides[2] == kernel.depth &&
        kernel.v.element.strides[2] == kernel.value_depth)
      fetched_teams_ = std::max<int64_t>(kFetchedBytes / (kStretch * 2 * pitch_ * size_of(kernel.k.dtype)), 1);
    const int64_t most_seen = kernel.window > 0 ? std::min(kernel.keys, kernel.window + kernel.queries) : kernel.keys;
    const int64_t most_stretches = ceil_div(most_seen, kStretch);
    for (int64_t step = 0; step < std::max(kStretch, most_stretches); ++step) steps_.push_back(step);
    for (int64_t row = 0; row < rows_; ++row) score_starts_.push_back(row * kStretch);
    ScratchLayout layout;
    offsets_.queries = layout.add(rows_ * pitch_ * 4);
    offsets_.widened = layout.add(kStretch * pitch_ * 4);
    offsets_.scores = layout.add(std::max(rows_ * kStretch, most_stretches + routines_.lanes()) * 4);
    machine_.pool.reserve_scratch(layout.size());
    part_bytes_ = round_up(rows_ * (pitch_ * 4 + int64_t{sizeof(RowWeights)}), kCacheLine);
    machine_.reserve_shared_scratch(teams_ * most_stretches * part_bytes_);
  }

  void run() override {
    Pool& pool = machine_.pool;
    const int64_t keys = sights_.widest();
    stretches_ = ceil_div(keys, kStretch);
    const auto per_row = static_cast<double>(teams_ * pitch_);
    const int64_t parts = teams_ * stretches_;
    const int64_t tasks = std::min(pool.tasks_for(per_row * static_cast<double>(keys * (rows_ + 4)) / 4),
                                   std::max<int64_t>(pool.threads(), parts / fetched_teams_ / 2));
    pool.run(parts, tasks, [&](int64_t first, int64_t end, std::byte* scratch) {
      for (int64_t part = first, fetched = first; part < end; ++part) {
        if (part == fetched) fetched += fetch(part % teams_, end - part, part / teams_);
        attend(part % teams_, part / teams_, scratch);
      }
    });
    pool.run(teams_, pool.tasks_for(per_row * static_cast<double>(stretches_ * rows_) / 2),
             [&](int64_t first, int64_t end, std::byte* scratch) {
               for (int64_t team = first; team < end; ++team) join(team, scratch);
             });
  }

  std::string describe() const override {
    return fmt::format("attention, {} heads by {} keys at a time\n", team_, kStretch);
  }

 private:
  static constexpr int64_t kStretch = 64;
  static constexpr int64_t kFetchedBytes = 256 << 10;  // Half of a small second-level cache.

  // What one stretch gives each row of a team. A row is one query of one head.
  struct Part {
    float* weighted;
    RowWeights* weights;
  };

  Part part_of(int64_t team, int64_t stretch) const {
    std::byte* start = machine_.shared_scratch->data() + (team * stretches_ + stretch) * part_bytes_;
    return {as<float>(start), as<RowWeights>(start + rows_ * pitch_ * 4)};
  }
  int64_t batch_of(int64_t team) const { return team * team_ / kernel_.heads; }
  int64_t first_head_of(int64_t team) const { return team * team_ % kernel_.heads; }
  std::byte* row_of(const Heads& tensor, int64_t team, int64_t row) const {
    return tensor.at(batch_of(team), first_head_of(team) + row / kernel_.queries).from_row(row % kernel_.queries).data;
  }

  Matrix as_floats(const Matrix& source, int64_t rows, int64_t width, std::byte* scratch) const {
    if (source.dtype == DType::F32) return source;
    const Matrix target{scratch + offsets_.widened, pitch_};
    if (source.pitch == pitch_) {
      widen_({target.data, source.data, nullptr, nullptr, (rows - 1) * pitch_ + width});
      return target;
    }
    for (int64_t row = 0; row < rows; ++row)
      widen_({target.from_row(row).data, source.from_row(row).data, nullptr, nullptr, width});
    return target;
  }

  // Brings a stretch into the cache for up to `most` teams, and returns how many. Where a position's heads lie side by
  // side, memory gives them much faster together than one after another.
  int64_t fetch(int64_t team, int64_t most, int64_t stretch) const {
    const int64_t head = first_head_of(team);
    const int64_t teams = std::min({most, fetched_teams_, (kernel_.heads - head) / team_});
    const Sight sight = sights_.at(batch_of(team), head);
    const int64_t first = sight.first_for(0) + stretch * kStretch;
    const Matrix keys = k_.at(batch_of(team), head / kernel_.group);
    const Matrix values = v_.at(batch_of(team), head / kernel_.group);
    const int64_t size = size_of(keys.dtype);
    for (int64_t row = first; row < std::min(first + kStretch, sight.length); ++row) {
      for (int64_t byte = 0; byte < teams * kernel_.depth * size; byte += kCacheLine)
        __builtin_prefetch(keys.data + row * keys.pitch * size + byte, 0, 2);
      for (int64_t byte = 0; byte < teams * kernel_.value_depth * size; byte += kCacheLine)
        __builtin_prefetch(values.data + row * values.pitch * size + byte, 0, 2);
    }
    return teams;
  }

  void attend(int64_t team, int64_t stretch, std::byte* scratch) const {
    const Sight sight = sights_.at(batch_of(team), first_head_of(team));
    const int64_t first = sight.first_for(0) + stretch * kStretch;
    const int64_t count = std::min(kStretch, sight.length - first);
    if (count <= 0) return;
    const Matrix keys = k_.at(batch_of(team), first_head_of(team) / kernel_.group).from_row(first);
    const Matrix values = v_.at(batch_of(team), first_head_of(team) / kernel_.group).from_row(first);
    const Matrix queries{scratch + offsets_.queries, pitch_};
    const Matrix scores{scratch + offsets_.scores, kStretch};
    for (int64_t row = 0; row < rows_; ++row)
      widen_({queries.from_row(row).data, row_of(q_, team, row), nullptr, nullptr, kernel_.depth});
    routines_.softmax.score_keys(keys.dtype, {queries.floats(), queries.pitch, rows_, keys.data, keys.pitch, count,
                                              kernel_.depth, scores.floats(), scores.pitch});
    const Part part = part_of(team, stretch);
    for (int64_t row = 0; row < rows_; ++row) {
      const auto within = [&](int64_t key) { return std::clamp<int64_t>(key - first, 0, count); };
      const int64_t query = row % kernel_.queries;
      part.weights[row] = routines_.softmax.weigh_row(scores.floats(row), count, within(sight.first_for(query)),
                                                      within(sight.end_for(query)), static_cast<float>(kernel_.scale));
    }
    sum_rows(scores.floats(), rows_, as_floats(values, count, kernel_.value_depth, scratch), count, part.weighted);
  }

  // Each row of `sums` is the `count` rows of `source`, times a row of `weights`.
  void sum_rows(const float* weights, int64_t rows, const Matrix& source, int64_t count, float* sums) const {
    routines_.product.multiply(
        DType::F32,
        {reinterpret_cast<const std::byte*>(weights), std::span(score_starts_).first(rows),
         std::span(steps_).first(count), source.data, source.pitch, routines_.lanes() * routines_.product.panel_vectors,
         kernel_.value_depth, reinterpret_cast<std::byte*>(sums), pitch_});
  }

  void join(int64_t team, std::byte* scratch) const {
    const Sight sight = sights_.at(batch_of(team), first_head_of(team));
    const int64_t stretches = ceil_div(sight.length - sight.first_for(0), kStretch);
    float* shares = as<float>(scratch + offsets_.scores);
    float* result = as<float>(scratch + offsets_.queries);
    for (int64_t row = 0; row < rows_; ++row) {
      for (int64_t i = 0; i < stretches; ++i) shares[i] = part_of(team, i).weights[row].peak;
      routines_.softmax.weigh_row(shares, stretches, 0, stretches, 1);
      float total = 0;
      for (int64_t i = 0; i < stretches; ++i) total += shares[i] * part_of(team, i).weights[row].total;
      if (total == 0) {
        std::fill_n(result, kernel_.value_depth, kernel_.softmax == AttentionSoftmax::Plain ? NAN : 0.0F);
      } else {
        for (int64_t i = 0; i < stretches; ++i) shares[i] /= total;
        const Matrix weighted{reinterpret_cast<std::byte*>(part_of(team, 0).weighted + row * pitch_), part_bytes_ / 4};
        sum_rows(shares, 1, weighted, stretches, result);
      }
      narrow_({row_of(output_, team, row), scratch + offsets_.queries, nullptr, nullptr, kernel_.value_depth});
    }
  }

  AttentionKernel kernel_;
  Machine& machine_;
  const Routines& routines_;
  Heads q_, k_, v_, output_;
  Sights sights_;
  Loop widen_, narrow_;
  int64_t team_;  // Heads with the same keys, values and length.
  int64_t teams_;
  int64_t rows_;
  int64_t pitch_;
  int64_t fetched_teams_ = 1;
  int64_t part_bytes_ = 0;
  int64_t stretches_ = 0;  // For each team, in this run.
  std::vector<int64_t> steps_, score_starts_;
  struct {
    int64_t queries, widened, scores;
  } offsets_{};
};

}  // namespace

std::unique_ptr<Runner> prepare_short_attention(const AttentionKernel& kernel, const Binding& binding) {
  constexpr int64_t kMostQueries = 8;  // More fill enough of the lanes of the blocked kernel.
  if (!kernel.length || kernel.queries > kMostQueries) return nullptr;
  return std::make_unique<ShortAttention>(kernel, binding);
}

}  // namespace gradc::cpu
