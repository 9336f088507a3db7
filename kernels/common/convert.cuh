// Conversions between element types and the f32, f64 or s64 that kernels compute in. They match the CPU engine's.
#pragma once

#include "ptx/scalar.cuh"

DEVICE f32 not_a_number() { return __uint_as_float(0x7FC00000); }
DEVICE f32 infinity() { return __uint_as_float(0x7F800000); }

// Converts any type exactly to one that holds it.
template <typename Math, typename T> DEVICE Math widen(T x) {
  if constexpr (is_same<T, f16>) {
    return ptx::widen(x);
  } else if constexpr (is_same<T, bf16>) {
    return __uint_as_float(u32(x.bits) << 16);
  } else if constexpr (is_same<T, f8_e5m2>) {  // the high byte of an f16
    return ptx::widen(f16{u16(x.bits << 8)});
  } else if constexpr (is_same<T, f8_e4m3>) {  // an f16 with the same fields is 256 times smaller
    if ((x.bits & 0x7F) == 0x7F) return not_a_number();
    return ptx::widen(f16{u16((x.bits & 0x80) << 8 | (x.bits & 0x7F) << 7)}) * 256.0f;
  } else {
    return Math(x);
  }
}

// `bits` without its `Dropped` lowest bits, rounded to nearest, ties to even.
template <int Dropped> DEVICE u32 round_bits(u32 bits) {
  return (bits + (1u << (Dropped - 1)) - 1 + (bits >> Dropped & 1)) >> Dropped;
}

// Truncates to f32, and sets the lowest bit if that dropped anything. The result is a tie of a narrower type only if
// `x` is, so rounding it again gives what rounding `x` once would.
DEVICE f32 round_to_odd(f32 x) { return x; }

DEVICE f32 round_to_odd(f64 x) {
  const f32 nearest = f32(x);
  return __uint_as_float((__float_as_uint(nearest) - (fabs(f64(nearest)) > fabs(x))) | (nearest != x));
}

// f64 holds every integer up to 2^53. Beyond that, one bit stands for the lowest eleven.
DEVICE f32 round_to_odd(s64 x) {
  const bool fits = -(1ll << 53) <= x && x <= 1ll << 53;
  return round_to_odd(f64(fits ? x : (x | ((x & 0x7FF) + 0x7FF)) & ~0x7FFll));
}

// The code after the largest finite one is infinity in e5m2. e4m3 has no infinity, and there it is NaN.
template <typename T, bool Saturate> DEVICE T round_to_fp8(f32 x) {
  constexpr bool is_e4m3 = is_same<T, f8_e4m3>;
  constexpr u32 fraction_bits = is_e4m3 ? 3 : 2;
  constexpr u32 bias = is_e4m3 ? 7 : 15;
  constexpr u32 largest = is_e4m3 ? 0x7E : 0x7B;
  constexpr f32 smallest_normal = 1.0f / (1 << (bias - 1));
  const f32 magnitude = fabs(x);
  u32 code = round_bits<23 - fraction_bits>(__float_as_uint(magnitude)) - ((127 - bias) << fraction_bits);
  if (magnitude < smallest_normal) code = u32(rint(magnitude * ((1 << fraction_bits) / smallest_normal)));
  return {u8((__float_as_uint(x) >> 24 & 0x80) | (x != x ? 0x7F : min(code, largest + !Saturate)))};
}

template <typename Math> DEVICE Math clamp(Math x, Math low, Math high) { return x < low ? low : x > high ? high : x; }

// Rounds once, to nearest, ties to even. Integers saturate, and NaN gives 0. fp8 saturates too, except in a reorder.
// A bool is true for all but 0, and so for NaN.
template <typename T, bool SaturateFp8 = true, typename Math> DEVICE T narrow(Math x) {
  if constexpr (is_same<T, Math> || is_same<T, f32> || is_same<T, f64> || is_same<T, bool>) {
    return T(x);
  } else if constexpr (is_same<T, f16>) {
    if constexpr (is_same<Math, s64>) return ptx::round_to_f16(f32(x));  // f32 holds all that does not overflow
    else return ptx::round_to_f16(x);
  } else if constexpr (is_same<T, bf16>) {
    return {u16(x != x ? 0x7FC0 : round_bits<16>(__float_as_uint(round_to_odd(x))))};
  } else if constexpr (is_same<T, f8_e5m2> || is_same<T, f8_e4m3>) {
    return round_to_fp8<T, SaturateFp8>(round_to_odd(x));
  } else if constexpr (is_same<T, s64>) {  // no float holds its upper limit
    constexpr Math limit = 0x1p63;
    return x != x ? 0 : x >= limit ? 0x7FFFFFFFFFFFFFFF : s64(rint(x < -limit ? -limit : x));
  } else {
    static_assert(sizeof(T) < 4 || sizeof(Math) == 8, "f32 cannot hold the limits of s32");
    constexpr s64 values = 1ll << 8 * sizeof(T);
    constexpr s64 lowest = T(-1) < 0 ? -values / 2 : 0;
    if constexpr (is_same<Math, s64>) return T(clamp<s64>(x, lowest, lowest + values - 1));
    else return x != x ? T(0) : T(clamp<Math>(rint(x), lowest, lowest + values - 1));
  }
}
