// Conversions between element types and the f32 or f64 that kernels compute in. They match the CPU engine's.
#pragma once

#include "ptx/scalar.cuh"

DEVICE f32 not_a_number() { return __uint_as_float(0x7FC00000); }
DEVICE f32 infinity() { return __uint_as_float(0x7F800000); }

// Exact, from any type to one that holds it.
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

DEVICE f8_e4m3 round_to_e4m3(f16 x) {
  const u32 sign = x.bits >> 8 & 0x80;
  const f32 magnitude = fabs(ptx::widen(x));
  if (!(magnitude <= 464.0f)) return {u8(sign | 0x7F)};                          // there is no infinity
  if (magnitude < 0x1p-6f) return {u8(sign | u32(rint(magnitude * 0x1p9f)))};  // subnormal
  return {u8(sign | (round_bits<7>(x.bits & 0x7FFF) - (8 << 3)))};               // the exponent's bias is 8 less
}

template <typename Math> DEVICE Math clamp(Math x, Math low, Math high) { return x < low ? low : x > high ? high : x; }

// Rounds to nearest, ties to even. Integers saturate, and NaN gives 0. As in oneDNN, bf16 is rounded through f32,
// and fp8 through f16. fp8 saturates too, except in a reorder.
template <typename T, bool SaturateFp8 = true, typename Math> DEVICE T narrow(Math x) {
  if constexpr (is_same<T, f32> || is_same<T, f64>) {
    return T(x);
  } else if constexpr (is_same<T, f16>) {
    return ptx::round_to_f16(x);
  } else if constexpr (is_same<T, bf16>) {
    return {u16(x != x ? 0x7FC0 : round_bits<16>(__float_as_uint(f32(x))))};
  } else if constexpr (is_same<T, f8_e5m2>) {
    const f16 half = ptx::round_to_f16(SaturateFp8 ? clamp<Math>(x, -57344, 57344) : x);
    return {u8(x != x ? 0x7E : round_bits<8>(half.bits))};
  } else if constexpr (is_same<T, f8_e4m3>) {
    return round_to_e4m3(ptx::round_to_f16(SaturateFp8 ? clamp<Math>(x, -448, 448) : x));
  } else {
    static_assert(sizeof(T) < 4 || is_same<Math, f64>, "f32 cannot hold the limits of s32");
    constexpr s64 values = 1ll << 8 * sizeof(T), lowest = T(-1) < 0 ? -values / 2 : 0;
    return x != x ? T(0) : T(clamp<Math>(rint(x), lowest, lowest + values - 1));
  }
}
