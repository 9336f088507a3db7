// Several values in one register, the first in the lowest bits. Conversions round to nearest, ties to even.
#pragma once

#include "common/types.cuh"

namespace ptx {

constexpr bool converts_fp8 = __CUDA_ARCH__ >= 890;

// Rounds two values to f16 or bf16.
template <typename T> DEVICE u32 round_pair(f32 low, f32 high) {
  u32 result;
  if constexpr (is_same<T, f16>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  return result;
}

// Rounds four values to s8 or u8. They saturate, and NaN gives 0.
template <typename T> DEVICE u32 round_to_bytes(const f32* x) {
  const auto pack = [](f32 low, f32 high, u32 above) {
    const s32 a = __float2int_rn(high);
    const s32 b = __float2int_rn(low);
    if constexpr (is_same<T, s8>) asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(above) : "r"(a), "r"(b));
    else asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(above) : "r"(a), "r"(b));
    return above;
  };
  return pack(x[0], x[1], pack(x[2], x[3], 0));
}

// Rounds two values to fp8. Infinity and overflow give the largest finite value. Needs `converts_fp8`.
template <typename T> DEVICE u16 round_to_fp8_pair(f32 low, f32 high) {
  u16 pair;
  if constexpr (is_same<T, f8_e4m3>) asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  else asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

// Widens two fp8 to f16. Needs `converts_fp8`.
template <typename T> DEVICE u32 widen_fp8_pair(u16 pair) {
  u32 result;
  if constexpr (is_same<T, f8_e4m3>) asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(result) : "h"(pair));
  else asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(result) : "h"(pair));
  return result;
}

// Comparisons of two f16 or bf16. Each half of the result is all ones or all zeros. bf16 needs sm_90.
template <typename T> DEVICE u32 pairs_equal(u32 a, u32 b) {
  u32 mask;
  if constexpr (is_same<T, f16>) asm("set.eq.u32.f16x2 %0, %1, %2;" : "=r"(mask) : "r"(a), "r"(b));
  else asm("set.eq.u32.bf16x2 %0, %1, %2;" : "=r"(mask) : "r"(a), "r"(b));
  return mask;
}

// a > b, which is false if either side is NaN.
template <typename T> DEVICE u32 pairs_greater(u32 a, u32 b) {
  u32 mask;
  if constexpr (is_same<T, f16>) asm("set.gt.u32.f16x2 %0, %1, %2;" : "=r"(mask) : "r"(a), "r"(b));
  else asm("set.gt.u32.bf16x2 %0, %1, %2;" : "=r"(mask) : "r"(a), "r"(b));
  return mask;
}

// `fmax` on each half of two pairs of f16 or bf16.
template <typename T> DEVICE u32 max_of_pairs(u32 a, u32 b) {
  if constexpr (is_same<T, f16>) asm("max.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  else asm("max.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

// Joins two 16-bit values by a multiply-add, which leaves the integer pipe to the comparisons' masks.
DEVICE u32 join_pair(u32 low, u32 high) {
  u32 pair;
  asm("mad.lo.u32 %0, %1, 65536, %2;" : "=r"(pair) : "r"(high), "r"(low));
  return pair;
}

// The low halves of two words, or their high halves, with `a`'s in the low half.
template <int Half> DEVICE u32 join_halves(u32 a, u32 b) { return __byte_perm(a, b, Half ? 0x7632 : 0x5410); }

// Each nibble of `picks` takes one of the bytes of `low` (0 to 3) and `high` (4 to 7).
DEVICE u32 pick_bytes(u32 low, u32 high, u32 picks) { return __byte_perm(low, high, picks); }

// `bits` without those of `a` and `b`. The compiler would first combine each pair of masks, and keep them all.
DEVICE u32 without_bits(u32 bits, u32 a, u32 b) {
  asm("lop3.b32 %0, %0, %1, %2, 0x10;" : "+r"(bits) : "r"(a), "r"(b));
  return bits;
}

}  // namespace ptx
