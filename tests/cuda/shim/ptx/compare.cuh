// Host versions of the comparisons of pairs.
#pragma once

#include "common/convert.cuh"

namespace ptx {

inline u32 join_pair(u32 low, u32 high) { return low | high << 16; }

template <typename T, typename Test> u32 test_pairs(u32 a, u32 b, Test test) {
  const auto half = [&](int shift) { return test(::widen<f32>(T{u16(a >> shift)}), ::widen<f32>(T{u16(b >> shift)})); };
  return (half(0) ? 0xFFFFu : 0) | (half(16) ? 0xFFFF0000u : 0);
}

template <typename T> u32 pairs_equal(u32 a, u32 b) {
  return test_pairs<T>(a, b, [](f32 x, f32 y) { return x == y; });
}

template <typename T> u32 pairs_not_at_most(u32 a, u32 b) {
  return test_pairs<T>(a, b, [](f32 x, f32 y) { return !(x <= y); });
}

}  // namespace ptx
