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
  const int fraction = rint(ldexp(fabs(x), 10 - exponent));  // a carry raises the exponent
  return {u16(sign | ((exponent + 14 << 10) + fraction))};
}

inline f32 max_or_nan(f32 a, f32 b) { return a > b || a != a ? a : b; }
inline f32 min_or_nan(f32 a, f32 b) { return a < b || a != a ? a : b; }

inline f32 power_of_two(f32 x) { return x < -126 ? 0 : exp2f(x); }
inline f32 reciprocal(f32 x) { return 1 / x; }
inline f32 quotient(f32 x, f32 y) { return x / y; }
inline f32 root(f32 x) { return sqrtf(x); }
inline f32 reciprocal_root(f32 x) { return 1 / sqrtf(x); }
inline f32 binary_log(f32 x) { return log2f(x); }

}  // namespace ptx
