// One term of a sum of products on CUDA cores.
#pragma once

#include "common/types.cuh"

template <typename Sum> DEVICE Sum multiply_add(Sum a, Sum b, Sum sum) {
  if constexpr (is_same<Sum, s32>) return u32(a) * u32(b) + u32(sum);  // wraps
  else return fma(a, b, sum);
}
