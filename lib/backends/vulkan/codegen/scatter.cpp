#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/vulkan/codegen/bitonic.h"
#include "backends/vulkan/codegen/indexer.h"

namespace gradc::vulkan {
namespace {

constexpr int kThreads = 128;
constexpr int64_t kLongestUnsorted = 32;
constexpr int64_t kLongestRanked = 64;  // Such lists are too short for a workgroup each.
constexpr int64_t kLaterWays = 8;

// shaders/scatter_keys.glsl explains the terms.
class Scatter {
 public:
  Scatter(const ScatterKernel& kernel, Lowering& lowering)
      : kernel_(kernel),
        lowering_(lowering),
        width_(kernel.index.element.moves_along(2, 3) ? 1 : kernel.inner),
        lines_(kernel.outer * kernel.inner / width_),
        place_bits_(static_cast<int>(std::bit_width(static_cast<uint64_t>(kernel.count)))),
        key_type_(kernel.length <= int64_t{INT32_MAX} >> place_bits_ ? DType::I32 : DType::I64),
        block_(power_of_two_above(std::llround(std::sqrt(kernel.count)))) {
    const Shape space = {kernel.outer, kernel.count, kernel.inner};
    if (!is_atomic() && width_ > 1 && has_quads(kernel.updates.dtype) && is_vector(kernel.updates, space, {2, 3}, 4))
      lanes_ = 4;
  }

  void run() {
    if (is_atomic()) {
      dispatch_atomic(AtomicPass::Clear);
      lowering_.barrier();
      return dispatch_atomic(AtomicPass::Combine);
    }
    if (kernel_.count > kLongestUnsorted) {
      sort();
      const int64_t sums = lines_ * (kernel_.count / block_) * width_;
      const BufferId block_sums = lowering_.add_scratch(sums * size_of(kernel_.updates.dtype));
      add_up(block_sums, sums, true);
      lowering_.barrier();
      block_sums_ = block_sums;
    }
    add_up(kernel_.output, results(), false);
  }

 private:
  enum class AtomicPass : uint8_t { Clear, Combine };

  int64_t results() const { return kernel_.outer * kernel_.length * kernel_.inner; }

  bool is_atomic() const {
    return kernel_.updates.dtype == DType::I32 && kernel_.function != Function::Mul && kernel_.count > kLongestUnsorted;
  }

  ScatterKeyParameters lists(ShaderWriter& shader) const {
    shader.reach(16 * lines_ * kernel_.count);
    const std::string inner = fmt::format("Index({})", shader.index(kernel_.inner));
    const bool is_wide = width_ == kernel_.inner;
    const Indexer indexer(shader, {kernel_.outer, kernel_.count, kernel_.inner},
                          {{is_wide ? "line" : fmt::format("quotient(line, {})", inner), {0, 1}},
                           {"update", {1, 2}},
                           {is_wide ? "column" : fmt::format("modulo(line, {})", inner), {2, 3}}});
    shader.reach(kernel_.length);
    return {.lines = lines_,
            .count = kernel_.count,
            .place_bits = place_bits_,
            .run = shader.type(kernel_.updates.dtype, lanes_),
            .key = shader.type(key_type_),
            .load_key = shader.loader(key_type_),
            .keys = shader.buffer(keys_),
            .accesses = fmt::format("Index load_index(Index line, Index update) {{ return Index({}); }}\n"
                                    "Run load_update(Index line, Index update, Index column) {{ return {}; }}\n",
                                    indexer.load(kernel_.index), indexer.load(kernel_.updates, lanes_))};
  }

  void dispatch_atomic(AtomicPass pass) const {
    const bool clears = pass == AtomicPass::Clear;
    const int64_t elements = clears ? results() : lines_ * kernel_.count * width_;
    const Function function = kernel_.function;
    ShaderWriter shader(lowering_, kThreads);
    shader.reach(std::max(elements, results()));
    shader.dispatch(ScatterAtomicParameters{.lists = lists(shader),
                                            .clears = clears,
                                            .results = results(),
                                            .length = kernel_.length,
                                            .inner = kernel_.inner,
                                            .width = width_,
                                            .identity = shader.constant(DType::I32, identity_of(function, DType::I32)),
                                            .atomic = function == Function::Add   ? "atomicAdd"
                                                      : function == Function::Max ? "atomicMax"
                                                                                  : "atomicMin",
                                            .output = shader.buffer(kernel_.output)},
                    ceil_div(elements, kThreads), 64 * static_cast<double>(elements));
  }

  void sort() {
    const int64_t count = lines_ * kernel_.count;
    const int64_t bytes = count * size_of(key_type_);
    std::array<BufferId, 2> halves = {lowering_.add_scratch(bytes), lowering_.add_scratch(bytes)};
    const BitonicSort bitonic(kernel_.count, size_of(key_type_), lowering_.device);
    for (int64_t run = 1; run < kernel_.count;) {
      const bool is_bitonic = run == 1 && kernel_.count > kLongestRanked;
      const int64_t ways =
          is_bitonic ? bitonic.ways : std::min(run == 1 ? kLongestRanked : kLaterWays, ceil_div(kernel_.count, run));
      ShaderWriter shader(lowering_, is_bitonic ? bitonic.threads : kThreads);
      shader.dispatch(ScatterSortParameters{.lists = lists(shader),
                                            .length = kernel_.length,
                                            .run = run,
                                            .ways = ways,
                                            .is_bitonic = is_bitonic,
                                            .held = bitonic.held,
                                            .store_key = shader.storer(key_type_),
                                            .output = shader.buffer(halves[0])},
                      is_bitonic ? lines_ * ceil_div(kernel_.count, ways) : ceil_div(count, kThreads),
                      1024 * static_cast<double>(count));
      lowering_.barrier();
      keys_ = halves[0];
      std::swap(halves[0], halves[1]);
      run *= ways;
    }
  }

  void add_up(BufferId output, int64_t results, bool sums_blocks) const {
    ShaderWriter shader(lowering_, kThreads);
    std::optional<std::string> extreme;
    if (is_piecewise(kernel_.function)) {
      shader.use_math();
      extreme = kernel_.function == Function::Max ? "maximum" : "minimum";
    }
    const DType dtype = kernel_.updates.dtype;
    shader.dispatch(ScatterSumParameters{.lists = lists(shader),
                                         .sums_blocks = sums_blocks,
                                         .results = results,
                                         .length = kernel_.length,
                                         .inner = kernel_.inner,
                                         .width = width_,
                                         .block = block_,
                                         .search_limit = power_of_two_above(kernel_.count),
                                         .lanes = lanes_,
                                         .multiplies = kernel_.function == Function::Mul,
                                         .identity = shader.constant(dtype, identity_of(kernel_.function, dtype)),
                                         .load = shader.loader(dtype, lanes_),
                                         .store = shader.storer(dtype, lanes_),
                                         .output = shader.buffer(output),
                                         .block_sums = shader.buffer(block_sums_),
                                         .extreme = extreme},
                    ceil_div(results, int64_t{kThreads} * lanes_),
                    64 * static_cast<double>(results + lines_ * kernel_.count * width_));
  }

  const ScatterKernel& kernel_;
  Lowering& lowering_;
  int64_t width_;
  int64_t lines_;
  int place_bits_;
  DType key_type_;
  int64_t block_;  // About the root of the count, which bounds both the blocks and the single keys that a thread walks.
  int lanes_ = 1;
  std::optional<BufferId> keys_;
  std::optional<BufferId> block_sums_;
};

}  // namespace

void lower(const ScatterKernel& kernel, Lowering& lowering) { Scatter(kernel, lowering).run(); }

}  // namespace gradc::vulkan
