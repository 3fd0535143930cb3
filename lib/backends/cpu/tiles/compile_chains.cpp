// The code does what the interpreter's handlers do, in the same order, and finds its operands in the same table.
#include "backends/cpu/tiles/compile_chains.h"

#include "backends/cpu/tiles/vector_assembler.h"

#ifdef GRADC_HAS_ASSEMBLER
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "backends/cpu/tiles/scalar_chains.h"
#include "support/error.h"

namespace gradc::cpu {
namespace {

class ChainAssembler : public VectorAssembler {
  using Kind = ChainOp::Kind;

  // The vector registers, in order. The last two temporaries are the spares.
  static constexpr int kAccumulators = 8;
  static constexpr int kTemporaries = 4;
  static constexpr int kTotals = 4;

  static constexpr int kLargestChunk = kAccumulators * 16;
  static constexpr size_t kMostBytesOfOp = 4096;

  // The stack frame: a call's arguments, the caller's stack pointer, and room for two accumulators.
  static constexpr int kSavedStack = sizeof(LoopOperands);
  static constexpr int kRoom = kCacheLine;
  static constexpr int kSecondRoom = kRoom + 4 * kLargestChunk;
  static constexpr int kFrameBytes = kSecondRoom + 4 * kLargestChunk;

  // A part of a row, from the current column on.
  struct Stretch {
    int vectors = kAccumulators;
    int whole_vectors = kAccumulators;  // The others may lie partly or wholly past the end.
  };

 public:
  ChainAssembler(const TileCode& code, const Routines& routines)
      : VectorAssembler((code.ops.size() + 1) * kMostBytesOfOp, static_cast<int>(routines.product.vector_bytes)),
        code_(code),
        routines_(routines) {}

  static bool can_assemble(std::span<const ChainOp> ops) {
    const auto suits = [](const ChainOp::Choice& op) {
      return !reduces_row(op) || can_compile_along_rows(op.function);
    };
    return std::ranges::all_of(ops, suits, &ChainOp::choice);
  }

  // A call costs more than the interpreter's jumps. It is repaid only where a short row leaves out vectors of a chunk.
  bool is_quicker_interpreted(std::span<const ChainOp> ops, int64_t columns) const {
    const auto converts = [](const ChainOp::Choice& op) { return size_of(op.stored) < 4; };
    if (!has_call(ops) || std::ranges::any_of(ops, converts, &ChainOp::choice)) return false;
    return columns >= 4 * chunk() || std::ranges::any_of(ops, reduces_row, &ChainOp::choice);
  }

  CompiledChain assemble(std::span<const ChainOp> ops, const std::set<int64_t>& usual_widths) {
    const CompiledChain entry = enter();
    has_calls_ = has_call(ops);
    reductions_.clear();
    for (const ChainOp& op : ops) {
      if (reduces_row(op.choice)) reductions_.push_back(&op);
    }
    const Xbyak::Label next_row = L();
    start_row(ops);
    Xbyak::Label end_of_row;
    if (*usual_widths.rbegin() >= chunk() || !reductions_.empty()) add_chunks(ops, end_of_row);
    // A reduction takes its terms in the order of a chunk.
    reductions_.empty() ? add_last_vectors(ops, usual_widths, end_of_row) : add_ops(ops, {kAccumulators, 0});
    L(end_of_row);
    for (const ChainOp* reduction : reductions_) finish_reduction(reduction);
    leave_after(next_row);
    return entry;
  }

 private:
  static bool reduces_row(const ChainOp::Choice& op) {
    return op.kind == Kind::ReduceRow || op.kind == Kind::SumSquares || op.kind == Kind::SumProducts;
  }

  bool calls(const ChainOp::Choice& op) const {
    return (op.kind == Kind::Apply || op.kind == Kind::ApplyFlip) && op.function != Function::Where &&
           !can_apply(op.function, op.type);
  }

  bool has_call(std::span<const ChainOp> ops) const {
    return std::ranges::any_of(ops, [this](const ChainOp& op) { return calls(op.choice); });
  }

  int chunk() const { return kAccumulators * lanes(); }
  Vector temporary(int index) const { return vector(kAccumulators + index); }
  int prefetch_step(const ChainOp::Choice& op) const { return (4 * chunk() + op.parts - 1) / op.parts; }
  std::array<Xbyak::Reg64, 6> kept_registers() const {
    return {table_, row_, end_row_, columns_, column_, prefetched_};
  }

  CompiledChain enter() {
    align(32);
    const auto entry = getCurr<CompiledChain>();
    for (const Xbyak::Reg64& kept : kept_registers()) push(kept);
    mov(rax, rsp);
    and_(rsp, -kCacheLine);
    sub(rsp, kFrameBytes);
    mov(qword[rsp + kSavedStack], rax);
    mov(table_, rdi);
    mov(end_row_, rsi);
    mov(columns_, rdx);
    xor_(row_, row_);
    return entry;
  }

  void leave_after(const Xbyak::Label& next_row) {
    inc(row_);
    cmp(row_, end_row_);
    jb(next_row, T_NEAR);
    mov(rsp, qword[rsp + kSavedStack]);
    const auto kept = kept_registers();
    std::for_each(kept.rbegin(), kept.rend(), [&](const Xbyak::Reg64& each) { pop(each); });
    vzeroupper();
    ret();
  }

  // Jumps to `end_of_row` if they leave nothing.
  void add_chunks(std::span<const ChainOp> ops, const Xbyak::Label& end_of_row) {
    Xbyak::Label rest;
    cmp(columns_, chunk());
    jb(rest, T_NEAR);
    const Xbyak::Label next_chunk = L();
    add_ops(ops, {});
    add(prefetched_, prefetch_step(ops[ops.size() - 2].choice));
    add(column_, chunk());
    lea(rax, ptr[column_ + chunk()]);
    cmp(rax, columns_);
    jbe(next_chunk, T_NEAR);
    cmp(column_, columns_);
    je(end_of_row, T_NEAR);
    L(rest);
  }

  // Rows of the usual widths end in code of their own, and others a vector at a time.
  void add_last_vectors(std::span<const ChainOp> ops, const std::set<int64_t>& usual_widths,
                        const Xbyak::Label& end_of_row) {
    for (const int64_t width : usual_widths) {
      const auto rest = static_cast<int>(width % chunk());
      if (rest == 0) continue;
      Xbyak::Label other;
      cmp(columns_, static_cast<uint32_t>(width));
      jne(other, T_NEAR);
      add_ops(ops, {static_cast<int>(ceil_div(rest, lanes())), rest / lanes()});
      jmp(end_of_row, T_NEAR);
      L(other);
    }
    const Xbyak::Label next_vector = L();
    add_ops(ops, {1, 0});
    add(column_, lanes());
    cmp(column_, columns_);
    jb(next_vector, T_NEAR);
  }

  void add_ops(std::span<const ChainOp> ops, Stretch stretch) {
    stretch_ = stretch;
    for (const ChainOp& op : ops) add_op(&op);
  }

  bool is_whole_chunk() const { return stretch_.whole_vectors == kAccumulators; }

  void start_row(std::span<const ChainOp> ops) {
    xor_(column_, column_);
    xor_(prefetched_, prefetched_);
    rows_.clear();
    for (const ChainOp* reduction : reductions_) {
      // A sum starts from -0, which changes no term.
      update_total(reduction, [&](const Vector& total) { vmovups(total, constant(std::bit_cast<uint32_t>(-0.0F))); });
    }
    // The first few operands keep a register for their row, unless a call would overwrite it.
    const std::array free = {r8, r9, r10, r11, rdi};
    for (const ChainOp& op : ops) {
      const Place& place = code_.places[op.operand];
      const bool is_tile =
          op.operand != TileCode::kAccumulator && place.spread == Spread::Full && place.kind != Place::Kind::Temporary;
      if (has_calls_ || !is_tile || rows_.contains(op.operand) || rows_.size() == free.size()) continue;
      const Xbyak::Reg64 row = start_of_row(op.operand, free[rows_.size()]);
      rows_.emplace(op.operand, row);
    }
  }

  // `pointer` may be used to hold it.
  Xbyak::Reg64 start_of_row(int32_t operand, const Xbyak::Reg64& pointer) {
    if (const auto held = rows_.find(operand); held != rows_.end()) return held->second;
    const Place& place = code_.places[operand];
    const Xbyak::RegExp entry = table_ + operand * sizeof(Operand);
    if (place.kind == Place::Kind::Temporary || !varies(place.spread, Spread::PerRow)) {
      mov(pointer, qword[entry + offsetof(Operand, data)]);
    } else {
      mov(pointer, row_);
      imul(pointer, qword[entry + offsetof(Operand, pitch)]);
      add(pointer, qword[entry + offsetof(Operand, data)]);
    }
    return pointer;
  }

  // Leaves it in `pointer`.
  void start_of_stretch(int32_t operand, const Xbyak::Reg64& pointer, DType stored = DType::F32) {
    const Xbyak::Reg64 row = start_of_row(operand, pointer);
    if (code_.places[operand].kind != Place::Kind::Temporary)
      lea(pointer, ptr[row + column_ * static_cast<int>(size_of(stored))]);
  }

  using Use = std::function<void(int, const Source&)>;

  // Returns what calls its Use with each vector of an operand. `which` of an op's two it is.
  std::function<void(int, const Use&)> open(int32_t operand, bool is_scalar, int which = 0) {
    const Xbyak::Reg64 pointer = which == 0 ? rax : rsi;
    if (is_scalar) {
      vbroadcastss(temporary(which), dword[start_of_row(operand, pointer)]);
      return [this, which](int i, const Use& use) { use(i, temporary(which)); };
    }
    start_of_stretch(operand, pointer);
    return [this, pointer](int i, const Use& use) { use(i, ptr[pointer + i * vector_bytes()]); };
  }

  void for_each_vector(const std::function<void(int)>& work) const {
    for (int i = 0; i < stretch_.vectors; ++i) work(i);
  }

  void for_each_vector(const ChainOp* op, const Use& use) {
    const auto operand = open(op->operand, op->choice.a_is_scalar);
    for_each_vector([&](int i) { operand(i, use); });
  }

  // The op's operand, if that is a constant float.
  std::optional<float> constant_of(const ChainOp* op) const {
    const Place& place = code_.places[op->operand];
    if (place.kind != Place::Kind::Constant || op->choice.type != DType::F32) return std::nullopt;
    return std::bit_cast<float>(static_cast<uint32_t>(code_.constants[place.offset]));
  }

  void add_op(const ChainOp* op) {
    const ChainOp::Choice& choice = op->choice;
    switch (choice.kind) {
      case Kind::Load: return add_load(op);
      case Kind::Save:
        start_of_stretch(op->operand, rax);
        return for_each_vector([&](int i) { vmovups(ptr[rax + i * vector_bytes()], vector(i)); });
      case Kind::Store:
      case Kind::Stream: return add_store(op);
      case Kind::Apply:
      case Kind::ApplyFlip: return calls(choice) ? add_call(op) : add_apply(op);
      case Kind::Square: return for_each_vector([&](int i) { vmulps(vector(i), vector(i), vector(i)); });
      case Kind::Convert: {
        // A chain starts with a load, so there is an op before this one.
        const bool follows_limit = op[-1].choice.kind == Kind::Apply && op[-1].choice.function == Function::Min;
        const bool is_small = follows_limit && constant_of(op - 1).value_or(INFINITY) < 0x1p31F;
        return for_each_vector([&](int i) { convert(vector(i), choice.type, choice.result, is_small); });
      }
      case Kind::Narrow: return for_each_vector([&](int i) { narrow(vector(i), choice.stored); });
      case Kind::FoldRows: return add_fold(op);
      case Kind::Prefetch:
        if (!is_whole_chunk()) return;
        lea(rax, ptr[start_of_row(op->operand, rax) + prefetched_]);
        for (int offset = 0; offset < prefetch_step(choice); offset += kCacheLine) prefetcht1(ptr[rax + offset]);
        return;
      case Kind::ReduceRow:
      case Kind::SumSquares:
      case Kind::SumProducts: return add_reduction(op);
      case Kind::Argument:
      case Kind::End: return;
    }
  }

  int stored_bytes(DType stored) const { return lanes() * static_cast<int>(size_of(stored)); }

  void add_load(const ChainOp* op) {
    if (op->choice.a_is_scalar) return for_each_vector(op, [&](int i, const Source& a) { vmovups(vector(i), a); });
    const DType stored = op->choice.stored;
    start_of_stretch(op->operand, rax, stored);
    for_each_vector([&](int i) { load(vector(i), ptr[rax + i * stored_bytes(stored)], stored); });
  }

  void add_store(const ChainOp* op) {
    const DType stored = op->choice.stored;
    start_of_stretch(op->operand, rax, stored);
    Xbyak::Label done;
    for_each_vector([&](int i) {
      const Xbyak::RegExp target = rax + i * stored_bytes(stored);
      if (is_whole_chunk() && op->choice.kind == Kind::Stream) return vmovntps(ptr[target], vector(i));
      if (i < stretch_.whole_vectors) return store(ptr[target], vector(i), stored);
      Xbyak::Label whole;
      lea(rsi, ptr[columns_ - i * lanes()]);
      sub(rsi, column_);
      cmp(rsi, lanes());
      jg(whole, T_NEAR);
      store_first(target, vector(i), stored, rsi, rsp + kRoom);
      jmp(done, T_NEAR);
      L(whole);
      store(ptr[target], vector(i), stored);
    });
    L(done);
  }

  void add_apply(const ChainOp* op) {
    const ChainOp::Choice& choice = op->choice;
    if (choice.function == Function::Where) {
      const auto otherwise = open(op[1].operand, choice.b_is_scalar, 1);
      return for_each_vector(op, [&](int i, const Source& a) {
        otherwise(i, [&](int /*i*/, const Source& b) { select(vector(i), a, b); });
      });
    }
    if (arity(choice.function) == 1)
      return for_each_vector([&](int i) { apply(choice.function, choice.type, vector(i), vector(i), vector(i)); });
    const bool flips =
        choice.kind == Kind::ApplyFlip && choice.function != Function::Add && choice.function != Function::Mul;
    const bool is_number = !std::isnan(constant_of(op).value_or(NAN));
    for_each_vector(op, [&](int i, const Source& a) {
      if (!flips) return apply(choice.function, choice.type, vector(i), vector(i), a, is_number);
      vmovups(temporary(1), a);
      apply(choice.function, choice.type, vector(i), temporary(1), vector(i));
    });
  }

  // What has no instructions here is left to a compiled loop, so that each function is written only once.
  void add_call(const ChainOp* op) {
    const ChainOp::Choice& choice = op->choice;
    const auto in_room = [&](int room, int i) { return ptr[rsp + room + i * vector_bytes()]; };
    for_each_vector([&](int i) { vmovups(in_room(kRoom, i), vector(i)); });
    if (arity(choice.function) == 2) {
      for_each_vector(op, [&](int i, const Source& a) {
        vmovups(temporary(1), a);
        vmovups(in_room(kSecondRoom, i), temporary(1));
      });
    }
    const bool flips = choice.kind == Kind::ApplyFlip;
    lea(rax, ptr[rsp + kRoom]);
    lea(rsi, ptr[rsp + kSecondRoom]);
    mov(qword[rsp + offsetof(LoopOperands, result)], rax);
    mov(qword[rsp + offsetof(LoopOperands, a)], flips ? rsi : rax);
    mov(qword[rsp + offsetof(LoopOperands, b)], flips ? rax : rsi);
    mov(qword[rsp + offsetof(LoopOperands, count)], stretch_.vectors * lanes());
    const Loop loop = routines_.chain.loop_on_lanes(choice.function, choice.type);
    ensure(loop != nullptr, "each function of a chain is assembled or called");
    mov(rdi, rsp);
    mov(rax, reinterpret_cast<uintptr_t>(loop));
    call(rax);
    for_each_vector([&](int i) { vmovups(vector(i), in_room(kRoom, i)); });
  }

  void add_fold(const ChainOp* op) {
    Xbyak::Label first_row;
    Xbyak::Label done;
    const auto partial = [&](int i) { return ptr[rax + i * vector_bytes()]; };
    start_of_stretch(op->operand, rax);
    test(row_, row_);
    jz(first_row, T_NEAR);
    for_each_vector([&](int i) {
      vmovups(temporary(1), partial(i));
      apply(op->choice.function, op->choice.type, temporary(1), temporary(1), vector(i));
      vmovups(partial(i), temporary(1));
    });
    jmp(done, T_NEAR);
    L(first_row);
    for_each_vector([&](int i) { vmovups(partial(i), vector(i)); });
    L(done);
  }

  // A vector of partial results stays in a register if it can, and otherwise where the interpreter keeps it.
  void update_total(const ChainOp* reduction, const std::function<void(const Vector&)>& update) {
    const auto index = static_cast<int>(std::ranges::find(reductions_, reduction) - reductions_.begin());
    if (!has_calls_ && index < kTotals) return update(temporary(kTemporaries + index));
    start_of_row(reduction[1].operand, rcx);
    vmovups(temporary(1), ptr[rcx]);
    update(temporary(1));
    vmovups(ptr[rcx], temporary(1));
  }

  void add_reduction(const ChainOp* op) {
    if (op->choice.kind == Kind::SumProducts) start_of_stretch(op[2].operand, rax);
    if (!is_whole_chunk()) {
      // As many ones as the row has elements left, and then zeros.
      static constexpr auto kMasks = [] {
        std::array<int32_t, 2 * kLargestChunk> masks{};
        std::fill_n(masks.begin(), kLargestChunk, -1);
        return masks;
      }();
      mov(rsi, column_);
      sub(rsi, columns_);
      mov(rdx, reinterpret_cast<uintptr_t>(&kMasks[kLargestChunk]));
      lea(rsi, ptr[rdx + rsi * 4]);
    }
    const Vector terms = fold_in_pairs(op, 0, kAccumulators, 0);
    update_total(op, [&](const Vector& total) { vaddps(total, total, terms); });
  }

  // The terms of `count` vectors, using the temporaries from `spare` on.
  Vector fold_in_pairs(const ChainOp* op, int first, int count, int spare) {
    const Vector result = temporary(spare);
    if (count > 1) {
      const Vector low = fold_in_pairs(op, first, count / 2, spare);
      vaddps(result, low, fold_in_pairs(op, first + count / 2, count / 2, spare + 1));
      return result;
    }
    if (op->choice.kind == Kind::SumSquares) vmulps(result, vector(first), vector(first));
    if (op->choice.kind == Kind::SumProducts) vmulps(result, vector(first), ptr[rax + first * vector_bytes()]);
    const Vector term = op->choice.kind == Kind::ReduceRow ? vector(first) : result;
    if (is_whole_chunk()) return term;
    vandps(result, term, ptr[rsi + first * vector_bytes()]);  // Past the end of the row, a term is 0.
    return result;
  }

  void finish_reduction(const ChainOp* reduction) {
    update_total(reduction, [&](const Vector& total) {
      sum_lanes(total);
      vmovss(dword[start_of_row(reduction->operand, rax)], Xbyak::Xmm(total.getIdx()));
    });
  }

  // A call leaves these registers as they are.
  const Xbyak::Reg64 table_ = rbx, row_ = rbp, end_row_ = r12, columns_ = r13, column_ = r14, prefetched_ = r15;

  const TileCode& code_;
  const Routines& routines_;
  // Of the chain in hand.
  bool has_calls_ = false;
  std::vector<const ChainOp*> reductions_;
  Stretch stretch_;
  std::map<int32_t, Xbyak::Reg64> rows_;  // By operand.
};

}  // namespace

bool can_compile_chains(const Routines& routines) {
  if (routines.product.vector_bytes < 32) return false;
  static const bool may_execute = VectorAssembler(1, 32).finish();
  return may_execute;
}

CompiledChains::CompiledChains(const TileCode& code, const Routines& routines, int64_t rows, int64_t columns,
                               int64_t last_columns)
    : entries_(code.ops.size()) {
  constexpr int64_t kMostScalars = 8;  // The interpreter's vectors are quicker for more.
  const auto assembler = std::make_shared<ChainAssembler>(code, routines);
  for (const Pass& pass : code.passes) {
    for (const Step& step : pass.steps) {
      if (step.kind != Step::Kind::Chain) continue;
      const auto ops = std::span(code.ops).subspan(step.index, step.extent);
      if (step.domain == Spread::PerRow && rows <= kMostScalars && is_scalar_arithmetic(ops))
        entries_[step.index] = assemble_scalar_chain(*assembler, ops, code.places);
      if (step.domain == Spread::Full && ChainAssembler::can_assemble(ops) &&
          !assembler->is_quicker_interpreted(ops, columns))
        entries_[step.index] = assembler->assemble(ops, {columns, last_columns});
    }
  }
  if (!assembler->finish()) fail_system("the system refused memory for a kernel's machine code");
  memory_ = assembler;
}

}  // namespace gradc::cpu

#else

bool gradc::cpu::can_compile_chains(const Routines& /*routines*/) { return false; }

gradc::cpu::CompiledChains::CompiledChains(const TileCode& /*code*/, const Routines& /*routines*/, int64_t /*rows*/,
                                           int64_t /*columns*/, int64_t /*last_columns*/) {}

#endif
