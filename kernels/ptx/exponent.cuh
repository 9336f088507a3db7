// The instructions of a fast exponential, and those that keep it in range and normalise it.
#pragma once

#include "common/types.cuh"

namespace ptx {

// Good to 2 ulp. A subnormal result is 0.
DEVICE f32 power_of_two(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Good to 1 ulp. Subnormals count as 0.
DEVICE f32 reciprocal(f32 x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// `fmax` on each half of two pairs of f16 or bf16.
template <typename T> DEVICE u32 max_of_pairs(u32 a, u32 b) {
  if constexpr (is_same<T, f16>) asm("max.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  else asm("max.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

}  // namespace ptx
