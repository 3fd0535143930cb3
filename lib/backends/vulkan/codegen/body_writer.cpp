#include "backends/vulkan/codegen/body_writer.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "support/overloaded.h"
#include "support/text.h"

namespace gradc::vulkan {
namespace {

std::string variable(ValueId id) { return fmt::format("v{}", id); }

// See memory.glsl.
std::string opaque_if_float(DType type, const std::string& value) {
  return is_float(type) ? fmt::format("opaque({})", value) : value;
}

// A GLSL operator, or the name of a function in math.glsl.
std::string_view spelling_of(Function function, DType type) {
  using enum Function;
  const bool is_bool = type == DType::Bool;
  switch (function) {
    case Neg:
    case Sub: return "-";
    case Not: return is_bool ? "!" : "~";
    case And: return is_bool ? "&&" : "&";
    case Or: return is_bool ? "||" : "|";
    case Xor: return is_bool ? "!=" : "^";
    case Add: return "+";
    case Mul: return "*";
    case Eq: return "==";
    case Ne: return "!=";
    case Lt: return "<";
    case Le: return "<=";
    case Where: return "?";
    case Sign: return "sign_of";
    case Sqrt: return "square_root";
    case Rsqrt: return "reciprocal_root";
    case Exp: return "exponential";
    case Log: return "logarithm";
    case Sin: return "sine";
    case Cos: return "cosine";
    case Tanh: return "hyperbolic_tangent";
    case Floor: return "round_down";
    case Ceil: return "round_up";
    case Round: return "nearest";
    case Exponent: return "exponent_of";
    case Ldexp: return "times_power_of_two";
    case Div: return "divide";
    case Rem: return "remainder";
    case Pow: return "power";
    case Max: return "maximum";
    case Min: return "minimum";
    case Abs:
    case Expm1:
    case Log1p:
    case Sigmoid:
    case Erf:
    case Hash: break;
  }
  return name_of(function);
}

}  // namespace

BodyWriter::BodyWriter(ShaderWriter& shader, const Body& body, Indexer indexer, int lanes)
    : shader_(shader), body_(body), indexer_(std::move(indexer)), lanes_(lanes), shortcuts_(find_f16_shortcuts(body)) {
  std::set<BufferId> buffers;
  // A driver turns an integer division by a constant that it can see into a multiplication.
  std::set<ValueId> divisors;
  for (const Instruction& instruction : body.code) {
    if (const Access* source = instruction.source()) buffers.insert(source->buffer);
    const auto* applied = instruction.as<inst::Apply>();
    const bool divides = applied != nullptr && (applied->function == Function::Div || is_costly(applied->function));
    if (divides && is_integer(instruction.type) && applied->function != Function::Hash)
      divisors.insert(instruction.args.back());
  }
  const size_t reserved = buffers.size() + body.stores.size() + 3;  // A product's operands, and the status.
  for (const ValueId id : body.values()) {
    const Instruction& instruction = body.code[id];
    if (const auto* constant = instruction.as<inst::Constant>()) {
      literals_[id] = divisors.contains(id) ? shader.constant(instruction.type, constant->value)
                                            : shader.literal(instruction.type, constant->value, reserved);
    } else if (const auto* index = instruction.as<inst::Index>()) {
      literals_[id] = shader.literal(instruction.type, Scalar::of_integer(index->index.offset), reserved);
    } else if (const auto* check = instruction.as<inst::Check>()) {
      literals_[id] = shader.literal(DType::I32, Scalar::of_integer(check->node), reserved);
    }
  }
}

std::string BodyWriter::apply(Function function, DType type, const std::vector<std::string>& operands) const {
  const std::string_view spelling = spelling_of(function, type);
  if (std::isalpha(spelling[0]) != 0) {
    shader_.use_math();
    return fmt::format("{}({})", spelling, join(operands, ", "));
  }
  if (operands.size() == 1) return fmt::format("{}{}", spelling, operands[0]);
  return fmt::format("{} {} {}{}", operands[0], spelling, operands[1], operands.size() == 3 ? " : " + operands[2] : "");
}

std::string BodyWriter::convert(const std::string& value, DType from, DType to) const {
  if (from == DType::I32 && to == DType::I64) return fmt::format("to_i64({})", value);
  if (!is_float(from) || !is_integer(to)) return opaque_if_float(to, fmt::format("{}({})", shader_.type(to), value));
  shader_.use_math();
  return fmt::format("saturate_{}({})", name_of(to), value);
}

std::string BodyWriter::expression(ValueId id, const Indexer& indexer) const {
  const Instruction& instruction = body_.code[id];
  const DType type = instruction.type;
  std::vector<std::string> operands;
  for (const ValueId arg : instruction.args) operands.push_back(variable(arg));
  if (const auto shortcut = shortcuts_.find(id); shortcut != shortcuts_.end()) {
    shader_.use_math();
    return fmt::format("{}({})", shortcut->second.function, variable(shortcut->second.argument));
  }
  const DType operand_type = operands.empty() ? type : body_.code[instruction.args[0]].type;
  return visit_cases(
      instruction.operation, [&](const inst::Constant&) { return literals_.at(id); },
      [&](const inst::Index& index) {
        return fmt::format("{}({}) + {}", type == DType::I64 ? "to_i64" : shader_.type(type),
                           indexer.index({0, index.index.strides}), literals_.at(id));
      },
      [&](const inst::Inside& inside) { return inside.guards.empty() ? "true" : indexer.holds(inside.guards); },
      [&](const inst::Load& load) { return indexer.load(load.access); },
      [&](const inst::Gather& gather) {
        // The kernel does not say how large the table is, so the step is taken in the address.
        const std::optional<BlockFormat> format = gather.access.format;
        const int64_t step =
            format ? shape_of_bytes(*format, {gather.stride})[0] : gather.stride * size_of(gather.access.dtype);
        return indexer.load(gather.access, 1, fmt::format(" + uint64_t(int64_t({}) * {}l)", operands[0], step));
      },
      [&](const inst::Accumulator&) { return std::string("SUM_OF(item, lane)"); },
      [&](const inst::Apply& applied) { return apply(applied.function, operand_type, operands); },
      [&](const inst::Convert&) { return convert(operands[0], operand_type, type); },
      [&](const inst::Narrow& narrow) {
        return is_narrow(narrow.dtype) ? fmt::format("narrow_{}({})", name_of(narrow.dtype), operands[0]) : operands[0];
      },
      [&](const inst::Reduce& reduce) { return shader_.constant(type, identity_of(reduce.function, type)); },
      [&](const inst::Check& check) {
        shader_.use_status();
        return fmt::format("{}(checked({}, {}l, uint({})))", shader_.type(type), operands[0], check.limit,
                           literals_.at(id));
      });
}

std::string BodyWriter::declare(ValueId id, const std::string& value) const {
  const DType type = body_.code[id].type;
  return fmt::format("{}{} {} = {};\n", is_float(type) ? "precise " : "", shader_.type(type), variable(id), value);
}

std::string BodyWriter::stored_value(const Store& store) const {
  const DType dtype = store.access.dtype;
  if (!is_float(dtype) || !is_narrow(dtype) || body_.code[store.value].is_rounded_to(dtype))
    return variable(store.value);
  return fmt::format("storable_{}({})", name_of(dtype), variable(store.value));
}

bool BodyWriter::is_quad(const Access& access) const {
  return lanes_ > 1 && has_quads(access.dtype) && is_vector(access, indexer_.space(), indexer_.lane_group(), lanes_);
}

std::string BodyWriter::write_load(ValueId id) const {
  const Access& access = *body_.code[id].source();
  const Indexer runs = indexer_.anchored();
  if (lanes_ == 1 || is_quad(access)) return fmt::format("a{}[item] = {};\n", id, runs.load(access, lanes_));
  return fmt::format("UNROLLED(lane, LANES) a{}[item][lane] = {};\n", id, runs.at_lane(lanes_).load(access));
}

std::string BodyWriter::write(const Pass& pass) const {
  constexpr std::string_view kEachItem =
      "UNROLLED(item, ITEMS) {\nconst Position first = position_of(0), at = position_of(item);\n";
  const std::string_view lane = lanes_ == 1 ? "" : "[lane]";
  const Indexer runs = indexer_.anchored();
  const Indexer indexer = runs.at_lane(lanes_);

  // The array an holds value n for every item, and sn is a quad on its way to store n.
  std::string arrays;
  std::string loads;
  std::string work;
  for (const ValueId id : pass.recalled) work += declare(id, fmt::format("a{}[item]{}", id, lane));
  for (const ValueId id : pass.computed) {
    const bool is_load = body_.code[id].is<inst::Load>();
    const bool is_kept = std::ranges::binary_search(pass.kept, id);
    if (is_load || is_kept) add_line(arrays, "{} a{}[ITEMS];", shader_.type(body_.code[id].type, lanes_), id);
    if (is_load) loads += write_load(id);
    work += declare(id, is_load ? fmt::format("a{}[item]{}", id, lane) : expression(id, indexer));
    if (is_kept && !is_load) add_line(work, "a{}[item]{} = v{};", id, lane, id);
  }
  for (const ValueId id : pass.reduced) {
    const Instruction& reduce = body_.code[id];
    add_line(work, "if (at.is_term) v{} = {};", id,
             apply(reduce.as<inst::Reduce>()->function, reduce.type, {variable(id), variable(reduce.args[0])}));
  }
  std::string quads;
  std::string quad_stores;
  for (const Store* store : pass.stores) {
    if (is_quad(store->access)) {
      const std::string quad = fmt::format("s{}", store - body_.stores.data());
      add_line(quads, "{} {};", shader_.type(store->access.dtype, lanes_), quad);
      add_line(work, "{}[lane] = {};", quad, stored_value(*store));
      add_line(quad_stores, "if (at.inside) {}", runs.store(store->access, quad, lanes_));
    } else {
      add_line(work, "if (at.inside) {}", indexer.store(store->access, stored_value(*store)));
    }
  }

  std::string code = arrays;
  if (!loads.empty()) add_line(code, "{}{}}}", kEachItem, loads);
  add_line(code, "{}{}UNROLLED(lane, LANES) {{\n{}}}\n{}}}", kEachItem, quads, work, quad_stores);
  return code;
}

std::string BodyWriter::write_all() const {
  Pass pass{.computed = body_.values()};
  for (const Store& store : body_.stores) pass.stores.push_back(&store);
  return write(pass);
}

int64_t cost_of(const Body& body) {
  int64_t cost = 8 * std::ssize(body.stores);
  for (const Instruction& instruction : body.code) {
    const auto* apply = instruction.as<inst::Apply>();
    cost += apply != nullptr && is_costly(apply->function) ? 30 : instruction.source() != nullptr ? 8 : 1;
  }
  return cost;
}

bool gains_from_quads(const Body& body, const Shape& space, AxisRange group) {
  const auto is_quad = [&](const Access& access) {
    return has_quads(access.dtype) && is_vector(access, space, group, 4);
  };
  return std::ranges::any_of(body.stores, [&](const Store& each) { return is_quad(each.access); }) ||
         std::ranges::any_of(body.code,
                             [&](const Instruction& each) { return each.is<inst::Load>() && is_quad(*each.source()); });
}

}  // namespace gradc::vulkan
