#include "backends/cpu/tiles/scalar_chains.h"

#ifdef GRADC_HAS_ASSEMBLER
#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <utility>

namespace gradc::cpu {
namespace {

bool applies(const ChainOp::Choice& op) {
  return op.kind == ChainOp::Kind::Apply || op.kind == ChainOp::Kind::ApplyFlip;
}

// The accumulator is xmm0.
void add_scalar_op(Xbyak::CodeGenerator& code, const ChainOp::Choice& op, const Xbyak::Address& a) {
  using Kind = ChainOp::Kind;
  using enum Function;
  using namespace Xbyak::util;
  if (op.kind == Kind::Load) code.vmovss(xmm0, a);
  if (op.kind == Kind::Save || op.kind == Kind::Store) code.vmovss(a, xmm0);
  if (op.kind == Kind::Square) code.vmulss(xmm0, xmm0, xmm0);
  if (!applies(op)) return;
  if (op.function == Sqrt || op.function == Rsqrt) {
    code.vsqrtss(xmm0, xmm0, xmm0);
    if (op.function == Sqrt) return;
    code.mov(ecx, std::bit_cast<uint32_t>(1.0F));
    code.vmovd(xmm1, ecx);
    return code.vdivss(xmm0, xmm1, xmm0);
  }
  code.vmovss(xmm1, a);
  const auto& [left, right] = op.kind == Kind::Apply ? std::pair(xmm0, xmm1) : std::pair(xmm1, xmm0);
  if (op.function == Add) code.vaddss(xmm0, xmm0, xmm1);
  if (op.function == Mul) code.vmulss(xmm0, xmm0, xmm1);
  if (op.function == Sub) code.vsubss(xmm0, left, right);
  if (op.function == Div) code.vdivss(xmm0, left, right);
}

}  // namespace

bool is_scalar_arithmetic(std::span<const ChainOp> ops) {
  const auto suits = [](const ChainOp::Choice& op) {
    using enum Function;
    constexpr std::array kScalarFunctions = {Add, Sub, Mul, Div, Sqrt, Rsqrt};
    if (applies(op)) return op.type == DType::F32 && std::ranges::count(kScalarFunctions, op.function) != 0;
    return op.kind != ChainOp::Kind::Convert;
  };
  return std::ranges::all_of(ops, suits, &ChainOp::choice);
}

CompiledChain assemble_scalar_chain(Xbyak::CodeGenerator& code, std::span<const ChainOp> ops,
                                    std::span<const Place> places) {
  using namespace Xbyak::util;
  const Xbyak::Reg64 table = rdi, count = rdx, index = rax, pointer = rsi;
  code.align(32);
  const auto entry = code.getCurr<CompiledChain>();
  code.xor_(index, index);
  const Xbyak::Label next = code.L();
  for (const ChainOp& op : ops) {
    const bool is_fixed = op.choice.a_is_scalar || places[op.operand].kind == Place::Kind::Temporary;
    code.mov(pointer, qword[table + op.operand * sizeof(Operand) + offsetof(Operand, data)]);
    add_scalar_op(code, op.choice, is_fixed ? dword[pointer] : dword[pointer + index * 4]);
  }
  code.inc(index);
  code.cmp(index, count);
  code.jb(next, Xbyak::CodeGenerator::T_NEAR);
  code.ret();
  return entry;
}

}  // namespace gradc::cpu

#endif
