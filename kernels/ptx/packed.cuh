// Conversions of several values in one register, the first in the lowest bits. All round to nearest, ties to even.
#pragma once

#include "common/types.cuh"

namespace ptx {

constexpr bool converts_fp8 = __CUDA_ARCH__ >= 890;

// Four values as s8 or u8. They saturate, and NaN gives 0.
template <typename T> DEVICE u32 round_to_bytes(const f32* x) {
  const auto pack = [](f32 low, f32 high, u32 above) {
    const s32 a = __float2int_rn(high), b = __float2int_rn(low);
    if constexpr (is_same<T, s8>) asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(above) : "r"(a), "r"(b));
    else asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(above) : "r"(a), "r"(b));
    return above;
  };
  return pack(x[0], x[1], pack(x[2], x[3], 0));
}

// Two f16 as fp8. Infinity and overflow give the largest finite value. Needs `converts_fp8`.
template <typename T> DEVICE u16 round_to_fp8_pair(u32 halves) {
  u16 result;
  if constexpr (is_same<T, f8_e4m3>) asm("cvt.rn.satfinite.e4m3x2.f16x2 %0, %1;" : "=h"(result) : "r"(halves));
  else asm("cvt.rn.satfinite.e5m2x2.f16x2 %0, %1;" : "=h"(result) : "r"(halves));
  return result;
}

// Two fp8 as f16. Needs `converts_fp8`.
template <typename T> DEVICE u32 widen_fp8_pair(u16 pair) {
  u32 result;
  if constexpr (is_same<T, f8_e4m3>) asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(result) : "h"(pair));
  else asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(result) : "h"(pair));
  return result;
}

}  // namespace ptx
