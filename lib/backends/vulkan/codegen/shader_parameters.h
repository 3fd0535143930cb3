// What each skeleton in shaders/ takes from the generator. The skeleton says what its parameters mean.
//
// A field `tile_rows` is the macro TILE_ROWS. No field has a default, so one that is left out does not compile.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>

namespace gradc::vulkan {

template <class T, class Tag>
struct Parameter {
  Parameter(std::convertible_to<T> auto given) : value(std::move(given)) {}
  T value;
};

using Integer = Parameter<int64_t, struct IntegerTag>;  // Or a flag. The preprocessor can test it.
using Size = Parameter<int64_t, struct SizeTag>;        // An Index, which is made wide enough for it.
using Expression = Parameter<std::string, struct ExpressionTag>;
using IfGiven = Parameter<std::optional<std::string>, struct IfGivenTag>;  // For #ifdef.
using TypeName = Parameter<std::string, struct TypeNameTag>;               // A field `quad` is the type Quad.
using Code = Parameter<std::string, struct CodeTag>;  // A field `body` replaces the line `#pragma gradc body`.

// Lets ShaderWriter walk a struct's fields with their names. The binding compiles only if the list is complete.
#define GRADC_PARAMETERS(file, ...)                         \
  static constexpr std::string_view kFile = file;           \
  static constexpr std::string_view kNames = #__VA_ARGS__;  \
  auto fields() const {                                     \
    { [[maybe_unused]] const auto& [__VA_ARGS__] = *this; } \
    return std::tie(__VA_ARGS__);                           \
  }

struct CommonParameters {
  IfGiven status;
  TypeName index;
  Integer threads, subgroup_size, arguments, arguments_in_table, uses_f64, preserves_f32, rounds_to_f16, fuses_fma,
      is_software;
  GRADC_PARAMETERS("common.glsl", status, index, threads, subgroup_size, arguments, arguments_in_table, uses_f64,
                   preserves_f32, rounds_to_f16, fuses_fma, is_software)
};

struct MatrixParameters {
  TypeName narrow;
  Integer matrix_rows, matrix_columns, matrix_depth, uses_bf16, converts_matrices;
  GRADC_PARAMETERS("matrices.glsl", narrow, matrix_rows, matrix_columns, matrix_depth, uses_bf16, converts_matrices)
};

struct MapParameters {
  Size count;
  Integer items, lanes, is_cancellable;
  Code body;
  GRADC_PARAMETERS("map.comp", count, items, lanes, is_cancellable, body)
};

struct RowParameters {
  Size rows, length;
  Integer members, member_stride, items, lanes;
  Code reductions, body;
  GRADC_PARAMETERS("row.comp", rows, length, members, member_stride, items, lanes, reductions, body)
};

// In a field `a`, these are A_LANES and so on.
struct OperandParameters {
  Integer along_depth, lanes, fast, slow, across;
  GRADC_PARAMETERS("tile_operands.glsl", along_depth, lanes, fast, slow, across)
};

struct ProductParameters {
  TypeName quad;
  Expression multiply_add;
  Integer has_byte_dots;
  Size rows, columns, depth, splits;
  Integer steps, tile_rows, tile_columns, tile_depth, part_rows, part_columns, slices, stages, shared_quads, is_guarded;
  OperandParameters a, b;
  Integer lanes, items;
  Code operands, epilogue;
  GRADC_PARAMETERS("product.comp", quad, multiply_add, has_byte_dots, rows, columns, depth, splits, steps, tile_rows,
                   tile_columns, tile_depth, part_rows, part_columns, slices, stages, shared_quads, is_guarded, a, b,
                   lanes, items, operands, epilogue)
};

struct PackedParameters {
  Expression packed;
  Size packed_depth;
  GRADC_PARAMETERS("packed.glsl", packed, packed_depth)
};

struct PackParameters {
  PackedParameters b;
  Size columns, depth;
  Integer along_depth, lanes;
  Code operands;
  GRADC_PARAMETERS("pack.comp", b, columns, depth, along_depth, lanes, operands)
};

struct PackedProductParameters {
  ProductParameters product;
  PackedParameters b;
  GRADC_PARAMETERS("packed_product.comp", product, b)
};

// The names that blocks.glsl has for one format.
struct FormatParameters {
  Expression layout, fetch, decode;
  IfGiven reads_wide;
  GRADC_PARAMETERS("blocks.glsl", layout, fetch, decode, reads_wide)
};

struct VectorProductParameters {
  FormatParameters format;
  Size columns;
  Integer vectors, depth, sharers, rounds, is_staged, has_prologue, is_cancellable;
  Code operands, prologue, early_loads, epilogue;
  GRADC_PARAMETERS("vector_product.comp", format, columns, vectors, depth, sharers, rounds, is_staged, has_prologue,
                   is_cancellable, operands, prologue, early_loads, epilogue)
};

struct BlockProductParameters {
  FormatParameters format;
  Size rows, columns, depth, splits;
  Integer steps, tile_rows, tile_columns, tile_depth, part_rows, part_columns, shared_quads, a_planes, b_planes, is_f16;
  Integer lanes, items;
  Code operands, epilogue;
  GRADC_PARAMETERS("block_product.comp", format, rows, columns, depth, splits, steps, tile_rows, tile_columns,
                   tile_depth, part_rows, part_columns, shared_quads, a_planes, b_planes, is_f16, lanes, items,
                   operands, epilogue)
};

struct ChannelwiseParameters {
  TypeName run;
  Size strips, channels, rows, columns;
  Integer has_channels_last, lines, taps, stride, dilation, lanes, items;
  Expression load_image, load_weight;
  Code epilogue;
  GRADC_PARAMETERS("channelwise.comp", run, strips, channels, rows, columns, has_channels_last, lines, taps, stride,
                   dilation, lanes, items, load_image, load_weight, epilogue)
};

struct CumulativeParameters {
  Size walkers, length, inner, piece;
  TypeName value;
  Integer multiplies;
  Expression load, store, input;
  IfGiven totals, carries, output;
  GRADC_PARAMETERS("cumulative.comp", walkers, length, inner, piece, value, multiplies, load, store, input, totals,
                   carries, output)
};

struct EliminationParameters {
  Size rows, columns;
  Integer pivots, is_shared, value_bytes;
  TypeName value;
  Expression load, store, input, output;
  IfGiven order;
  GRADC_PARAMETERS("elimination.comp", rows, columns, pivots, is_shared, value_bytes, value, load, store, input, output,
                   order)
};

struct ShortEliminationParameters {
  Size rows;
  Integer columns, pivots, is_symmetric;
  TypeName value;
  Expression load, store, input, output;
  IfGiven order;
  GRADC_PARAMETERS("short_elimination.comp", rows, columns, pivots, is_symmetric, value, load, store, input, output,
                   order)
};

struct SubstitutionParameters {
  Size rows, columns;
  Integer width, lanes, upper, has_unit_diagonal;
  TypeName value, run;
  Expression load, load_run, store, matrices, input, output;
  GRADC_PARAMETERS("substitution.comp", rows, columns, width, lanes, upper, has_unit_diagonal, value, run, load,
                   load_run, store, matrices, input, output)
};

struct LoopParameters {
  Expression loop, advance;
  GRADC_PARAMETERS("loop.comp", loop, advance)
};

struct ScatterKeyParameters {
  Size lines, count;
  Integer place_bits;
  TypeName run, key;
  Expression load_key;
  IfGiven keys;
  Code accesses;
  GRADC_PARAMETERS("scatter_keys.glsl", lines, count, place_bits, run, key, load_key, keys, accesses)
};

struct ScatterSortParameters {
  ScatterKeyParameters lists;
  Size length, run;
  Integer ways, is_bitonic, held;
  Expression store_key, output;
  GRADC_PARAMETERS("scatter_sort.comp", lists, length, run, ways, is_bitonic, held, store_key, output)
};

struct ScatterAtomicParameters {
  ScatterKeyParameters lists;
  Integer clears;
  Size results, length, inner, width;
  Expression identity, atomic, output;
  GRADC_PARAMETERS("scatter_atomic.comp", lists, clears, results, length, inner, width, identity, atomic, output)
};

struct ScatterSumParameters {
  ScatterKeyParameters lists;
  Integer sums_blocks;
  Size results, length, inner, width, block, search_limit;
  Integer lanes, multiplies;
  Expression identity, load, store, output;
  IfGiven block_sums, extreme;
  GRADC_PARAMETERS("scatter_sum.comp", lists, sums_blocks, results, length, inner, width, block, search_limit, lanes,
                   multiplies, identity, load, store, output, block_sums, extreme)
};

struct TopParameters {
  Size lines, length, inner, count, run;
  Integer ways, is_bitonic, held, sorted, is_largest, is_float, is_wide;
  Expression input, output;
  IfGiven positions, merged_ranks;
  GRADC_PARAMETERS("top.comp", lines, length, inner, count, run, ways, is_bitonic, held, sorted, is_largest, is_float,
                   is_wide, input, output, positions, merged_ranks)
};

struct AttentionParameters {
  Integer is_forward, owns_keys, is_causal, is_masked, has_keep, is_plain, is_guarded, is_bounded, window;
  Expression scale;
  Integer scales_late;
  Size heads;
  Integer head_band;
  Size queries, own_count, stream_count;
  Integer depth, value_depth, members, part, own_tile, stream_tile, block;
  IfGiven log_sum_exp, delta, mask_pitch;
  Code accesses;
  GRADC_PARAMETERS("attention.comp", is_forward, owns_keys, is_causal, is_masked, has_keep, is_plain, is_guarded,
                   is_bounded, window, scale, scales_late, heads, head_band, queries, own_count, stream_count, depth,
                   value_depth, members, part, own_tile, stream_tile, block, log_sum_exp, delta, mask_pitch, accesses)
};

struct ShortAttentionParameters {
  Integer is_causal, is_plain, window;
  Expression scale;
  Size queries, capacity;
  Integer depth, value_depth, members, joiners, keys, splits;
  IfGiven partials, arrivals;
  Code accesses;
  GRADC_PARAMETERS("short_attention.comp", is_causal, is_plain, window, scale, queries, capacity, depth, value_depth,
                   members, joiners, keys, splits, partials, arrivals, accesses)
};

#undef GRADC_PARAMETERS

}  // namespace gradc::vulkan
