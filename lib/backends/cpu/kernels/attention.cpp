// Attention a block of queries at a time, without storing the scores.
//
// Everything is computed transposed, with queries along the vectors. Keys and values are then the broadcast operands
// of the products, which need no packing, and the scores come out as the panels that the next product reads.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "backends/cpu/kernels/heads.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/tiles/loops.h"

namespace gradc::cpu {
namespace {

constexpr int64_t kScoreBytes = 16 << 10;  // A block of scores stays in the first-level cache.

struct LogSumExp {
  float rounded = INFINITY;  // As for a row of zero weights.
  float remainder = 0;

  static LogSumExp of(float peak, float total) {
    const float logarithm = std::log(total);
    const float rounded = peak + logarithm;
    return {rounded, (peak - rounded) + logarithm};
  }
};

// What the two directions share: sizes, scratch, and moves between layouts.
class Attention : public Runner {
 protected:
  Attention(const AttentionKernel& kernel, const Binding& binding)
      : kernel_(kernel),
        routines_(binding.machine.routines),
        pool_(binding.machine.pool),
        q_(kernel.q, binding),
        k_(kernel.k, binding),
        v_(kernel.v, binding),
        output_(kernel.output, binding),
        sights_(kernel_, binding),
        mask_(kernel.mask ? binding.address<float>(kernel.mask->buffer) : Address<float>()),
        keep_(kernel.keep ? binding.address(kernel.keep->buffer) : Address<>()),
        log_sum_exp_(kernel.log_sum_exp ? binding.address<LogSumExp>(*kernel.log_sum_exp) : Address<LogSumExp>()),
        lanes_(routines_.lanes()),
        panel_(lanes_ * routines_.product.panel_vectors),
        query_block_(std::max<int64_t>(panel_, 32)),
        key_block_(std::min(kernel.keys, kScoreBytes / 4 / query_block_ / 12 * 12)) {
    const int64_t longest = std::max({kernel.depth, kernel.value_depth, query_block_, key_block_});
    std::vector<int64_t> steps = {1, query_block_, round_up(kernel.depth, lanes_),
                                  round_up(kernel.value_depth, lanes_)};
    if (kernel.mask)
      steps.insert(steps.end(), kernel.mask->element.strides.begin() + 2, kernel.mask->element.strides.end());
    if (kernel.keep) steps.push_back(round_up(key_block_, lanes_));
    for (const Access* tensor : {&kernel.q, &kernel.k, &kernel.v, &kernel.output})
      steps.push_back(tensor->element.strides[1]);
    for (const int64_t step : steps) {
      std::vector<int64_t>& table = offsets_[step];
      while (std::ssize(table) < longest) table.push_back(std::ssize(table) * step);
    }
    scores_ = add_columns(key_block_);
    mask_block_ = add_columns(key_block_);
    keep_block_ = add_columns(kernel.keep ? key_block_ : 0);
    keep_rows_ = add_rows(kernel.keep ? query_block_ : 0, key_block_);
    queries_ = add_columns(kernel.depth);
    keys_ = add_rows(kernel.keys, kernel.depth);
    values_ = add_rows(kernel.keys, kernel.value_depth);
  }

  // Where a matrix lies in each thread's scratch.
  struct Area {
    int64_t offset = 0;
    int64_t pitch = 0;
    Matrix in(std::byte* scratch) const { return {scratch + offset, pitch}; }
  };

  Area add_rows(int64_t rows, int64_t width) {
    return {layout_.add(rows * round_up(width, lanes_) * 4), round_up(width, lanes_)};
  }
  // With a column for each query of a block.
  Area add_columns(int64_t rows) { return add_rows(rows, query_block_); }

  double cycles(int64_t products) const {
    const auto pairs =
        static_cast<double>(kernel_.batch * kernel_.heads) * static_cast<double>(kernel_.queries * sights_.widest());
    return pairs * static_cast<double>(products * kernel_.depth + 32) / static_cast<double>(2 * lanes_);
  }

  std::span<const int64_t> offsets(int64_t count, int64_t step) const {
    return std::span(offsets_.at(step)).first(count);
  }

  // target[j, i] = source[i * row_stride + j * column_stride].
  void gather_transposed(const Matrix& target, const Matrix& source, int64_t column_stride, int64_t rows,
                         int64_t columns) const {
    routines_.product.pack(source.dtype, {source.data, offsets(rows, source.pitch), offsets(columns, column_stride),
                                          target.data, target.pitch});
  }

  void widen_rows(const Matrix& target, const Matrix& source, int64_t rows, int64_t width) const {
    const Loop widen = loop_widening(source.dtype, routines_);
    for (int64_t row = 0; row < rows; ++row)
      widen({target.from_row(row).data, source.from_row(row).data, nullptr, nullptr, width});
  }

  void narrow_rows(const Matrix& target, const Matrix& source, int64_t rows, int64_t width) const {
    const Loop narrow = loop_narrowing(target.dtype, routines_);
    for (int64_t row = 0; row < rows; ++row)
      narrow({target.from_row(row).data, source.from_row(row).data, nullptr, nullptr, width});
  }

  // Rows that lie far apart fall into few cache sets, so those that are read many times are copied.
  Matrix compact(const Matrix& source, const Area& area, int64_t rows, int64_t width, std::byte* scratch) const {
    const bool is_read_once = kernel_.queries <= query_block_;
    if (source.dtype == DType::F32 && (source.pitch == width || is_read_once)) return source;
    widen_rows(area.in(scratch), source, rows, width);
    return area.in(scratch);
  }

  // c (+)= a b, or with `transposes_a`, a^T b.
  void multiply(const Matrix& c, bool accumulates, const Matrix& a, bool transposes_a, const Matrix& b, int64_t rows,
                int64_t columns, int64_t depth) const {
    routines_.product.multiply(
        DType::F32, {a.data, offsets(rows, transposes_a ? 1 : a.pitch), offsets(depth, transposes_a ? a.pitch : 1),
                     b.data, b.pitch, panel_, columns, c.data, c.pitch, accumulates});
  }

  struct QueryBlock {
    int64_t batch;
    int64_t head;
    int64_t first;
    int64_t count;
    Sight sight;

    // Its first element for a key, in a tensor over [batch, head, query, key].
    int64_t start_in(const Affine& at, int64_t key) const {
      return at.offset + batch * at.strides[0] + head * at.strides[1] + first * at.strides[2] + key * at.strides[3];
    }
  };

  float* gather_mask(const QueryBlock& block, int64_t key, int64_t count, std::byte* scratch) const {
    const Affine& at = kernel_.mask->element;
    gather_transposed(mask_block_.in(scratch),
                      {reinterpret_cast<std::byte*>(mask_ + block.start_in(at, key)), at.strides[2]}, at.strides[3],
                      block.count, count);
    return mask_block_.in(scratch).floats();
  }

  int32_t* gather_keep(const QueryBlock& block, int64_t key, int64_t count, std::byte* scratch) const {
    const Affine& at = kernel_.keep->element;
    const Matrix source = {keep_ + block.start_in(at, key), at.strides[2], DType::Bool};
    const Matrix kept = keep_block_.in(scratch);
    if (at.strides[3] == 1) {
      widen_rows(keep_rows_.in(scratch), source, block.count, count);
      gather_transposed(kept, keep_rows_.in(scratch), 1, block.count, count);
      return as<int32_t>(kept.data);
    }
    for (int64_t row = 0; row < count; ++row) {
      auto* target = as<int32_t>(kept.from_row(row).data);
      if (row > 0 && at.strides[3] == 0) {
        std::memcpy(target, kept.data, kept.pitch * sizeof(int32_t));
        continue;
      }
      for (int64_t query = 0; query < block.count; ++query)
        target[query] = std::to_integer<int32_t>(source.from_row(query).data[row * at.strides[3]]);
    }
    return as<int32_t>(kept.data);
  }

  // Needs the block's queries in their area.
  Scores score(const QueryBlock& block, const Matrix& keys, int64_t key, int64_t count, std::byte* scratch) const {
    const Matrix scores = scores_.in(scratch);
    multiply(scores, false, keys.from_row(key), false, queries_.in(scratch), count, block.count, kernel_.depth);
    return {scores.floats(),
            count,
            round_up(block.count, lanes_),
            scores.pitch,
            static_cast<float>(kernel_.scale),
            kernel_.mask ? gather_mask(block, key, count, scratch) : nullptr,
            kernel_.keep ? gather_keep(block, key, count, scratch) : nullptr,
            block.first + block.sight.diagonal - key,
            block.sight.window,
            kernel_.softmax == AttentionSoftmax::Guarded};
  }

  // Writes a transposed result to its rows of a tensor.
  void write_transposed(const Matrix& target, const Matrix& transposed, const Area& staging, int64_t queries,
                        int64_t width, std::byte* scratch) const {
    const bool is_direct =
        target.dtype == DType::F32 && width % lanes_ == 0 && target.pitch >= width && target.pitch % lanes_ == 0;
    gather_transposed(is_direct ? target : staging.in(scratch), transposed, 1, width, queries);
    if (!is_direct) narrow_rows(target, staging.in(scratch), queries, width);
  }

  LogSumExp* log_sum_exp_of(const QueryBlock& block) const {
    return log_sum_exp_ + (block.batch * kernel_.heads + block.head) * kernel_.queries + block.first;
  }

  AttentionKernel kernel_;
  const Routines& routines_;
  Pool& pool_;
  Heads q_, k_, v_, output_;
  Sights sights_;
  Address<float> mask_;
  Address<> keep_;
  Address<LogSumExp> log_sum_exp_;
  int64_t lanes_;
  int64_t panel_;
  int64_t query_block_;
  int64_t key_block_;
  ScratchLayout layout_;
  std::map<int64_t, std::vector<int64_t>> offsets_;  // The multiples of each pitch.
  Area scores_, mask_block_, keep_block_, keep_rows_, queries_, keys_, values_;
};

class Forward final : public Attention {
 public:
  Forward(const AttentionKernel& kernel, const Binding& binding)
      : Attention(kernel, binding),
        weighted_(add_columns(kernel.value_depth)),
        statistics_(add_columns(2)),
        staging_(add_rows(query_block_, kernel.value_depth)) {
    pool_.reserve_scratch(layout_.size());
  }

  void run() override {
    const int64_t heads = kernel_.batch * kernel_.heads;
    const int64_t blocks = ceil_div(kernel_.queries, query_block_);
    const int64_t tasks = pool_.tasks_for(cycles(2));
    // The parts of a head take turns at its blocks, which a causal mask makes unequal.
    const int64_t parts = std::min(blocks, ceil_div(std::min<int64_t>(tasks, 2 * pool_.threads()), heads));
    pool_.run(heads * parts, tasks, [&](int64_t first, int64_t end, std::byte* scratch) {
      for (int64_t unit = first; unit < end; ++unit) {
        const int64_t batch = unit / parts / kernel_.heads;
        const int64_t head = unit / parts % kernel_.heads;
        // From here on, keys count from the first that any query sees.
        Sight sight = sights_.at(batch, head);
        const int64_t skipped = sight.first_for(0);
        sight = {sight.end_for(kernel_.queries - 1) - skipped, sight.diagonal - skipped, sight.window};
        const Matrix keys =
            compact(k_.at(batch, head / kernel_.group).from_row(skipped), keys_, sight.length, kernel_.depth, scratch);
        const Matrix values = compact(v_.at(batch, head / kernel_.group).from_row(skipped), values_, sight.length,
                                      kernel_.value_depth, scratch);
        for (int64_t query = unit % parts * query_block_; query < kernel_.queries; query += parts * query_block_) {
          attend({batch, head, query, std::min(query_block_, kernel_.queries - query), sight}, keys, values, scratch);
        }
      }
    });
  }

  std::string describe() const override {
    return fmt::format("attention, {} queries by {} keys at a time\n", query_block_, key_block_);
  }

 private:
  bool has_zero_weights(float peak, float total) const {
    if (kernel_.softmax == AttentionSoftmax::Plain) return false;
    return total == 0 || (kernel_.softmax == AttentionSoftmax::Guarded && peak == kInvalidScore);
  }

  void attend(const QueryBlock& block, const Matrix& keys, const Matrix& values, std::byte* scratch) const {
    const Matrix weighted = weighted_.in(scratch);
    float* peaks = statistics_.in(scratch).floats(0);
    float* totals = statistics_.in(scratch).floats(1);
    std::fill_n(peaks, query_block_, -INFINITY);
    std::fill_n(totals, query_block_, 0.0F);
    gather_transposed(queries_.in(scratch), q_.at(block.batch, block.head).from_row(block.first), 1, block.count,
                      kernel_.depth);
    const int64_t first = block.sight.first_for(block.first);
    const int64_t visible = block.sight.end_for(block.first + block.count - 1);
    if (first >= visible) std::fill_n(weighted.floats(), kernel_.value_depth * weighted.pitch, 0.0F);
    for (int64_t key = first; key < visible; key += key_block_) {
      const int64_t count = std::min(key_block_, visible - key);
      routines_.softmax.forward(score(block, keys, key, count, scratch), peaks, totals, weighted.floats(),
                                key == first ? 0 : kernel_.value_depth);
      multiply(weighted, key != first, values.from_row(key), true, scores_.in(scratch), kernel_.value_depth,
               block.count, count);
    }
    for (int64_t query = 0; query < block.count; ++query) {
      const bool is_zeroed = has_zero_weights(peaks[query], totals[query]);
      if (log_sum_exp_ != nullptr)
        log_sum_exp_of(block)[query] = is_zeroed ? LogSumExp{} : LogSumExp::of(peaks[query], totals[query]);
      totals[query] = is_zeroed ? 0 : 1 / totals[query];
    }
    routines_.softmax.scale_columns(weighted.floats(), kernel_.value_depth, query_block_, totals);
    write_transposed(output_.at(block.batch, block.head).from_row(block.first), weighted, staging_, block.count,
                     kernel_.value_depth, scratch);
  }

  Area weighted_, statistics_, staging_;
};

// One thread takes a whole head, since all its queries add to the gradients of the same keys.
class Backward final : public Attention {
 public:
  Backward(const AttentionBackKernel& kernel, const Binding& binding)
      : Attention(kernel.forward, binding),
        output_gradient_(kernel.output_gradient, binding),
        dq_(kernel.dq, binding),
        dk_(kernel.dk, binding),
        dv_(kernel.dv, binding),
        query_rows_(add_rows(query_block_, kernel_.depth)),
        gradient_rows_(add_rows(query_block_, kernel_.value_depth)),
        gradient_columns_(add_columns(kernel_.value_depth)),
        output_columns_(add_columns(kernel_.value_depth)),
        statistics_(add_columns(3)),
        score_gradients_(add_columns(key_block_)),
        query_gradients_(add_columns(kernel_.depth)),
        key_gradients_(add_rows(kernel_.keys, kernel_.depth)),
        value_gradients_(add_rows(kernel_.keys, kernel_.value_depth)) {
    pool_.reserve_scratch(layout_.size());
  }

  void run() override {
    pool_.run(kernel_.batch * kernel_.heads, pool_.tasks_for(cycles(5)),
              [&](int64_t first, int64_t end, std::byte* scratch) {
                for (int64_t unit = first; unit < end; ++unit)
                  differentiate_head(unit / kernel_.heads, unit % kernel_.heads, scratch);
              });
  }

  std::string describe() const override {
    return fmt::format("gradients of attention, {} queries by {} keys at a time\n", query_block_, key_block_);
  }

 private:
  void differentiate_head(int64_t batch, int64_t head, std::byte* scratch) const {
    const Matrix keys = compact(k_.at(batch, head / kernel_.group), keys_, kernel_.keys, kernel_.depth, scratch);
    const Matrix values =
        compact(v_.at(batch, head / kernel_.group), values_, kernel_.keys, kernel_.value_depth, scratch);
    for (const Area& area : {key_gradients_, value_gradients_})
      std::memset(area.in(scratch).data, 0, kernel_.keys * area.pitch * 4);
    for (int64_t query = 0; query < kernel_.queries; query += query_block_) {
      differentiate({batch, head, query, std::min(query_block_, kernel_.queries - query), sights_.at(batch, head)},
                    keys, values, scratch);
    }
    narrow_rows(dk_.at(batch, head), key_gradients_.in(scratch), kernel_.keys, kernel_.depth);
    narrow_rows(dv_.at(batch, head), value_gradients_.in(scratch), kernel_.keys, kernel_.value_depth);
  }

  void differentiate(const QueryBlock& block, const Matrix& keys, const Matrix& values, std::byte* scratch) const {
    const int64_t depth = kernel_.depth;
    const int64_t value_depth = kernel_.value_depth;
    const auto rows_of = [&](const Heads& tensor) { return tensor.at(block.batch, block.head).from_row(block.first); };
    const Matrix query_rows = query_rows_.in(scratch);
    const Matrix gradient_rows = gradient_rows_.in(scratch);
    const Matrix gradient_columns = gradient_columns_.in(scratch);
    widen_rows(query_rows, rows_of(q_), block.count, depth);
    widen_rows(gradient_rows, rows_of(output_gradient_), block.count, value_depth);
    gather_transposed(queries_.in(scratch), query_rows, 1, block.count, depth);
    gather_transposed(gradient_columns, gradient_rows, 1, block.count, value_depth);
    gather_transposed(output_columns_.in(scratch), rows_of(output_), 1, block.count, value_depth);

    float* log_sum_exp = statistics_.in(scratch).floats(0);
    float* remainders = statistics_.in(scratch).floats(1);
    float* deltas = statistics_.in(scratch).floats(2);
    for (int64_t query = 0; query < query_block_; ++query) {
      const LogSumExp saved = query < block.count ? log_sum_exp_of(block)[query] : LogSumExp{};
      log_sum_exp[query] = saved.rounded;
      remainders[query] = saved.remainder;
    }
    routines_.softmax.dot_columns(output_columns_.in(scratch).floats(), gradient_columns.floats(), value_depth,
                                  query_block_, deltas);

    const Matrix probabilities = scores_.in(scratch);
    const Matrix score_gradients = score_gradients_.in(scratch);
    const int64_t visible = block.sight.end_for(block.first + block.count - 1);
    for (int64_t key = 0; key < visible; key += key_block_) {
      const int64_t count = std::min(key_block_, visible - key);
      const Scores scores = score(block, keys, key, count, scratch);
      multiply(score_gradients, false, values.from_row(key), false, gradient_columns, count, block.count, value_depth);
      routines_.softmax.backward(scores, log_sum_exp, remainders, deltas, score_gradients.floats());
      multiply(value_gradients_.in(scratch).from_row(key), true, probabilities, false, gradient_rows, count,
               value_depth, block.count);
      multiply(key_gradients_.in(scratch).from_row(key), true, score_gradients, false, query_rows, count, depth,
               block.count);
      multiply(query_gradients_.in(scratch), key != 0, keys.from_row(key), true, score_gradients, depth, block.count,
               count);
    }
    write_transposed(rows_of(dq_), query_gradients_.in(scratch), query_rows_, block.count, depth, scratch);
  }

  Heads output_gradient_, dq_, dk_, dv_;
  Area query_rows_, gradient_rows_, gradient_columns_, output_columns_, statistics_, score_gradients_, query_gradients_,
      key_gradients_, value_gradients_;
};

}  // namespace

std::unique_ptr<Runner> prepare(const AttentionKernel& kernel, const Binding& binding) {
  if (auto attention = prepare_short_attention(kernel, binding)) return attention;
  return std::make_unique<Forward>(kernel, binding);
}

std::unique_ptr<Runner> prepare(const AttentionBackKernel& kernel, const Binding& binding) {
  return std::make_unique<Backward>(kernel, binding);
}

}  // namespace gradc::cpu
