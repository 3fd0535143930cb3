#include "backends/cpu/tiles/vector_assembler.h"

#ifdef GRADC_HAS_ASSEMBLER
#include <algorithm>
#include <array>
#include <bit>

#include "support/error.h"

namespace gradc::cpu {
namespace {

constexpr uint32_t kAllOnes = UINT32_MAX;
constexpr uint32_t kSignOfLane = 0x80000000U;
constexpr uint32_t kFloatOne = std::bit_cast<uint32_t>(1.0F);
constexpr uint8_t kToNearest = 8;  // Then down and up. None raises the flag for an inexact result.

}  // namespace

bool VectorAssembler::can_apply(Function function, DType type) const {
  using enum Function;
  if (function == Exponent || function == Ldexp) return has_masks();
  constexpr std::array kOnAll = {Add, Sub, Mul, Max, Min, Eq, Ne, Lt, Le};
  constexpr std::array kOnFloats = {Neg, Abs, Sqrt, Rsqrt, Div, Round, Floor, Ceil};
  const auto is_among = [&](const auto& functions) { return std::ranges::count(functions, function) != 0; };
  return is_among(kOnAll) || (type == DType::F32 ? is_among(kOnFloats) : traits_of(function).domain == Domain::Bits);
}

bool VectorAssembler::finish() {
  align(vector_bytes_);
  for (auto& [bits, label] : constants_) {
    L(label);
    for (int lane = 0; lane < lanes(); ++lane) dd(bits);
  }
  return setProtectModeRE(false);
}

VectorAssembler::Vector VectorAssembler::part(int index, int bytes) {
  return {bytes == 64 ? Source::ZMM : bytes == 32 ? Source::YMM : Source::XMM, index};
}

VectorAssembler::Vector VectorAssembler::in_register(const Source& source, const Vector& otherwise) {
  if (!source.isMEM()) return vector(source.getIdx());
  vmovups(otherwise, source);
  return otherwise;
}

void VectorAssembler::compare(const Vector& result, const Vector& a, const Source& b, Predicate predicate) {
  if (!has_masks()) return vcmpps(result, a, b, predicate);
  vcmpps(k1, a, b, predicate);
  vpmovm2d(result, k1);
}

void VectorAssembler::compare_integers(Function function, const Vector& result, const Vector& a, const Source& b) {
  using enum Function;
  const auto into = [&](const auto& truth) {
    if (function == Eq || function == Ne) vpcmpeqd(truth, a, b);
    if (function == Lt) vpcmpgtd(truth, in_register(b, spare(0)), a);
    if (function == Le) vpcmpgtd(truth, a, b);
  };
  has_masks() ? into(k1) : into(result);
  if (has_masks()) vpmovm2d(result, k1);
  if (function == Ne || function == Le) vxorps(result, result, constant(kAllOnes));
}

void VectorAssembler::apply_to_floats(Function function, const Vector& result, const Vector& a, const Source& b,
                                      bool b_is_number) {
  using enum Function;
  if (function == Neg) vxorps(result, a, constant(kSignOfLane));
  if (function == Abs) vandps(result, a, constant(~kSignOfLane));
  if (function == Sqrt || function == Rsqrt) vsqrtps(result, a);
  if (function == Rsqrt) vdivps(result, in_register(constant(kFloatOne), spare(0)), result);
  if (function == Round || function == Floor || function == Ceil) {
    const auto direction = static_cast<uint8_t>(kToNearest + (function == Floor ? 1 : function == Ceil ? 2 : 0));
    has_masks() ? vrndscaleps(result, a, direction) : vroundps(result, a, direction);
  }
  if (function == Exponent) {
    constexpr uint32_t kZeroUnlessFinite = 0x00880088;  // A digit for each class of value.
    vgetexpps(result, a);
    vfixupimmps(result, result, constant(kZeroUnlessFinite), 0);
  }
  if (function == Ldexp) vscalefps(result, a, b);
  if (function == Add) vaddps(result, a, b);
  if (function == Sub) vsubps(result, a, b);
  if (function == Mul) vmulps(result, a, b);
  if (function == Div) vdivps(result, a, b);
  if (function == Max || function == Min) {
    // These give their last operand if either is NaN.
    const Vector limit = in_register(b, spare(0));
    if (!b_is_number) compare(spare(1), limit, limit, Unordered);
    function == Max ? vmaxps(result, limit, a) : vminps(result, limit, a);
    if (!b_is_number) vorps(result, result, spare(1));
  }
  if (is_comparison(function))
    compare(result, a, b, function == Eq ? Equal : function == Ne ? Unequal : function == Lt ? Less : AtMost);
}

void VectorAssembler::apply_to_integers(Function function, const Vector& result, const Vector& a, const Source& b) {
  using enum Function;
  if (function == Not) vxorps(result, a, constant(kAllOnes));
  if (function == And) vandps(result, a, b);
  if (function == Or) vorps(result, a, b);
  if (function == Xor) vxorps(result, a, b);
  if (function == Add) vpaddd(result, a, b);
  if (function == Sub) vpsubd(result, a, b);
  if (function == Mul) vpmulld(result, a, b);
  if (function == Max) vpmaxsd(result, a, b);
  if (function == Min) vpminsd(result, a, b);
  if (is_comparison(function)) compare_integers(function, result, a, b);
}

void VectorAssembler::apply(Function function, DType type, const Vector& result, const Vector& a, const Source& b,
                            bool b_is_number) {
  ensure(can_apply(function, type), "only what has instructions is assembled");
  type == DType::F32 ? apply_to_floats(function, result, a, b, b_is_number) : apply_to_integers(function, result, a, b);
}

void VectorAssembler::select(const Vector& condition, const Source& a, const Source& b) {
  constexpr uint8_t kFirstChooses = 0xca;
  has_masks() ? vpternlogd(condition, in_register(a, spare(1)), b, kFirstChooses)
              : vblendvps(condition, in_register(b, spare(1)), a, condition);
}

void VectorAssembler::convert(const Vector& x, DType from, DType to, bool is_small) {
  if (from == DType::Bool) return vandps(x, x, constant(to == DType::F32 ? kFloatOne : 1));
  if (to == DType::Bool) return apply(Function::Ne, from, x, x, constant(0));
  if (from == DType::I32) return vcvtdq2ps(x, x);
  // The instruction gives the lowest integer for NaN, and for all that is out of range.
  if (!is_small) compare(spare(1), x, constant(std::bit_cast<uint32_t>(0x1p31F)), AtLeast);
  if (has_masks()) {
    vcmpps(k1, x, x, Ordered);
    vcvttps2dq(x | k1 | T_z, x);
  } else {
    compare(spare(0), x, x, Ordered);
    vandps(x, x, spare(0));
    vcvttps2dq(x, x);
  }
  if (!is_small) vxorps(x, x, spare(1));
}

void VectorAssembler::sum_lanes(const Vector& x) {
  for (int bytes = vector_bytes_ / 2; bytes >= 4; bytes /= 2) {
    const Vector low = part(x.getIdx(), bytes);
    const Vector high = part(kFirstSpare, bytes);
    if (bytes == 32) vextractf32x8(high, Xbyak::Zmm(x.getIdx()), 1);
    if (bytes == 16) vextractf128(high, Xbyak::Ymm(x.getIdx()), 1);
    if (bytes == 8) vmovhlps(high, low, low);
    if (bytes == 4) vmovshdup(high, low);
    vaddps(low, low, high);
  }
}

void VectorAssembler::round_to_bf16(const Vector& x) {
  compare(spare(0), x, x, Unordered);
  select(spare(0), constant(0x7fc00000), x);
  vpsrld(spare(1), spare(0), 16);
  vandps(spare(1), spare(1), constant(1));
  vpaddd(spare(0), spare(0), spare(1));
  vpaddd(spare(0), spare(0), constant(0x7fff));
}

void VectorAssembler::narrow(const Vector& x, DType stored) {
  if (stored == DType::F16) return vcvtph2ps(x, packed(x, stored));
  if (stored == DType::BF16) {
    round_to_bf16(x);
    return vandps(x, spare(0), constant(0xffff0000));
  }
  if (stored == DType::U8) return vandps(x, x, constant(0xff));
  vpslld(x, x, 24);
  vpsrad(x, x, 24);
}

void VectorAssembler::load(const Vector& result, const Xbyak::Address& source, DType stored) {
  if (size_of(stored) == 4) return vmovups(result, source);
  if (stored == DType::F16) return vcvtph2ps(result, source);
  if (stored == DType::I8) return vpmovsxbd(result, source);
  if (stored == DType::BF16) {
    vpmovzxwd(result, source);
    return vpslld(result, result, 16);
  }
  vpmovzxbd(result, source);
  if (stored == DType::Bool) compare_integers(Function::Lt, result, in_register(constant(0), spare(1)), result);
}

VectorAssembler::Vector VectorAssembler::packed(const Vector& x, DType stored) {
  const auto size = static_cast<int>(size_of(stored));
  if (size == 4) return x;
  const Vector result = part(kFirstSpare, size * lanes());
  if (stored == DType::F16) {
    vcvtps2ph(result, x, 0);
    return result;
  }
  Vector wide = spare(0);
  if (stored == DType::BF16) {
    round_to_bf16(x);
    vpsrld(wide, wide, 16);
  } else if (stored == DType::Bool || !has_masks()) {
    vandps(wide, x, constant(stored == DType::Bool ? 1 : 0xff));
  } else {
    wide = x;
  }
  if (has_masks()) {
    size == 2 ? vpmovdw(result, wide) : vpmovdb(result, wide);
    return result;
  }
  const Vector high = part(kFirstSpare + 1, 16);
  vextracti128(high, Xbyak::Ymm(kFirstSpare), 1);
  vpackusdw(result, result, high);
  if (size == 1) vpackuswb(result, result, result);
  return result;
}

void VectorAssembler::store(const Xbyak::Address& target, const Vector& x, DType stored) {
  size_of(stored) * lanes() == 8 ? vmovq(target, packed(x, stored)) : vmovups(target, packed(x, stored));
}

void VectorAssembler::store_first(const Xbyak::RegExp& target, const Vector& x, DType stored, const Xbyak::Reg64& count,
                                  const Xbyak::RegExp& room) {
  const auto size = static_cast<int>(size_of(stored));
  if (has_masks()) {
    mov(edx, kAllOnes);
    bzhi(edx, edx, count.cvt32());
    kmovw(k2, edx);
    const Vector elements = packed(x, stored);
    if (size == 4) vmovups(ptr[target] | k2, elements);
    if (size == 2) vmovdqu16(ptr[target] | k2, elements);
    if (size == 1) vmovdqu8(ptr[target] | k2, elements);
    return;
  }
  // AMD's masked stores are slow before AVX-512.
  vmovups(ptr[room], packed(x, stored));
  const Xbyak::Reg element = edx.changeBit(8 * size);
  mov(rcx, count);
  const Xbyak::Label next = L();
  dec(rcx);
  mov(element, ptr[room + rcx * size]);
  mov(ptr[target + rcx * size], element);
  jnz(next);
}

}  // namespace gradc::cpu

#endif
