// Host versions of the exchanges within a warp.
#pragma once

#include "common/types.cuh"

constexpr int warp_size = 32;

namespace ptx {

template <typename T> T from_lane(T value, int lane) {
  T result;
  shim::with_all_lanes(value, [&](auto of) { result = of(lane % warp_size); });
  return result;
}

template <typename T> T from_lane_xor(T value, int mask) { return from_lane(value, threadIdx.x % warp_size ^ mask); }

inline bool in_any_lane(bool condition) {
  bool any = false;
  shim::with_all_lanes(condition, [&](auto of) {
    for (int lane = 0; lane < 32; ++lane) any |= of(lane);
  });
  return any;
}

}  // namespace ptx
