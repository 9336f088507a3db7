// Instructions on single values. Conversions round to nearest, ties to even, and keep subnormals.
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

// 2^x on the special-function unit, good to 2 ulp. A subnormal result is 0.
DEVICE f32 power_of_two(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// 1/x on the special-function unit, good to 1 ulp. Subnormals count as 0.
DEVICE f32 reciprocal(f32 x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// The next four use the special-function unit too, and keep subnormals. The first three are good to 2 ulp.
DEVICE f32 quotient(f32 x, f32 y) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}

DEVICE f32 root(f32 x) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE f32 reciprocal_root(f32 x) {
  asm("rsqrt.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// log2(x), within 2^-22 where x is between 0.5 and 2, and elsewhere within 2^-22 of itself.
DEVICE f32 binary_log(f32 x) {
  asm("lg2.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

}  // namespace ptx
