#include "backends/vulkan/codegen/body_writer.h"

#include <algorithm>
#include <numeric>

#include "support/text.h"

namespace gradc::vulkan {
namespace {

using Kind = Instruction::Kind;

std::string variable(int32_t id) { return fmt::format("v{}", id); }

bool contains(const std::vector<int32_t>& ids, int32_t id) { return std::binary_search(ids.begin(), ids.end(), id); }

// See memory.glsl.
std::string opaque_if_float(DType type, const std::string& value) {
  return is_float(type) ? fmt::format("opaque({})", value) : value;
}

// The GLSL operator for a function, or nothing where math.glsl has it.
std::string_view operator_of(Function function, DType type) {
  const bool is_bool = type == DType::Bool;
  switch (function) {
    case Function::Neg: return "-";
    case Function::Not: return is_bool ? "!" : "~";
    case Function::And: return is_bool ? "&&" : "&";
    case Function::Or: return is_bool ? "||" : "|";
    case Function::Xor: return is_bool ? "!=" : "^";
    case Function::Add: return "+";
    case Function::Sub: return "-";
    case Function::Mul: return "*";
    case Function::Eq: return "==";
    case Function::Ne: return "!=";
    case Function::Lt: return "<";
    case Function::Le: return "<=";
    default: return {};
  }
}

std::string_view glsl_name(Function function) {
  switch (function) {
    case Function::Sign: return "sign_of";
    case Function::Sqrt: return "square_root";
    case Function::Rsqrt: return "reciprocal_root";
    case Function::Exp: return "exponential";
    case Function::Log: return "logarithm";
    case Function::Sin: return "sine";
    case Function::Cos: return "cosine";
    case Function::Tanh: return "hyperbolic_tangent";
    case Function::Floor: return "round_down";
    case Function::Ceil: return "round_up";
    case Function::Round: return "nearest";
    case Function::Div: return "divide";
    case Function::Rem: return "remainder";
    case Function::Pow: return "power";
    case Function::Max: return "maximum";
    case Function::Min: return "minimum";
    default: return name_of(function);
  }
}

}  // namespace

std::string BodyWriter::apply(Function function, DType type, const std::vector<std::string>& operands) const {
  if (function == Function::Where) return fmt::format("{} ? {} : {}", operands[0], operands[1], operands[2]);
  if (const std::string_view symbol = operator_of(function, type); !symbol.empty()) {
    if (operands.size() == 1) return fmt::format("{}{}", symbol, operands[0]);
    return fmt::format("{} {} {}", operands[0], symbol, operands[1]);
  }
  shader_.use_math();
  return fmt::format("{}({})", glsl_name(function), join(operands, ", "));
}

std::string BodyWriter::convert(const std::string& value, DType from, DType to) const {
  if (from == DType::I32 && to == DType::I64) return fmt::format("to_i64({})", value);
  if (!is_float(from) || !is_integer(to)) return opaque_if_float(to, fmt::format("{}({})", shader_.type(to), value));
  shader_.use_math();
  return fmt::format("saturate_{}({})", name_of(to), value);
}

std::string BodyWriter::expression(int32_t id, const Indexer& indexer) const {
  const Instruction& instruction = body_.code[id];
  const Access& access = instruction.access;
  std::vector<std::string> operands;
  for (const int32_t arg : instruction.args) {
    if (arg >= 0) operands.push_back(variable(arg));
  }
  const DType operand_type = operands.empty() ? instruction.type : body_.code[instruction.args[0]].type;
  switch (instruction.kind) {
    case Kind::Constant:
      return opaque_if_float(instruction.type, shader_.constant(instruction.type, instruction.constant));
    case Kind::Index: {
      const std::string conversion(instruction.type == DType::I64 ? "to_i64" : shader_.type(instruction.type));
      return fmt::format("{}({})", conversion, indexer.index(access.element));
    }
    case Kind::Inside: return access.guards.empty() ? "true" : indexer.holds(access.guards);
    case Kind::Load: return indexer.load(access);
    case Kind::Gather:
      // The kernel does not say how large the table is, so the step is taken in the address.
      return indexer.load(
          access, 1,
          fmt::format(" + uint64_t(int64_t({}) * {}l)", operands[0], instruction.extent * size_of(access.dtype)));
    case Kind::Accumulator: return "SUM_OF(item, lane)";
    case Kind::Apply: return apply(instruction.function, operand_type, operands);
    case Kind::Convert: return convert(operands[0], operand_type, instruction.type);
    case Kind::Narrow:
      return is_narrow(access.dtype) ? fmt::format("narrow_{}({})", name_of(access.dtype), operands[0]) : operands[0];
    case Kind::Reduce: return shader_.constant(instruction.type, identity_of(instruction.function, instruction.type));
    case Kind::Check:
      shader_.use_status();
      return fmt::format("{}(checked({}, {}l, {}u))", shader_.type(instruction.type), operands[0], instruction.extent,
                         instruction.check);
  }
  return {};
}

std::string BodyWriter::declare(int32_t id, const std::string& value) const {
  const DType type = body_.code[id].type;
  return fmt::format("{}{} {} = {};\n", is_float(type) ? "precise " : "", shader_.type(type), variable(id), value);
}

std::string BodyWriter::stored_value(const Store& store) const {
  const DType dtype = store.access.dtype;
  const Instruction& source = body_.code[store.value];
  const bool is_exact = (source.kind == Kind::Narrow || source.kind == Kind::Load) && source.access.dtype == dtype;
  if (!is_float(dtype) || !is_narrow(dtype) || is_exact) return variable(store.value);
  return fmt::format("narrow_{}({})", name_of(dtype), variable(store.value));
}

bool BodyWriter::is_quad(const Access& access) const {
  return lanes_ > 1 && has_quads(access.dtype) && is_vector(access, indexer_.space(), indexer_.lane_group(), lanes_);
}

std::string BodyWriter::write_load(int32_t id) const {
  const Access& access = body_.code[id].access;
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
  for (const int32_t id : pass.recalled) work += declare(id, fmt::format("a{}[item]{}", id, lane));
  for (const int32_t id : pass.computed) {
    const bool is_load = body_.code[id].kind == Kind::Load;
    const bool is_kept = contains(pass.kept, id);
    if (is_load || is_kept) add_line(arrays, "{} a{}[ITEMS];", shader_.type(body_.code[id].type, lanes_), id);
    if (is_load) loads += write_load(id);
    work += declare(id, is_load ? fmt::format("a{}[item]{}", id, lane) : expression(id, indexer));
    if (is_kept && !is_load) add_line(work, "a{}[item]{} = v{};", id, lane, id);
  }
  for (const int32_t id : pass.reduced) {
    const Instruction& reduce = body_.code[id];
    add_line(work, "if (at.inside) v{} = {};", id,
             apply(reduce.function, reduce.type, {variable(id), variable(reduce.args[0])}));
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
  Pass pass;
  pass.computed.resize(body_.code.size());
  std::iota(pass.computed.begin(), pass.computed.end(), 0);
  for (const Store& store : body_.stores) pass.stores.push_back(&store);
  return write(pass);
}

int64_t cost_of(const Body& body) {
  int64_t cost = 8 * std::ssize(body.stores);
  for (const Instruction& instruction : body.code) {
    const bool is_memory = instruction.kind == Kind::Load || instruction.kind == Kind::Gather;
    cost += instruction.kind == Kind::Apply && is_costly(instruction.function) ? 30 : is_memory ? 8 : 1;
  }
  return cost;
}

int64_t count_loads(const Body& body) {
  return std::count_if(body.code.begin(), body.code.end(), [](const auto& each) { return each.kind == Kind::Load; });
}

bool gains_from_quads(const Body& body, const Shape& space, const AxisGroup& group) {
  const auto is_quad = [&](const Access& access) {
    return has_quads(access.dtype) && is_vector(access, space, group, 4);
  };
  return std::any_of(body.stores.begin(), body.stores.end(), [&](const Store& each) { return is_quad(each.access); }) ||
         std::any_of(body.code.begin(), body.code.end(),
                     [&](const Instruction& each) { return each.kind == Kind::Load && is_quad(each.access); });
}

}  // namespace gradc::vulkan
