// The routines that are compiled once for each instruction set. Nothing outside this folder sees a vector type.
//
// They may read past the ends of their operands, by less than Memory::kMargin, and never use what they find there.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "graph/function.h"
#include "tensor/block_format.h"

namespace gradc::cpu {

// A chain is a list of ops on an accumulator of eight vectors of 32-bit lanes, in which a bool is all ones or all
// zeros. Each op jumps to the next with the accumulator in registers, so that a fused body costs little more than
// compiled code would.
struct ChainOp {
  using Code = void (*)();
  static constexpr int kMostParts = 4;

  enum class Kind : uint8_t {
    Load,         // accumulator = a
    Save,         // a = accumulator, where a has room for the whole of it
    Store,        // a = accumulator, up to the end of the row
    Stream,       // As Store, to whole cache lines, and past the cache
    Apply,        // accumulator = function(accumulator, a, b), with as many operands as it takes
    ApplyFlip,    // accumulator = function(a, accumulator)
    Square,       // accumulator *= accumulator
    Convert,      // accumulator = accumulator as `result`
    Narrow,       // accumulator = accumulator rounded or wrapped to `stored`
    ReduceRow,    // a[row] = function over the row, with b as one vector of scratch
    SumSquares,   // As ReduceRow, the sum of accumulator * accumulator. The accumulator stays as it is.
    SumProducts,  // The same of accumulator * c.
    FoldRows,     // a[column] = function over the rows
    Prefetch,  // Starts to bring 1 / `parts` of the row, from a on, into the cache. Only more of these or End follow.
    Argument,  // Holds the b or the c of the op before it.
    End,
  };

  struct Choice {
    Kind kind = Kind::End;
    Function function = Function::Add;
    DType type = DType::F32;  // Of the operands.
    DType result = DType::F32;
    bool a_is_scalar = false;  // One value for the whole row.
    bool b_is_scalar = false;
    int parts = 1;
    DType stored = DType::F32;  // For Load, Store and Narrow. Only machine code takes one of under 32 bits.
  };

  Code code = nullptr;
  int32_t operand = 0;  // Its a, in the table of operands.
  Choice choice{};
};

// Rows of contiguous values.
struct Operand {
  std::byte* data = nullptr;
  int64_t pitch = 0;         // Bytes from one row to the next.
  int64_t column_mask = -1;  // 0 for a temporary that holds one accumulator, whichever columns that is at.

  std::byte* row(int64_t index) const { return data + index * pitch; }
};

// An op as it runs, with its operand at the current row.
struct BoundOp {
  ChainOp::Code code;
  Operand operand;
};

// A routine over `count` contiguous elements.
struct LoopOperands {
  std::byte* result;
  const std::byte* a;
  const std::byte* b;
  const std::byte* c;
  int64_t count;
};

// A reference, since a copy would be read with wider loads than wrote it, and so wait for every earlier store.
using LoopArguments = const LoopOperands& __restrict;
using Loop = void (*)(LoopArguments);

// Neighbouring columns of a tile whose elements are evenly spaced in memory.
struct Run {
  static constexpr int64_t kOutside = INT64_MIN;

  int64_t offset;  // Of the first element, or kOutside where a guard fails.
  int32_t column;
  int32_t length;
};

// Fills some lanes of the vector at `column` from the vector at `source`.
struct Shuffle {
  int32_t source;
  int32_t column;
  int32_t pattern;  // Into a table that gives each lane the source's lane, or -1 for none.
  int32_t keeps;    // -1 if the other lanes keep what the last shuffle gave them, and 0 if they are zero.
};

// Gathers element (k, lane) from source[depth_offsets[k] + lane_offsets[lane]] into panels of `width` lanes, at
// target[lane / width * panel_stride + k * width + lane % width], widening it to its compute type. It writes whole
// vectors, so each panel needs a vector of room at its end.
struct Packing {
  const std::byte* source;
  std::span<const int64_t> lane_offsets;
  std::span<const int64_t> depth_offsets;
  std::byte* target;
  int64_t width;
  int64_t panel_stride = 0;
};

// c[i, j] = the sum, in order of k, of a[row_offsets[i] + depth_offsets[k]] * b(k, j), where b(k, j) is
// b[j / panel_width * b_panel_stride + k * b_pitch + j % panel_width]. The tables let `a` be any view, such as the
// windows of a convolution, without a copy. Columns are rounded up to whole vectors.
struct Product {
  const std::byte* a;
  std::span<const int64_t> row_offsets;
  std::span<const int64_t> depth_offsets;
  const std::byte* b;
  int64_t b_pitch;
  int64_t b_panel_stride;
  int64_t columns;
  std::byte* c;
  int64_t c_pitch;
  bool accumulates = false;               // Adds the sums to c.
  std::span<const std::byte> upcoming{};  // Memory to bring into the cache meanwhile.
};

// Neighbouring windows of a depthwise convolution. sums[i * sums_pitch + c] is the sum, in order of t, of
// pixels[i * stride + taps[t]][c] * weights(t, c), whose packed panels are as a Product's `b`. Channels are rounded up
// to whole vectors.
struct WindowRow {
  const float* const* pixels;
  int64_t count;
  int64_t stride;
  std::span<const int64_t> taps;
  int64_t neighbouring_taps;  // The taps come in runs of this many that count up by one.
  const float* weights;
  int64_t channels;
  float* sums;
  int64_t sums_pitch;
};

// No other guarded score is this high. So a row's peak tells whether it held one, and its sums stay finite.
constexpr float kInvalidScore = 0x1.fffffep127F;
constexpr float kHighestGuardedScore = 0x1.fffffcp127F;

// Attention scores with a row for each key and a column for each query, so that softmax needs no sums across lanes.
struct Scores {
  float* values;
  int64_t keys;
  int64_t queries;  // A multiple of the lanes.
  int64_t pitch;
  float scale;
  const float* mask;    // Laid out as `values`, or null.
  const int32_t* keep;  // The same, and only with a mask.
  int64_t diagonal;     // Query i sees key j only if j - i <= diagonal,
  int64_t window;       // and, unless this is 0, only if j - i > diagonal - window.
  bool is_guarded;      // Whether NaN and +infinity become kInvalidScore.
};

struct ChainRoutines {
  int64_t chunk;  // The elements in an accumulator.
  // Null where a chain has no such op.
  ChainOp::Code (*choose)(const ChainOp::Choice& choice);
  // Gives neighbouring ops one piece of code where that is faster.
  void (*join)(std::span<ChainOp> ops);
  // `room` has an entry for each op.
  void (*run)(std::span<const ChainOp> ops, const Operand* operands, BoundOp* room, int64_t rows, int64_t columns);
  // What Apply does, to whole vectors, for machine code to call. Only for a function that takes many instructions.
  Loop (*loop_on_lanes)(Function function, DType type);
};

// For a Product of f32 that accumulates, where `a` is pixels of kChannels values, each row starts at a pixel, and the
// depth is the first `channels` values of one pixel after another. `b` is packed panels.
struct SparseRoutines {
  static constexpr int64_t kChannels = 64;  // A bit of a mask for each.
  static constexpr int64_t kColumns = 64;  // At most, so that the `b` of one pixel takes half of the first-level cache.

  // Gives each pixel a mask of the channels that are not zero.
  void (*mark)(const float* pixels, int64_t channels, std::span<uint64_t> masks);
  // The share of the product's terms that cannot be skipped.
  double (*density)(const Product& product, int64_t channels, const uint64_t* masks);
  bool (*is_faster)(int64_t channels, int64_t columns, double density);
  // For whole vectors of `b`, since zero times an infinity or a NaN must not be skipped.
  bool (*are_finite)(std::span<const std::byte> vectors);
  // `room` has kColumns values for each row.
  void (*multiply)(const Product& product, int64_t channels, const uint64_t* masks, float* room);
};

// Winograd's F(2x2, 3x3). A patch of 4x4 pixels and a filter each become 16 planes. The 16 products of those then give
// the patch's 2x2 results. Each routine works on whole vectors, and distances are in elements.
struct WinogradRoutines {
  static constexpr int64_t kTaps = 9;
  static constexpr int64_t kPlanes = 16;

  struct Patch {
    const float* pixels;  // With their channels side by side.
    std::array<int64_t, 4> lines;
    std::array<int64_t, 4> columns;
  };

  // The 2x2 results of some patches, side by side in two lines of pixels.
  struct Results {
    float* pixels;
    int64_t pixel_pitch;
    int64_t line_pitch;
    int64_t patches;
    int64_t filters;
    bool accumulates;
  };

  void (*transform_patch)(const Patch& patch, int64_t channels, float* planes, int64_t plane_pitch);
  // From [channels, kTaps, a panel] to [kPlanes, channels, a panel].
  void (*transform_filters)(const float* taps, int64_t channels, float* planes);
  // From a panel for each patch in each plane. Returns whether every result is finite.
  bool (*transform_products)(const float* planes, int64_t plane_pitch, const Results& results);
};

struct ProductRoutines {
  static constexpr int64_t kPanelRows = 6;

  int64_t vector_bytes;
  int64_t panel_vectors;
  void (*pack)(DType dtype, const Packing& packing);  // A float dtype.
  void (*multiply)(DType dtype, const Product& product);
  // As dot products, where the depth of `a` is contiguous and b(k, j) is b[column_offsets[j] + k].
  void (*multiply_rows)(DType dtype, const Product& product, const int64_t* column_offsets);
};

// A strip is the blocks of as many rows of a weight as a vector has lanes, interleaved so that each lane reads its own
// row. It is no larger than they are. This is a stretch of depth of a few neighbouring ones.
struct StripSet {
  static constexpr int64_t kMostStrips = 4;
  static constexpr int64_t kUsualAhead = 768;

  const std::byte* data;
  int64_t pitch;
  int64_t count;
  int64_t depth;                // Whole blocks, and a multiple of 32.
  int64_t to_next = 0;          // The distance to the next set, where that is worth prefetching.
  int64_t ahead = kUsualAhead;  // How many bytes past its next block a strip is prefetched.
};

// For one format. These read no margin.
struct BlockRoutines {
  void (*decode)(const std::byte* blocks, int64_t count, float* elements);
  // `starts` has the offset in bytes of each lane's row.
  void (*interleave)(const std::byte* blocks, const int64_t* starts, int64_t depth, std::byte* strip);
  // Into one vector's columns of a panel.
  void (*decode_strip)(const std::byte* strip, int64_t depth, float* panel);
  // Adds to a vector of sums for each strip.
  void (*multiply_strips)(const StripSet& strips, const float* x, float* sums);
};

// Neighbours in a row, each rounded to the nearest multiple of a step, which is a 127th of the largest.
struct QuantisedGroup {
  static constexpr int kElements = 32;

  // The elements that meet one scale of the weights.
  struct Run {
    int32_t start;  // Of its sums of products, as the routines make them.
    float sum;      // Of its codes.
  };

  std::array<int8_t, kElements> codes;
  float step;
  std::array<Run, 2> runs;
};

// c += a b. Each row of c is written as if the strips were a multiple of kStripsAtOnce.
struct QuantisedProduct {
  static constexpr int64_t kRowsAtOnce = 4;
  static constexpr int64_t kStripsAtOnce = 2;
  static constexpr int64_t kRoomPerDepth = 48;

  const QuantisedGroup* a;
  int64_t a_pitch;
  int64_t rows;
  StripSet b;
  float* c;
  int64_t c_pitch;
  std::byte* room;  // Not needed for fewer rows than kRowsAtOnce.
};

// For one format. Null where the format or the processor has no products of bytes.
struct QuantisedRoutines {
  // False if the row holds an infinity or a NaN, and its groups mean nothing.
  bool (*quantise)(const float* row, int64_t depth, QuantisedGroup* groups);
  void (*multiply)(const QuantisedProduct& product);
};

// The dot products of a few queries with keys. Pitches are in elements.
struct KeyScoring {
  const float* queries;
  int64_t query_pitch;
  int64_t rows;
  const std::byte* keys;
  int64_t key_pitch;
  int64_t count;
  int64_t depth;
  float* scores;  // It writes whole vectors.
  int64_t score_pitch;
};

struct RowWeights {
  float peak;  // Of the scores.
  float total;
};

struct SoftmaxRoutines {
  // Turns scores into exp(score - peak), where `peaks` are the running maxima of each query. `totals` are the running
  // sums, and the `rows` rows of `weighted` are rescaled to the new peaks.
  void (*forward)(const Scores& scores, float* peaks, float* totals, float* weighted, int64_t rows);
  // Turns scores into probabilities p, and `gradients` g into scale * p * (g - deltas) where they are kept.
  void (*backward)(const Scores& scores, const float* log_sum_exp, const float* remainders, const float* deltas,
                   float* gradients);
  // On contiguous rows of `width`, a multiple of the lanes.
  void (*scale_columns)(float* values, int64_t rows, int64_t width, const float* factors);
  void (*dot_columns)(const float* a, const float* b, int64_t rows, int64_t width, float* sums);
  void (*score_keys)(DType dtype, const KeyScoring& scoring);
  // Turns one query's scores from `first` to `end` into exp(scale * score - peak), and its others into 0. It writes
  // whole vectors.
  RowWeights (*weigh_row)(float* scores, int64_t count, int64_t first, int64_t end, float scale);
};

struct CopyRoutines {
  // For 32-bit elements. It may write a vector past the end of the last run.
  void (*load_runs)(std::byte* target, const std::byte* source, std::span<const Run> runs, int64_t stride);
  void (*shuffle)(std::byte* target, const std::byte* source, std::span<const Shuffle> shuffles,
                  const int32_t* patterns);
  // target[row][i] = source[starts[row] + picks[i]], for 32-bit elements.
  void (*pick)(const Operand& target, const std::byte* source, std::span<const int64_t> starts,
               std::span<const int64_t> picks);
  Loop widen_f16;  // These two write whole vectors.
  Loop widen_bf16;
  Loop narrow_f16;
  Loop narrow_bf16;
  Loop widen_bools, narrow_bools;
};

// q = round(a / b) + c, clamped to the range of a byte, and 0 for NaN. b and c are one f32 each.
struct Quantising {
  bool divides = false;  // Otherwise b is not read.
  bool is_signed = false;
  bool flips = false;  // Whether the bytes are stored with 128 added.
};

// Those that give 32-bit values write whole vectors.
struct ByteLoops {
  Loop widen_u8, widen_i8, narrow;
  Loop centre_u8, centre_i8;          // a - b as f32, where b is one i32.
  Loop (*to_bytes)(Quantising form);  // q
  Loop (*to_steps)(Quantising form);  // q - c as f32
};

// mantissa * 2^exponent. A mantissa is never subnormal.
struct ScaledFloat {
  float mantissa;
  int32_t exponent;
};

// For `prod` of f32.
struct FactorRoutines {
  static constexpr int64_t kMostFactors = 128;  // Of mantissas below 2, whose product is then finite.

  Loop multiply_row;  // Into one ScaledFloat.
  // Down at most kMostFactors rows. It writes whole chunks.
  void (*multiply_columns)(const Operand& factors, int64_t rows, int64_t columns, ScaledFloat* results);
};

struct FourierGroup;
struct TriangularSystem;

struct Routines {
  int64_t lanes() const { return product.vector_bytes / 4; }
  int64_t lanes(DType dtype) const { return std::max<int64_t>(product.vector_bytes / size_of(dtype), 1); }

  std::string_view instruction_set;
  ChainRoutines chain;
  ProductRoutines product;
  SparseRoutines sparse;
  WinogradRoutines winograd;
  SoftmaxRoutines softmax;
  CopyRoutines copy;
  ByteLoops bytes;
  FactorRoutines factors;
  Loop (*loop_on_doubles)(Function function);  // Null for the rarer functions. These loops write whole vectors.
  BlockRoutines (*blocks)(BlockFormat format);
  QuantisedRoutines (*quantised)(BlockFormat format);
  void (*sum_windows)(const WindowRow& row);
  void (*transform)(DType dtype, const FourierGroup& group);
  void (*substitute)(DType dtype, const TriangularSystem& system);
  Loop (*loop_on_longs)(Function function);             // As loop_on_doubles.
  Loop (*loop_converting_longs)(DType from, DType to);  // Likewise.
  Loop float_power;                                     // Likewise, for Pow of f32.
};

// The best that this processor runs, and no better than `limit` if that names an instruction set.
Routines choose_routines(std::string_view limit);

}  // namespace gradc::cpu
