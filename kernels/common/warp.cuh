// A warp's lanes, and reductions across them. Their order is fixed, so that results repeat bit for bit, and every lane
// gets the result.
#pragma once

#include "ptx/warp.cuh"

DEVICE int lane_index() { return threadIdx.x % warp_size; }

template <typename T> DEVICE T warp_sum(T value) {
#pragma unroll
  for (int mask = warp_size / 2; mask > 0; mask /= 2) value += ptx::from_lane_xor(value, mask);
  return value;
}

template <typename T> DEVICE T warp_max(T value) {
#pragma unroll
  for (int mask = warp_size / 2; mask > 0; mask /= 2) value = fmax(value, ptx::from_lane_xor(value, mask));
  return value;
}
