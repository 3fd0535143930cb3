// The code does what the interpreter's handlers do, in the same order, and finds its operands in the same table.
#include "backends/cpu/tiles/compile_chains.h"

#if defined(__x86_64__) && __has_include(<xbyak/xbyak.h>)
#include <xbyak/xbyak_util.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <functional>
#include <iterator>
#include <map>
#include <set>
#include <span>

namespace gradc::cpu {
namespace {

class ChainAssembler : public Xbyak::CodeGenerator {
  using Kind = ChainOp::Kind;

  // The vector registers, in order.
  static constexpr int kAccumulators = 8;
  static constexpr int kTemporaries = 4;
  static constexpr int kMostSums = 4;

  static constexpr size_t kMostOperands = 9;
  static constexpr size_t kMostBytesOfOp = 320;

 public:
  ChainAssembler(const TileCode& code, int vector_bytes)
      : CodeGenerator(code.ops.size() * kMostBytesOfOp, Xbyak::DontSetProtectRWE),
        places_(code.places),
        vector_bytes_(vector_bytes) {}

  static bool can_assemble(std::span<const ChainOp> ops) {
    return std::ranges::all_of(ops, is_cheap, &ChainOp::choice) &&
           std::ranges::count_if(ops, is_sum, &ChainOp::choice) <= kMostSums &&
           operands_of(ops).size() <= kMostOperands;
  }

  CompiledChain assemble(std::span<const ChainOp> ops) {
    align(32);
    const auto entry = getCurr<CompiledChain>();
    const std::vector<int32_t> operands = operands_of(ops);
    const Xbyak::util::StackFrame frame(this, 4, static_cast<int>(operands.size()) + 1);  // It returns as it ends.
    const Xbyak::Reg64 table = frame.p[0];
    const Xbyak::Reg64 row = frame.p[1];
    const Xbyak::Reg64 end_row = frame.p[2];
    const Xbyak::Reg64 bytes = frame.p[3];
    const Xbyak::Reg64 prefetched = frame.t[operands.size()];
    const auto point_at_row = [&](const Xbyak::Reg64& pointer, int32_t operand) {
      mov(pointer, qword[table + operand * sizeof(Operand) + offsetof(Operand, pitch)]);
      imul(pointer, row);
      add(pointer, qword[table + operand * sizeof(Operand) + offsetof(Operand, data)]);
    };
    std::vector<const ChainOp*> sums;
    for (const ChainOp& op : ops) {
      if (is_sum(op.choice)) sums.push_back(&op);
    }

    const Xbyak::Label next_row = L();
    pointers_.clear();
    for (size_t i = 0; i < operands.size(); ++i) point_at_row(pointers_[operands[i]] = frame.t[i], operands[i]);
    // A sum starts from -0, which changes no term.
    mov(eax, 0x80000000U);
    vmovd(xmm0, eax);
    for (size_t index = 0; index < sums.size(); ++index) vbroadcastss(total(index), xmm0);
    xor_(rax, rax);
    xor_(prefetched, prefetched);

    const Xbyak::Label next_chunk = L();
    for (const ChainOp& op : ops) add_op(&op, total(std::ranges::lower_bound(sums, &op) - sums.begin()), prefetched);
    add(prefetched, prefetch_step(ops[ops.size() - 2].choice));
    add(rax, kAccumulators * vector_bytes_);
    cmp(rax, bytes);
    jb(next_chunk, T_NEAR);

    // If the row goes on, the interpreter takes up each vector of partial sums, and stores over its total.
    for (size_t index = 0; index < sums.size(); ++index) {
      point_at_row(rax, sums[index][1].operand);
      vmovups(ptr[rax], total(index));
      point_at_row(rax, sums[index][0].operand);
      vmovss(dword[rax], sum_of_lanes(total(index)));
    }
    inc(row);
    cmp(row, end_row);
    jb(next_row, T_NEAR);
    vzeroupper();
    return entry;
  }

  static bool can_assemble_scalars(std::span<const ChainOp> ops) {
    const auto is_scalar = [](const ChainOp::Choice& op) {
      return is_root(op) || (is_cheap(op) && !is_sum(op) && op.kind != Kind::Stream && op.kind != Kind::Prefetch);
    };
    return std::ranges::all_of(ops, is_scalar, &ChainOp::choice);
  }

  // For the few values that a tile has for each of its rows, one after another.
  CompiledChain assemble_scalars(std::span<const ChainOp> ops) {
    align(32);
    const auto entry = getCurr<CompiledChain>();
    const Xbyak::util::StackFrame frame(this, 4, 1);
    const Xbyak::Reg64 pointer = frame.t[0];
    xor_(rax, rax);
    const Xbyak::Label next_row = L();
    for (const ChainOp& op : ops) {
      const ChainOp::Choice& choice = op.choice;
      const bool is_fixed = choice.a_is_scalar || places_[op.operand].kind == Place::Kind::Temporary;
      mov(pointer, qword[frame.p[0] + op.operand * sizeof(Operand) + offsetof(Operand, data)]);
      add_scalar_op(choice, is_fixed ? dword[pointer] : dword[pointer + rax], pointer);
    }
    add(rax, sizeof(float));
    cmp(rax, frame.p[3]);
    jb(next_row, T_NEAR);
    return entry;
  }

 private:
  // Those that the loop over a row reads or writes. Each takes a register.
  static std::vector<int32_t> operands_of(std::span<const ChainOp> ops) {
    std::set<int32_t> operands;
    for (size_t op = 0; op < ops.size(); ++op) {
      const Kind kind = ops[op].choice.kind;
      if (kind == Kind::SumProducts) operands.insert(ops[op + 2].operand);
      if (!is_sum(ops[op].choice) && kind != Kind::Square && kind != Kind::Argument && kind != Kind::End)
        operands.insert(ops[op].operand);
    }
    return {operands.begin(), operands.end()};
  }

  static bool is_sum(const ChainOp::Choice& op) {
    return op.kind == Kind::ReduceRow || op.kind == Kind::SumSquares || op.kind == Kind::SumProducts;
  }

  static bool is_cheap(const ChainOp::Choice& op) {
    using enum Function;
    if (op.kind == Kind::Apply || op.kind == Kind::ApplyFlip)
      return op.type == DType::F32 &&
             (op.function == Add || op.function == Sub || op.function == Mul || op.function == Div);
    return is_sum(op) ? op.function == Add : op.kind != Kind::Convert && op.kind != Kind::FoldRows;
  }

  static bool is_root(const ChainOp::Choice& op) {
    return op.kind == Kind::Apply && (op.function == Function::Sqrt || op.function == Function::Rsqrt);
  }

  void add_scalar_op(const ChainOp::Choice& op, const Xbyak::Address& a, const Xbyak::Reg64& spare) {
    if (op.kind == Kind::Load) vmovss(xmm0, a);
    if (op.kind == Kind::Save || op.kind == Kind::Store) vmovss(a, xmm0);
    if (op.kind == Kind::Square) vmulss(xmm0, xmm0, xmm0);
    if (is_root(op)) {
      vsqrtss(xmm0, xmm0, xmm0);
      if (op.function == Function::Sqrt) return;
      mov(spare.cvt32(), std::bit_cast<uint32_t>(1.0F));
      vmovd(xmm1, spare.cvt32());
      vdivss(xmm0, xmm1, xmm0);
    } else if (op.kind == Kind::Apply || op.kind == Kind::ApplyFlip) {
      vmovss(xmm1, a);
      const auto& [left, right] = op.kind == Kind::Apply ? std::pair(xmm0, xmm1) : std::pair(xmm1, xmm0);
      if (op.function == Function::Add) vaddss(xmm0, xmm0, xmm1);
      if (op.function == Function::Mul) vmulss(xmm0, xmm0, xmm1);
      if (op.function == Function::Sub) vsubss(xmm0, left, right);
      if (op.function == Function::Div) vdivss(xmm0, left, right);
    }
  }

  Xbyak::Xmm vector(int index) const {
    return {vector_bytes_ == 64 ? Xbyak::Operand::ZMM : Xbyak::Operand::YMM, index};
  }
  Xbyak::Xmm temporary(int index) const { return vector(kAccumulators + index); }
  Xbyak::Xmm total(size_t index) const { return temporary(kTemporaries + static_cast<int>(index)); }
  int prefetch_step(const ChainOp::Choice& op) const {
    return (kAccumulators * vector_bytes_ + op.parts - 1) / op.parts;
  }

  // rax counts the bytes along the row.
  Xbyak::Address in_memory(const ChainOp* op, int index) const {
    const Xbyak::RegExp start = pointers_.at(op->operand) + index * vector_bytes_;
    return ptr[places_[op->operand].kind == Place::Kind::Temporary ? start : start + rax];
  }

  // Calls `use` for each vector of the accumulator, with the same part of the op's operand.
  void for_each_vector(const ChainOp* op, const std::function<void(const Xbyak::Xmm&, const Xbyak::Operand&)>& use) {
    if (op->choice.a_is_scalar) vbroadcastss(temporary(0), dword[pointers_.at(op->operand)]);
    for (int i = 0; i < kAccumulators; ++i)
      op->choice.a_is_scalar ? use(vector(i), temporary(0)) : use(vector(i), in_memory(op, i));
  }

  void apply(Function function, const Xbyak::Xmm& result, const Xbyak::Xmm& a, const Xbyak::Operand& b) {
    if (function == Function::Add) vaddps(result, a, b);
    if (function == Function::Sub) vsubps(result, a, b);
    if (function == Function::Mul) vmulps(result, a, b);
    if (function == Function::Div) vdivps(result, a, b);
  }

  void add_op(const ChainOp* op, const Xbyak::Xmm& sum, const Xbyak::Reg64& prefetched) {
    const ChainOp::Choice& choice = op->choice;
    switch (choice.kind) {
      case Kind::Load: return for_each_vector(op, [&](const auto& v, const auto& a) { vmovups(v, a); });
      case Kind::Save:
      case Kind::Store:
      case Kind::Stream:
        for (int i = 0; i < kAccumulators; ++i)
          choice.kind == Kind::Stream ? vmovntps(in_memory(op, i), vector(i)) : vmovups(in_memory(op, i), vector(i));
        return;
      case Kind::Apply:
      case Kind::ApplyFlip:
        return for_each_vector(op, [&](const Xbyak::Xmm& v, const Xbyak::Operand& a) {
          const bool commutes = choice.function == Function::Add || choice.function == Function::Mul;
          if (choice.kind == Kind::Apply || commutes) return apply(choice.function, v, v, a);
          vmovups(temporary(1), a);
          apply(choice.function, v, temporary(1), v);
        });
      case Kind::Square:
        for (int i = 0; i < kAccumulators; ++i) vmulps(vector(i), vector(i), vector(i));
        return;
      case Kind::SumProducts:
      case Kind::ReduceRow:
      case Kind::SumSquares: return vaddps(sum, sum, sum_in_pairs(op, 0, kAccumulators, 0));
      case Kind::Prefetch:
        for (int offset = 0; offset < prefetch_step(choice); offset += kCacheLine)
          prefetcht1(ptr[pointers_.at(op->operand) + prefetched + offset]);
        return;
      case Kind::Convert:
      case Kind::FoldRows:
      case Kind::Argument:
      case Kind::End: return;
    }
  }

  // Of the terms from `count` vectors, using the temporaries from `spare` on.
  Xbyak::Xmm sum_in_pairs(const ChainOp* op, int first, int count, int spare) {
    if (count > 1) {
      const Xbyak::Xmm low = sum_in_pairs(op, first, count / 2, spare);
      vaddps(temporary(spare), low, sum_in_pairs(op, first + count / 2, count / 2, spare + 1));
    } else if (op->choice.kind == Kind::SumSquares) {
      vmulps(temporary(spare), vector(first), vector(first));
    } else if (op->choice.kind == Kind::SumProducts) {
      vmulps(temporary(spare), vector(first), in_memory(op + 2, first));
    } else {
      return vector(first);
    }
    return temporary(spare);
  }

  // By halves.
  Xbyak::Xmm sum_of_lanes(const Xbyak::Xmm& sum) {
    const Xbyak::Ymm half(sum.getIdx());
    if (vector_bytes_ == 64) {
      vextractf32x8(ymm0, Xbyak::Zmm(sum.getIdx()), 1);
      vaddps(half, half, ymm0);
    }
    vextractf128(xmm0, half, 1);
    vaddps(xmm0, xmm0, Xbyak::Xmm(sum.getIdx()));
    vmovhlps(xmm1, xmm0, xmm0);
    vaddps(xmm0, xmm0, xmm1);
    vmovshdup(xmm1, xmm0);
    vaddss(xmm0, xmm0, xmm1);
    return xmm0;
  }

  std::span<const Place> places_;
  std::map<int32_t, Xbyak::Reg64> pointers_;  // To the current row of each operand.
  int vector_bytes_;
};

}  // namespace

CompiledChains::CompiledChains(const TileCode& code, const Routines& routines, int64_t rows) {
  constexpr int64_t kMostScalars = 8;  // The interpreter's vectors are quicker for more.
  if (routines.product.vector_bytes < 32) return;
  const auto ops_of = [&](const Step& step) { return std::span(code.ops).subspan(step.index, step.extent); };
  std::vector<Step> chains;
  for (const Pass& pass : code.passes) {
    std::ranges::copy_if(pass.steps, std::back_inserter(chains), [&](const Step& step) {
      if (step.kind != Step::Kind::Chain) return false;
      if (step.domain == Spread::Full) return ChainAssembler::can_assemble(ops_of(step));
      return step.domain == Spread::PerRow && rows <= kMostScalars &&
             ChainAssembler::can_assemble_scalars(ops_of(step));
    });
  }
  if (chains.empty()) return;
  const auto assembler = std::make_shared<ChainAssembler>(code, static_cast<int>(routines.product.vector_bytes));
  entries_.resize(code.ops.size());
  for (const Step& chain : chains) {
    entries_[chain.index] =
        chain.domain == Spread::Full ? assembler->assemble(ops_of(chain)) : assembler->assemble_scalars(ops_of(chain));
  }
  if (assembler->setProtectModeRE(false)) {
    memory_ = assembler;
  } else {
    entries_.clear();
  }
}

}  // namespace gradc::cpu

#else

gradc::cpu::CompiledChains::CompiledChains(const TileCode& /*code*/, const Routines& /*routines*/, int64_t /*rows*/) {}

#endif
