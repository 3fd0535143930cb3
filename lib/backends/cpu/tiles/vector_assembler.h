// Assembles what lanes-inl.h does to one vector, with the same bits, for AVX2 or AVX-512.
#pragma once

#if defined(__x86_64__) && __has_include(<xbyak/xbyak.h>)
#define GRADC_HAS_ASSEMBLER
#include <xbyak/xbyak.h>

#include <cstdint>
#include <map>

#include "graph/function.h"

namespace gradc::cpu {

// A result may share a register with any operand. These overwrite the spare vectors, k1, k2, rcx and rdx.
class VectorAssembler : public Xbyak::CodeGenerator {
 public:
  using Vector = Xbyak::Xmm;
  using Source = Xbyak::Operand;  // A vector, or a whole one in memory.

  VectorAssembler(size_t most_bytes, int vector_bytes)
      : CodeGenerator(most_bytes, Xbyak::DontSetProtectRWE), vector_bytes_(vector_bytes) {}

  bool can_apply(Function function, DType type) const;

  // After all code. False if the system will not run it.
  bool finish();

 protected:
  static constexpr int kFirstSpare = 10;  // Of two.

  int vector_bytes() const { return vector_bytes_; }
  int lanes() const { return vector_bytes_ / 4; }
  Vector vector(int index) const { return part(index, vector_bytes_); }
  Xbyak::Address constant(uint32_t bits) { return ptr[rip + constants_[bits]]; }

  // `type` is that of the operands. `b_is_number` promises that b holds no NaN.
  void apply(Function function, DType type, const Vector& result, const Vector& a, const Source& b,
             bool b_is_number = false);
  // Replaces the condition by its choice.
  void select(const Vector& condition, const Source& a, const Source& b);
  // `is_small` promises that no float is too large for an i32.
  void convert(const Vector& x, DType from, DType to, bool is_small);
  // By halves, into the first lane.
  void sum_lanes(const Vector& x);
  // As inst::Narrow.
  void narrow(const Vector& x, DType stored);

  void load(const Vector& result, const Xbyak::Address& source, DType stored);
  void store(const Xbyak::Address& target, const Vector& x, DType stored);
  // Stores `count` lanes, from one to all. `room` has space for a vector.
  void store_first(const Xbyak::RegExp& target, const Vector& x, DType stored, const Xbyak::Reg64& count,
                   const Xbyak::RegExp& room);

 private:
  enum Predicate : uint8_t { Equal = 0, Less = 17, AtMost = 18, Unordered = 3, Unequal = 4, Ordered = 7, AtLeast = 29 };

  bool has_masks() const { return vector_bytes_ == 64; }
  static Vector part(int index, int bytes);
  Vector spare(int index) const { return vector(kFirstSpare + index); }
  Vector in_register(const Source& source, const Vector& otherwise);

  void compare(const Vector& result, const Vector& a, const Source& b, Predicate predicate);
  void compare_integers(Function function, const Vector& result, const Vector& a, const Source& b);
  void apply_to_floats(Function function, const Vector& result, const Vector& a, const Source& b, bool b_is_number);
  void apply_to_integers(Function function, const Vector& result, const Vector& a, const Source& b);
  // Gives spare(0) each bf16 in the high half of a lane, and any bits in the low half.
  void round_to_bf16(const Vector& x);
  // The register whose first bytes are `x` as it is stored.
  Vector packed(const Vector& x, DType stored);

  int vector_bytes_;
  std::map<uint32_t, Xbyak::Label> constants_;  // By the bits of each lane.
};

}  // namespace gradc::cpu

#endif
