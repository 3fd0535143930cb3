// What a language model's decoder is made of: weights in blocks, rotations, and attention to a cache.
#include <algorithm>
#include <cmath>

#include "fuzz/random_blocks.h"
#include "fuzz/recipes.h"

namespace gradc::fuzz {
namespace {

// Either a param that is stored in blocks, or the op on their bytes. A back end may treat the two differently.
Made matrix_in_blocks(GraphMaker& maker, const std::string& op, DType dtype) {
  const BlockTraits& block = all_block_formats()[maker.dice.bits() % all_block_formats().size()];
  const bool is_param = dtype != DType::F64 && maker.dice.one_in(2);
  const int64_t room = maker.largest() * (is_param ? 4 : 1);
  const int64_t blocks = block.elements == 1 ? maker.size() : maker.dice.pick<int64_t>({1, 1, 2, 3, 4, 9});
  const int64_t columns = std::min(blocks, room / block.elements) * block.elements;
  const int64_t rows = std::min(maker.size(), room / std::max<int64_t>(columns, 1));
  if (rows * columns == 0) throw GraphMaker::Refused{};
  const double reach = 2 / std::sqrt(static_cast<double>(columns));
  const Tensor weights = random_blocks(block.format, {rows, columns}, reach, maker.dice.bits());
  if (is_param) return maker.tensor(dtype, weights.shape(), Role::Param, source::Data{weights});
  const Tensor bytes = weights.stored();
  const Role role = maker.dice.one_in(4) ? Role::Constant : Role::Input;
  return maker.node(op, {maker.tensor(DType::U8, bytes.shape(), role, source::Data{bytes}).name},
                    {{"format", block.name}, {"dtype", name_of(dtype)}});
}

Made through_blocks(GraphMaker& maker, const std::string& op, const Made& x) {
  if (!is_float(x.dtype())) throw GraphMaker::Refused{};
  const Made w = matrix_in_blocks(maker, op, x.dtype());
  const int64_t rows = w.shape()[0];
  const int64_t columns = w.shape()[1];
  const int64_t most = std::max<int64_t>(maker.largest() / std::max(rows, columns), 1);
  const int64_t count = std::min(maker.dice.one_in(3) ? 1 : maker.size(), most);
  const auto operand = [&](const Shape& shape) { return maker.operand(x.dtype(), shape).name; };
  switch (maker.dice.between(0, 6)) {
    case 0: return maker.node("take", {w.name, maker.indices({count}, 0, rows).name});
    case 1: return maker.node("matmul", {operand({count, rows}), w.name});
    case 2: return maker.node("matmul", {w.name, operand({columns, count})});
    case 3: return maker.node("matmul", {operand({count, columns}), maker.node("transpose", {w.name}).name});
    case 4: return maker.node("mul", {w.name, operand(maker.broadcastable(w.shape()))});
    case 5: return maker.node("linear", {operand({1, count, columns}), w.name, operand({rows})});
    default: return maker.node("linear", {operand({count, columns}), w.name});
  }
}

Made rotation(GraphMaker& maker, const std::string& op, const Made& x) {
  Shape shape = maker.broadcastable({x.shape().begin(), x.shape().end() - 1});
  shape.push_back(ceil_div(x.shape().back() / 2, maker.dice.pick<int64_t>({1, 1, 2})));
  return maker.node(op, {x.name, maker.operand(x.dtype(), shape).name, maker.operand(x.dtype(), shape).name},
                    {{"interleaved", maker.dice.one_in(2)}});
}

// The caches are [batch, capacity, heads, depth], or have their heads first.
Made attention_to_cache(GraphMaker& maker, const std::string& /*op*/, const Made& x) {
  if (!is_float(x.dtype())) throw GraphMaker::Refused{};
  const int64_t batch = maker.dice.pick<int64_t>({1, 1, 2});
  const int64_t heads = maker.dice.between(1, 2);
  const int64_t depth = maker.dice.pick<int64_t>({2, 5, 8, 16, 32, 64});
  const int64_t capacity = std::min(maker.size() + 1, maker.largest() / (batch * heads * depth));
  if (capacity == 0) throw GraphMaker::Refused{};
  const int64_t steps = std::min(maker.dice.one_in(2) ? 1 : maker.size(), capacity);
  const int64_t axis = maker.dice.between(1, 2);
  const auto shape = [&](int64_t count, int64_t rows) {
    return axis == 1 ? Shape{batch, rows, count, depth} : Shape{batch, count, rows, depth};
  };
  const auto heads_first = [&](const Made& made) {
    return axis == 2 ? made.name : maker.node("transpose", {made.name}, {{"perm", list_of({0, 2, 1, 3})}}).name;
  };
  const Made q = maker.operand(x.dtype(), shape(heads * maker.dice.between(1, 3), steps));
  const std::vector<Made> fresh = {maker.operand(x.dtype(), shape(heads, steps)),
                                   maker.operand(x.dtype(), shape(heads, steps))};
  const Made start = maker.tensor(DType::I32, {}, Role::Input,
                                  source::Number{Scalar::of_integer(maker.dice.between(0, capacity - steps))});
  Json::Array args = {heads_first(q)};
  for (const Made& rows : fresh) {
    const size_t index = maker.model().tensors.size();
    const Made cache = maker.tensor(x.dtype(), shape(heads, capacity), Role::Input, source::Random{});
    const Made updated = maker.node("update_slice", {cache.name, rows.name, start.name}, {{"axis", axis}});
    if (maker.open_bodies() == 0) {
      maker.model().tensors[index].role = Role::State;
      maker.model().tensors[index].next = updated.name;
    }
    args.emplace_back(heads_first(updated));
  }
  args.insert(args.end(), {Json(), Json(), maker.node("add", {start.name, steps}).name});
  return maker.node("attention", args,
                    {{"causal", true}, {"window", maker.dice.one_in(2) ? maker.dice.between(1, capacity) : 0}});
}

}  // namespace

std::vector<Recipe> decoder_recipes() {
  return {
      {"dequantise", 0, 5, through_blocks},
      {"rotate", 1, 4, rotation},
      {"cached_attention", 0, 5, attention_to_cache},
  };
}

}  // namespace gradc::fuzz
