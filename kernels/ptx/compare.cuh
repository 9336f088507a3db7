// Comparisons of two 16-bit floats at a time. Each half of the result is all ones or all zeros. bf16 needs sm_90.
#pragma once

#include "common/types.cuh"

namespace ptx {

// By a multiply-add, which leaves the integer pipe to the comparisons' masks.
DEVICE u32 join_pair(u32 low, u32 high) {
  u32 pair;
  asm("mad.lo.u32 %0, %1, 65536, %2;" : "=r"(pair) : "r"(high), "r"(low));
  return pair;
}

template <typename T> DEVICE u32 pairs_equal(u32 a, u32 b) {
  u32 mask;
  if constexpr (is_same<T, f16>) asm("set.eq.u32.f16x2 %0, %1, %2;" : "=r"(mask) : "r"(a), "r"(b));
  else asm("set.eq.u32.bf16x2 %0, %1, %2;" : "=r"(mask) : "r"(a), "r"(b));
  return mask;
}

// !(a <= b), which is also true if either side is NaN.
template <typename T> DEVICE u32 pairs_not_at_most(u32 a, u32 b) {
  u32 mask;
  if constexpr (is_same<T, f16>) asm("set.gtu.u32.f16x2 %0, %1, %2;" : "=r"(mask) : "r"(a), "r"(b));
  else asm("set.gtu.u32.bf16x2 %0, %1, %2;" : "=r"(mask) : "r"(a), "r"(b));
  return mask;
}

}  // namespace ptx
