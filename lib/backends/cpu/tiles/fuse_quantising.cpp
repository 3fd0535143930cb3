#include "backends/cpu/tiles/fuse_quantising.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace gradc::cpu {
namespace {

constexpr double kSignBit = 128;

class QuantisingFuser {
 public:
  QuantisingFuser(const Body& body, const ByteLoops& loops) : byte_loops_(loops) {
    no_zero_ = add({inst::Constant{}, DType::F32});
    std::vector<ValueId> moved;
    for (Instruction instruction : body.code) {
      for (ValueId& arg : instruction.args) arg = moved[arg];
      moved.push_back(add_fused(std::move(instruction)));
    }
    for (const Store& store : body.stores) {
      const bool holds_bytes = store.access.dtype == DType::U8 || store.access.dtype == DType::I8;
      const std::optional<Quantised> bytes = holds_bytes ? as_quantised(moved[store.value]) : std::nullopt;
      body_.stores.push_back(
          {store.access, bytes ? add({inst::Convert{}, DType::I32, bytes->args}, byte_loops_.to_bytes(bytes->form))
                               : moved[store.value]});
    }
  }

  QuantisingBody without_dead_code() && {
    std::vector<bool> is_live(body_.code.size());
    for (const Store& store : body_.stores) is_live[store.value] = true;
    for (size_t index = body_.code.size(); index-- > 0;) {
      for (const ValueId arg : body_.code[index].args) is_live[arg] = is_live[arg] || is_live[index];
    }
    QuantisingBody kept{{{}, body_.stores}, {}};
    std::vector<ValueId> moved(body_.code.size());
    for (const ValueId value : body_.values()) {
      if (!is_live[value]) continue;
      for (ValueId& arg : body_.code[value].args) arg = moved[arg];
      moved[value] = kept.body.add(std::move(body_.code[value]));
      kept.loops.push_back(loops_[value]);
    }
    for (Store& store : kept.body.stores) store.value = moved[store.value];
    return kept;
  }

 private:
  struct Quantised {
    Quantising form;
    std::vector<ValueId> args;  // The floats, the scale and the zero.
  };

  ValueId add(Instruction instruction, Loop loop = nullptr) {
    const Access* source = instruction.source();
    const bool is_one_element = instruction.is<inst::Load>() && source->guards.empty() &&
                                !source->element.moves_along(0, source->element.strides.size());
    const bool computes =
        instruction.is<inst::Apply>() || instruction.is<inst::Convert>() || instruction.is<inst::Narrow>();
    is_uniform_.push_back(
        is_one_element || instruction.is<inst::Constant>() ||
        (computes && std::ranges::all_of(instruction.args, [&](ValueId arg) -> bool { return is_uniform_[arg]; })));
    loops_.push_back(loop);
    return body_.add(std::move(instruction));
  }

  std::optional<double> constant_of(ValueId value) const {
    const auto* constant = body_.code[value].as<inst::Constant>();
    return constant != nullptr ? std::optional(constant->value.real) : std::nullopt;
  }

  // If `value` is `function` of something and a number that is the same everywhere, moves it to the former, and
  // returns the latter.
  std::optional<ValueId> peel(Function function, ValueId& value) const {
    const Instruction& instruction = body_.code[value];
    const auto* apply = instruction.as<inst::Apply>();
    if (apply == nullptr || apply->function != function) return std::nullopt;
    if (instruction.args.size() > 1 && !is_uniform_[instruction.args[1]]) return std::nullopt;
    value = instruction.args[0];
    return instruction.args.back();
  }

  std::optional<double> peel_constant(Function function, ValueId& value) const {
    const std::optional<ValueId> operand = peel(function, value);
    return operand ? constant_of(*operand) : std::nullopt;
  }

  std::optional<Quantised> as_quantised(ValueId value) const {
    Quantising form;
    if (ValueId inner = value; peel_constant(Function::Add, inner) == kSignBit) form.flips = true, value = inner;
    const Instruction& whole = body_.code[value];
    if (!whole.is<inst::Convert>() || whole.type != DType::I32 || loops_[value] != nullptr) return std::nullopt;
    value = whole.args[0];
    if (body_.code[value].type != DType::F32) return std::nullopt;
    const std::optional<double> high = peel_constant(Function::Min, value);
    const std::optional<double> low = peel_constant(Function::Max, value);
    form.is_signed = low == -kSignBit;
    if (form.is_signed ? high != kSignBit - 1 : form.flips || low != 0 || high != UINT8_MAX) return std::nullopt;
    const ValueId zero = peel(Function::Add, value).value_or(no_zero_);
    if (!peel(Function::Round, value)) return std::nullopt;
    const std::optional<ValueId> scale = peel(Function::Div, value);
    form.divides = scale.has_value();
    return Quantised{form, {value, scale.value_or(no_zero_), zero}};
  }

  ValueId add_fused(Instruction instruction) {
    if (const auto* narrow = instruction.as<inst::Narrow>()) {
      const std::optional<Quantised> bytes = as_quantised(instruction.args[0]);
      if (bytes && narrow->dtype == (bytes->form.is_signed && !bytes->form.flips ? DType::I8 : DType::U8))
        return instruction.args[0];
    }
    if (!instruction.is<inst::Convert>() || instruction.type != DType::F32) return add(std::move(instruction));

    ValueId whole = instruction.args[0];
    const ValueId zero = peel(Function::Sub, whole).value_or(no_zero_);
    const auto* load = body_.code[whole].as<inst::Load>();
    const DType stored = load != nullptr && loops_[whole] == nullptr ? load->access.dtype : DType::F32;
    if ((stored == DType::U8 || stored == DType::I8) && !is_uniform_[whole])
      return add({*load, DType::F32, {zero}}, stored == DType::U8 ? byte_loops_.centre_u8 : byte_loops_.centre_i8);

    const std::optional<Quantised> bytes = as_quantised(whole);
    const std::optional<double> own_zero = bytes ? constant_of(bytes->args[2]) : std::nullopt;
    if (!own_zero || constant_of(zero) != *own_zero + (bytes->form.flips ? kSignBit : 0))
      return add(std::move(instruction));
    return add({inst::Convert{}, DType::F32, bytes->args}, byte_loops_.to_steps(bytes->form));
  }

  const ByteLoops& byte_loops_;
  Body body_;
  std::vector<Loop> loops_;
  std::vector<bool> is_uniform_;
  ValueId no_zero_;  // It has the same bits as an i32.
};

}  // namespace

QuantisingBody fuse_quantising(const Body& body, const ByteLoops& loops) {
  return QuantisingFuser(body, loops).without_dead_code();
}

}  // namespace gradc::cpu
