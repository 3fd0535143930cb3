#include "backends/vulkan/codegen/f16_shortcuts.h"

#include <vector>

namespace gradc::vulkan {
namespace {

bool applies(const Instruction& instruction, Function function) {
  const auto* applied = instruction.as<inst::Apply>();
  return applied != nullptr && applied->function == function && instruction.type == DType::F32;
}

struct Uses {
  int count = 0;
  bool needs_f32 = false;  // Whether more of its digits matter than an f16 has.
};

std::vector<Uses> find_uses(const Body& body) {
  std::vector<Uses> uses(body.code.size());
  const auto add = [&](ValueId id, bool needs_f32) {
    ++uses[id].count;
    uses[id].needs_f32 |= needs_f32;
  };
  for (const Store& store : body.stores) add(store.value, store.access.dtype != DType::F16);
  for (size_t i = body.code.size(); i-- > 0;) {
    const Instruction& user = body.code[ValueId(i)];
    // A product keeps the relative errors of its factors, where a sum may cancel and magnify them.
    const bool is_lenient = user.is_rounded_to(DType::F16) || (applies(user, Function::Mul) && !uses[i].needs_f32);
    for (const ValueId arg : user.args) add(arg, !is_lenient);
  }
  return uses;
}

}  // namespace

std::map<ValueId, Shortcut> find_f16_shortcuts(const Body& body) {
  const std::vector<Uses> uses = find_uses(body);
  std::map<ValueId, Shortcut> shortcuts;
  for (const ValueId id : body.values()) {
    const Instruction& instruction = body.code[id];
    if (uses[id].needs_f32) continue;
    if (applies(instruction, Function::Sigmoid)) shortcuts[id] = {"sigmoid_for_f16", instruction.args[0]};
    if (!applies(instruction, Function::Add)) continue;
    for (const size_t side : {0, 1}) {
      const ValueId term = instruction.args[side];
      const auto* other = body.code[instruction.args[1 - side]].as<inst::Constant>();
      if (!applies(body.code[term], Function::Erf) || uses[term].count > 1 || other == nullptr ||
          other->value.real != 1)
        continue;
      shortcuts[term] = {"one_plus_erf_for_f16", body.code[term].args[0]};
      shortcuts[id] = {"", term};
    }
  }
  return shortcuts;
}

}  // namespace gradc::vulkan
