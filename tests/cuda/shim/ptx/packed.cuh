// Host versions of the conversions of several values in one register.
#pragma once

#include "common/convert.cuh"

namespace ptx {

constexpr bool converts_fp8 = true;

template <typename T> u32 round_to_bytes(const f32* x) {
  u32 result = 0;
  for (int i = 0; i < 4; ++i) result |= u32(u8(narrow<T>(x[i]))) << 8 * i;
  return result;
}

template <typename T> u16 round_to_fp8_pair(u32 halves) {
  return narrow<T>(widen(f16{u16(halves)})).bits | narrow<T>(widen(f16{u16(halves >> 16)})).bits << 8;
}

template <typename T> u32 widen_fp8_pair(u16 pair) {
  return round_pair<f16>(::widen<f32>(T{u8(pair)}), ::widen<f32>(T{u8(pair >> 8)}));
}

}  // namespace ptx
