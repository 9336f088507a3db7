// Host versions of the scalar PTX instructions.
#pragma once

#include "common/types.cuh"

namespace ptx {

inline f32 widen(f16 x) {
  const int exponent = x.bits >> 10 & 31, fraction = x.bits & 1023;
  const f32 finite = exponent ? ldexpf(1024 + fraction, exponent - 25) : ldexpf(fraction, -24);
  return (x.bits >> 15 ? -1 : 1) * (exponent < 31 ? finite : fraction ? NAN : INFINITY);
}

inline f16 round_to_f16(f64 x) {
  const int sign = signbit(x) ? 0x8000 : 0;
  if (x != x) return {0x7FFF};
  if (fabs(x) >= 65520) return {u16(sign | 0x7C00)};
  const int exponent = fabs(x) < 0x1p-14 ? -14 : ilogb(x);
  return {u16(sign | ((exponent + 14 << 10) + int(rint(ldexp(fabs(x), 10 - exponent)))))};  // a carry raises the exponent
}

template <typename T> u32 round_pair(f32 low, f32 high) {
  const auto round = [](f32 x) -> u32 {
    if (is_same<T, f16>) return round_to_f16(x).bits;
    return x != x ? 0x7FFF : (__float_as_uint(x) + 0x7FFF + (__float_as_uint(x) >> 16 & 1)) >> 16;
  };
  return round(low) | round(high) << 16;
}

inline f32 max_or_nan(f32 a, f32 b) { return a > b || a != a ? a : b; }
inline f32 min_or_nan(f32 a, f32 b) { return a < b || a != a ? a : b; }

}  // namespace ptx
