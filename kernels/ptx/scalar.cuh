// Conversions and comparisons of single values. All round to nearest, ties to even, and keep subnormals.
#pragma once

#include "common/types.cuh"

namespace ptx {

DEVICE f32 widen(f16 x) {
  f32 result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x.bits));
  return result;
}

DEVICE f16 round_to_f16(f32 x) {
  f16 result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
  return result;
}

DEVICE f16 round_to_f16(f64 x) {
  f16 result;
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(result.bits) : "d"(x));
  return result;
}

// Two values in one register, `low` in its low half.
template <typename T> DEVICE u32 round_pair(f32 low, f32 high) {
  u32 result;
  if constexpr (is_same<T, f16>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  return result;
}

// Unlike fmaxf and fminf, these give NaN if either side is NaN.
DEVICE f32 max_or_nan(f32 a, f32 b) {
#if __CUDA_ARCH__ >= 800
  f32 result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
#else
  return a > b || a != a ? a : b;
#endif
}

DEVICE f32 min_or_nan(f32 a, f32 b) { return -max_or_nan(-a, -b); }

}  // namespace ptx
