// Host versions of the fast exponential, the reciprocal and the packed maximum.
#pragma once

#include "common/convert.cuh"

namespace ptx {

inline f32 power_of_two(f32 x) { return x < -126 ? 0 : exp2f(x); }
inline f32 reciprocal(f32 x) { return 1 / x; }

template <typename T> u32 max_of_pairs(u32 a, u32 b) {
  const auto larger = [](u16 x, u16 y) { return fmaxf(::widen<f32>(T{x}), ::widen<f32>(T{y})); };
  return round_pair<T>(larger(a, b), larger(a >> 16, b >> 16));
}

}  // namespace ptx
