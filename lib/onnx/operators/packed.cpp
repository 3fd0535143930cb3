// The operators on integers that are packed several to a byte, and on the weights that are quantised to them.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "onnx/import/block_weights.h"
#include "onnx/operators/families.h"
#include "support/text.h"
#include "tensor/block_format.h"

namespace gradc::onnx {
namespace {

// 1, base, base^2 and so on.
Value powers_of(Graph& graph, int64_t base, int64_t count, DType dtype) {
  std::vector<int64_t> powers = {1};
  while (std::ssize(powers) < count) powers.push_back(powers.back() * base);
  return constant(graph, Tensor::of_integers(dtype, {count}, powers));
}

// Each number along the last axis becomes `count` digits, the lowest first.
Value split_digits(Value numbers, int64_t base, int64_t count) {
  const Value wide = unsqueeze(widen(numbers), numbers.rank());
  const Value shifted = wide / powers_of(wide.graph(), base, count, wide.dtype());
  const Value digits = apply(Function::Rem, {shifted, static_cast<double>(base)});
  return reshape(digits, with_size(numbers.shape(), numbers.rank() - 1, numbers.dim(-1) * count));
}

// The reverse, in `dtype`. Zeros complete the last number.
Value join_digits(Value digits, int64_t base, int64_t count, DType dtype) {
  const size_t last = digits.rank() - 1;
  const int64_t numbers = ceil_div(digits.dim(-1), count);
  const Value whole = slice(convert(digits, dtype), last, 0, numbers * count);
  const Value groups = reshape(whole, joined({with_size(digits.shape(), last, numbers), {count}}));
  return squeeze(sum(groups * powers_of(digits.graph(), base, count, dtype), {last + 1}), {last + 1});
}

void require_dtype(Value x, std::string_view role, DType dtype) {
  if (x.dtype() != dtype) fail("'{}' must be {}, not {}", role, name_of(dtype), name_of(x.dtype()));
}

// ONNX Runtime takes these flat too, so only the count is checked.
Value shaped_as(Value x, std::string_view role, const Shape& shape) {
  if (x.size() != element_count(shape)) require_shape(x, role, shape);
  return reshape(x, shape);
}

// How Pack lays out its codes: each group of them is one number of `width` bits.
struct Grouping {
  int64_t radix;
  int64_t size;
  int64_t width;

  DType dtype() const { return width < 32 ? DType::I32 : DType::I64; }
};

Grouping read_grouping(OpCall& call) {
  if (call.has("radix") != call.has("group_size") || call.has("bits") == call.has("radix"))
    fail("it needs either bits, or radix and group_size");
  if (call.has("bits")) {
    const int64_t bits = call.integer("bits");
    if (bits < 1 || bits > 8) fail("bits is from 1 to 8, not {}", bits);
    return {int64_t{1} << bits, 1, bits};
  }
  const int64_t radix = call.integer("radix");
  const int64_t size = call.integers("group_size", 1, 1)[0];
  if (radix < 2 || radix > 256) fail("radix is from 2 to 256, not {}", radix);
  int64_t numbers = 1;
  for (int64_t i = 0; i < size; ++i) {
    if (__builtin_mul_overflow(numbers, radix, &numbers)) fail("{} to the power of {} is past 63 bits", radix, size);
  }
  return {radix, size, static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(numbers - 1)))};
}

int64_t bits_of_word(DType word) {
  if (word != DType::U8 && word != DType::U32) fail("its words are u8 or u32, not {}", name_of(word));
  return 8 * size_of(word);
}

Value build_pack(OpCall& call) {
  require_dtype(call[0], "x", DType::U8);
  const Grouping group = read_grouping(call);
  const DType word = dtype_attribute(call, "output_type", DType::U8);
  const size_t axis = call.axis(call[0]);
  const size_t last = call[0].rank() - 1;
  const Value numbers = join_digits(move_axis(call[0], axis, last), group.radix, group.size, group.dtype());
  const Value words = join_digits(split_digits(numbers, 2, group.width), 2, bits_of_word(word), compute_type(word));
  return move_axis(convert(words, word), last, axis);
}

Value build_unpack(OpCall& call) {
  const Grouping group = read_grouping(call);
  const int64_t count = integer_setting(call, "count");
  if (count < 0) fail("count is {}, which is negative", count);
  const size_t axis = call.axis(call[0]);
  const size_t last = call[0].rank() - 1;
  const int64_t word_bits = bits_of_word(call[0].dtype());
  const int64_t used = ceil_div(count, group.size) * group.width;
  require_shape(call[0], "x", with_size(call[0].shape(), axis, ceil_div(used, word_bits)));
  const Value bits = slice(split_digits(move_axis(call[0], axis, last), 2, word_bits), last, 0, used);
  const Value codes = split_digits(join_digits(bits, 2, group.width, group.dtype()), group.radix, group.size);
  return move_axis(convert(slice(codes, last, 0, count), DType::U8), last, axis);
}

constexpr std::string_view kGgufPrefix = "gguf:";

Value build_dequantise_packed(OpCall& call) {
  require_dtype(call[0], "x", DType::U8);
  const std::string name = call.choice("format").substr(kGgufPrefix.size());
  const BlockFormat format = std::ranges::find(all_block_formats(), name, &BlockTraits::name)->format;
  const std::vector<int64_t> shape = call.integers("shape", call.integers("shape").size(), 0);
  const DType dtype = dtype_attribute(call, "output_dtype", DType::F32);
  if (!is_float(dtype)) fail("it dequantises to floats, not {}", name_of(dtype));
  const Value bytes = shaped_as(call[0], "x", shape_of_bytes(format, shape));
  return dtype == DType::F64 ? convert(dequantise(bytes, format), dtype) : dequantise(bytes, format, dtype);
}

bool is_field_width(int64_t bits) { return bits == 2 || bits == 4 || bits == 8; }

int64_t read_bits(OpCall& call) {
  const int64_t bits = call.integer("bits");
  if (!is_field_width(bits)) fail("bits is 2, 4 or 8, not {}", bits);
  return bits;
}

// The first `count` fields of the bytes along the last axis.
Value fields_of(Value bytes, int64_t bits, int64_t count) {
  return slice(split_digits(bytes, int64_t{1} << bits, 8 / bits), bytes.rank() - 1, 0, count);
}

int64_t bytes_of_fields(int64_t count, int64_t bits) { return ceil_div(count, 8 / bits); }

Value as_f32(Value x) { return convert(x, DType::F32); }

void require_depth(Value a, int64_t depth) {
  require_rank(a, "a", 1);
  if (a.dim(-1) != depth) fail("a {} has {} features, but K is {}", format_shape(a.shape()), a.dim(-1), depth);
}

// [N, K]
Value n_bit_weights(OpCall& call, int64_t rows, int64_t depth) {
  const int64_t bits = read_bits(call);
  const int64_t block = call.integers("block_size", 1, 1)[0];
  const int64_t blocks = ceil_div(depth, block);
  if (block % (8 / bits) != 0) fail("a block of {} elements of {} bits is not whole bytes", block, bits);
  require_dtype(call[1], "b", DType::U8);
  const Value bytes = shaped_as(call[1], "b", {rows, blocks, bytes_of_fields(block, bits)});
  const Value codes = fields_of(reshape(bytes, {rows, blocks * bytes.dim(2)}), bits, depth);

  const auto for_each_element = [&](Value numbers) {
    if (call[4]) return take(as_f32(numbers), slice(reshape(call[4], {call[4].size()}), 0, 0, depth), 1);
    return slice(repeat_each(as_f32(numbers), 1, block), 1, 0, depth);
  };
  if (call[4] && call[4].size() != blocks * block) require_shape(call[4], "g_idx", {depth});
  const Value scales = for_each_element(shaped_as(call[2], "scales", {rows, blocks}));
  if (!call[3]) return (as_f32(codes) - std::ldexp(0.5, static_cast<int>(bits))) * scales;
  if (!is_float(call[3].dtype())) require_dtype(call[3], "zero_points", DType::U8);
  const Value zeros =
      is_float(call[3].dtype())
          ? shaped_as(call[3], "zero_points", {rows, blocks})
          : fields_of(shaped_as(call[3], "zero_points", {rows, bytes_of_fields(blocks, bits)}), bits, blocks);
  return (as_f32(codes) - for_each_element(zeros)) * scales;
}

Value build_n_bit_product(OpCall& call) {
  const Value a = call[0];
  const int64_t rows = call.integers("N", 1, 0)[0];
  const int64_t depth = call.integers("K", 1, 0)[0];
  require_depth(a, depth);
  if (call[5]) require_shape(call[5], "bias", {rows});
  if (call[1].size() > 0) return linear(widen(a), convert(n_bit_weights(call, rows, depth), widen(a).dtype()), call[5]);
  // Empty weights stand for a projection that is left out.
  const Shape shape = with_size(a.shape(), a.rank() - 1, rows);
  return broadcast(call[5] ? call[5] : number_like(a, 0), shape);
}

bool has_count(const ValueInfo& x, std::initializer_list<int64_t> sizes) {
  int64_t count = 1;
  const bool overflows = std::ranges::any_of(
      sizes, [&](int64_t size) { return size <= 0 || __builtin_mul_overflow(count, size, &count); });
  return !overflows && x.shape && element_count(*x.shape) == count;
}

bool holds_bytes(const ValueInfo& x) { return x.dtype == DType::U8 && x.small_type == nullptr; }
bool is_size(int64_t size) { return size > 0 && size <= kMaxElements; }

// What is not as it should be is left to the operator's own op, which says so.
void translate_n_bit_product(Translation& t) {
  if (t.integer("weight_prepacked") == 0) t.drop("weight_prepacked");
  const int64_t rows = t.integer("N");
  const int64_t depth = t.integer("K");
  const int64_t block = t.integer("block_size");
  if (!is_size(rows) || !is_size(depth) || !is_size(block) || !is_field_width(t.integer("bits"))) return;
  const auto bits = static_cast<int>(t.integer("bits"));
  const int64_t blocks = ceil_div(depth, block);
  if (t.has_input(4) || t.has("weight_prepacked") || !holds_bytes(t.input(1)) || !t.input(2).is_float() ||
      !has_count(t.input(1), {rows, blocks, bytes_of_fields(block, bits)}) || !has_count(t.input(2), {rows, blocks})) {
    return;
  }
  MatrixLayout zeros;
  if (holds_bytes(t.input(3)) && has_count(t.input(3), {rows, bytes_of_fields(blocks, bits)})) {
    zeros = {t.node.args[3], bits, false, bytes_of_fields(blocks, bits) * (8 / bits)};
  } else if (t.input(3).is_float() && has_count(t.input(3), {rows, blocks})) {
    zeros = {t.node.args[3], 0, false, blocks};
  } else if (t.has_input(3)) {
    return;
  }
  const std::optional<Argument> weights =
      add_in_blocks(t, {rows, depth, block, MatrixLayout{t.node.args[1], bits, false, blocks * block},
                        MatrixLayout{t.node.args[2], 0, false, blocks}, zeros, t.input(2).dtype.value()});
  if (!weights) return;
  std::vector<Argument> args = {t.node.args[0], *weights};
  if (depth % kRepackedBlock != 0) {
    const Json::Array pads = {0, kRepackedBlock - depth % kRepackedBlock};
    args[0] = t.add_node("padded", "onnx.Pad", {args[0]}, {{"pads", pads}, {"axes", Json::Array{Json(-1)}}});
  }
  if (t.has_input(5)) args.push_back(t.node.args[5]);
  t.node.args = std::move(args);
  t.drop({"N", "K", "bits", "block_size"});
  t.become_target();
}

void infer_n_bit_product(const Translation& t, ValueInfo& y) {
  same_shape(t, y);
  y.width = t.integer("N");
}

// As `take`, but an index that is out of range gives zeros.
Value take_or_zeros(Value x, Value indices, size_t axis) {
  const auto length = static_cast<double>(x.shape()[axis]);
  const Value is_inside = (indices >= -length) & (indices < length);
  const Value taken = take(x, where(is_inside, indices, 0), axis);
  return where(reshape(is_inside, joined({indices.shape(), Shape(x.rank() - 1 - axis, 1)})), taken, 0);
}

// With no scales, the data is already floats. Unless `packed`, each of its elements is one code.
Value build_quantised_gather(OpCall& call) {
  const Value data = call[0];
  const size_t gathered = call.axis(data, "gather_axis");
  if (!call[2]) return convert(take_or_zeros(data, call[1], gathered), data.dtype());
  const size_t axis = call.axis(data, "quantize_axis");
  const bool is_packed = call.flag("packed") && data.dtype() == DType::U8;
  const int64_t bits = is_packed ? read_bits(call) : 8;
  const Value codes = is_packed ? fields_of(data, bits, data.dim(-1) * (8 / bits)) : data;
  const int64_t length = codes.shape()[axis];
  const int64_t stated = call.integers("block_size", 1, 0)[0];
  const int64_t block = stated == 0 ? std::max<int64_t>(length, 1) : stated;
  const Shape blocks = with_size(codes.shape(), axis, ceil_div(length, block));

  const auto for_each_element = [&](Value numbers) {
    return slice(repeat_each(broadcast(as_f32(numbers), blocks), axis, block), axis, 0, length);
  };
  if (!is_float(data.dtype()) || call[2].rank() != data.rank()) require_shape(call[2], "scales", blocks);
  Value zeros = number_like(as_f32(codes), is_packed ? std::ldexp(0.5, static_cast<int>(bits)) : 0);
  if (call[3]) {
    require_dtype(call[3], "zero_points", data.dtype());
    require_shape(call[3], "zero_points", with_size(blocks, data.rank() - 1, bytes_of_fields(blocks.back(), bits)));
    zeros = for_each_element(is_packed ? fields_of(call[3], bits, blocks.back()) : call[3]);
  }
  const Value weights = (as_f32(codes) - zeros) * within("scales", [&] { return for_each_element(call[2]); });
  return convert(take_or_zeros(weights, call[1], gathered), call[2].dtype());
}

void translate_quantised_gather(Translation& t) {
  const ValueInfo& data = t.input(0);
  const bool is_packed = holds_bytes(data);
  if (data.small_type != nullptr) t.set("packed", false);
  if (!t.has_input(2)) fail("it has no scales");
  const bool has_rows =
      t.integer("gather_axis") == 0 && data.rank == 2 && data.is_last_axis(t.integer("quantize_axis"));
  const bool has_codes = is_packed ? is_field_width(t.integer("bits")) : data.small_type != nullptr && !data.is_float();
  const int64_t block = t.integer("block_size");
  if (!has_rows || !has_codes || !data.shape || !is_size(block) || !t.input(2).is_float()) return;

  const int bits = is_packed ? static_cast<int>(t.integer("bits")) : data.small_type->bits;
  const int64_t per_element = is_packed ? 8 / bits : 1;
  const int64_t rows = data.shape->front();
  const int64_t columns = data.shape->back() * per_element;
  const int64_t blocks = ceil_div(columns, block);
  const int64_t zeros_width = ceil_div(blocks, per_element);
  const bool is_signed = data.dtype == DType::I8;
  if (columns % kRepackedBlock != 0 || t.input(2).shape != Shape{rows, blocks}) return;
  QuantisedMatrix matrix{rows,
                         columns,
                         block,
                         {t.node.args[0], bits, is_signed, columns},
                         {t.node.args[2], 0, false, blocks},
                         {},
                         t.input(2).dtype.value()};
  matrix.is_centred = is_packed || is_signed;
  if (t.has_input(3)) {
    const ValueInfo& zeros = t.input(3);
    if (!zeros.has_type_of(data) || zeros.shape != Shape{rows, zeros_width}) return;
    matrix.zeros = {t.node.args[3], bits, is_signed, zeros_width * per_element};
  }
  const std::optional<Argument> weights = add_in_blocks(t, matrix);
  if (!weights) return;
  t.node.args = {*weights, t.node.args[1]};
  t.drop({"bits", "block_size", "quantize_axis", "packed"});
}

// What the codes of bitsandbytes stand for: its FP4, and its NF4, which has quantiles of a normal distribution.
const std::vector<double>& bitsandbytes_levels(int64_t kind) {
  static const std::array<std::vector<double>, 2> levels = {
      {{0, 1.0 / 192, 2.0 / 3, 1, 1.0 / 3, 0.5, 1.0 / 6, 0.25, -0.0, -1.0 / 192, -2.0 / 3, -1, -1.0 / 3, -0.5, -1.0 / 6,
        -0.25},
       {-1, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635, -0.18477343022823334,
        -0.09105003625154495, 0, 0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
        0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1}}};
  if (kind != 0 && kind != 1) fail("quant_type is 0 or 1, not {}", kind);
  return levels[kind];
}

// Its blocks run on from row to row, and the first of two codes is a byte's high half.
Value build_bitsandbytes_product(OpCall& call) {
  const Shape shape = {call.integers("N", 1, 0)[0], call.integers("K", 1, 0)[0]};
  const int64_t count = element_count(shape);
  const int64_t block = call.integers("block_size", 1, 1)[0];
  require_dtype(call[1], "b", DType::U8);
  const Value pairs = flip(fields_of(shaped_as(call[1], "b", {ceil_div(count, 2), 1}), 4, 2), 1);
  const Value codes = slice(reshape(pairs, {pairs.size()}), 0, 0, count);
  const Value scales = repeat_each(shaped_as(call[2], "absmax", {ceil_div(count, block)}), 0, block);
  const std::vector<double>& levels = bitsandbytes_levels(call.integer("quant_type"));
  const Value table = constant(call.graph(), Tensor::of_reals(widen(scales).dtype(), {std::ssize(levels)}, levels));
  const Value weights = reshape(gather(table, codes, 0) * slice(scales, 0, 0, count), shape);
  return call.flag("transB") ? linear(widen(call[0]), weights, {}) : matmul(widen(call[0]), weights);
}

}  // namespace

std::vector<Operator> packed_rows() {
  const auto required = [](std::string_view name) { return Attribute{name, Integer, "", true}; };
  const auto grouping = [](Attribute own) {
    return std::vector<Attribute>{
        {"axis", Integer, "-1"}, {"bits", Integer}, {"radix", Integer}, {"group_size", Integer}, std::move(own)};
  };
  return {
      row("Pack", "x:other", grouping({"output_type", Text}), AsBuilt, build_pack)
          .gives_dtype_in("output_type")
          .gives(DType::U8),
      row("Unpack", "x:other, count?:index", grouping({"count", Integer}), AsBuilt, build_unpack).gives(DType::U8),
      row("DequantizePacked", "x:other",
          {one_of("format", "",
                  {"gguf:q4_0", "gguf:q4_1", "gguf:q5_0", "gguf:q5_1", "gguf:q8_0", "gguf:q2_k", "gguf:q3_k",
                   "gguf:q4_k", "gguf:q5_k", "gguf:q6_k", "gguf:iq4_nl", "gguf:iq4_xs", "gguf:mxfp4"}),
           {"shape", Integers, "", true},
           {"output_dtype", Text}},
          AsBuilt, build_dequantise_packed)
          .gives_dtype_in("output_dtype")
          .gives(DType::F32),
      row("com.microsoft.MatMulNBits", "a, b:other, scales, zero_points?:other, g_idx?:index, bias?",
          {required("K"), required("N"), {"bits", Integer, "4"}, required("block_size")}, Float, build_n_bit_product)
          .imports_as("linear", translate_n_bit_product)
          .ignores({"accuracy_level"})
          .constants_from(1, 5)
          .gives_dtype_of(2)
          .infers(infer_n_bit_product),
      row("com.microsoft.MatMulBnb4", "a, b:other, absmax",
          {required("K"), required("N"), required("block_size"), required("quant_type"), {"transB", Flag, "1"}}, Float,
          build_bitsandbytes_product)
          .ignores({"training_mode"})
          .constants_from(1)
          .infers(same_rank),
      row("com.microsoft.GatherBlockQuantized", "data:other, indices:index, scales?:other, zero_points?:other",
          {{"gather_axis", Integer, "0"},
           {"quantize_axis", Integer, "1"},
           {"block_size", Integer, "128"},
           {"bits", Integer, "4"},
           {"packed", Flag, "true"}},
          AsBuilt, build_quantised_gather)
          .translated_by(translate_quantised_gather)
          .constants_from(2)
          .reads_small_types()
          .gives_dtype_of(2),
  };
}

}  // namespace gradc::onnx
