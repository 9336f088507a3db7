// Host versions of the instructions on several values in one register.
#pragma once

#include "common/convert.cuh"

namespace ptx {

constexpr bool converts_fp8 = true;

template <typename T> u32 round_pair(f32 low, f32 high) {
  const auto round = [](f32 x) -> u32 {
    if (is_same<T, f16>) return round_to_f16(x).bits;
    return x != x ? 0x7FFF : (__float_as_uint(x) + 0x7FFF + (__float_as_uint(x) >> 16 & 1)) >> 16;
  };
  return round(low) | round(high) << 16;
}

template <typename T> u32 round_to_bytes(const f32* x) {
  u32 result = 0;
  for (int i = 0; i < 4; ++i) result |= u32(u8(narrow<T>(x[i]))) << 8 * i;
  return result;
}

template <typename T> u16 round_to_fp8_pair(f32 low, f32 high) {
  return narrow<T>(low).bits | narrow<T>(high).bits << 8;
}

template <typename T> u32 widen_fp8_pair(u16 pair) {
  return round_pair<f16>(::widen<f32>(T{u8(pair)}), ::widen<f32>(T{u8(pair >> 8)}));
}

template <typename T, typename Test> u32 test_pairs(u32 a, u32 b, Test test) {
  const auto half = [&](int shift) { return test(::widen<f32>(T{u16(a >> shift)}), ::widen<f32>(T{u16(b >> shift)})); };
  return (half(0) ? 0xFFFFu : 0) | (half(16) ? 0xFFFF0000u : 0);
}

template <typename T> u32 pairs_equal(u32 a, u32 b) {
  return test_pairs<T>(a, b, [](f32 x, f32 y) { return x == y; });
}

template <typename T> u32 pairs_greater(u32 a, u32 b) {
  return test_pairs<T>(a, b, [](f32 x, f32 y) { return x > y; });
}

template <typename T> u32 max_of_pairs(u32 a, u32 b) {
  const auto larger = [](u16 x, u16 y) { return fmaxf(::widen<f32>(T{x}), ::widen<f32>(T{y})); };
  return round_pair<T>(larger(a, b), larger(a >> 16, b >> 16));
}

inline u32 join_pair(u32 low, u32 high) { return low | high << 16; }

template <int Half> u32 join_halves(u32 a, u32 b) { return u16(a >> 16 * Half) | b >> 16 * Half << 16; }

inline u32 pick_bytes(u32 low, u32 high, u32 picks) {
  u32 result = 0;
  for (int i = 0; i < 4; ++i) result |= u32(u8((u64(high) << 32 | low) >> 8 * (picks >> 4 * i & 7))) << 8 * i;
  return result;
}

inline u32 without_bits(u32 bits, u32 a, u32 b) { return bits & ~(a | b); }

}  // namespace ptx
