// Exchange within a warp. All of its lanes must make the call.
#pragma once

#include "common/types.cuh"

constexpr int warp_size = 32;

namespace ptx {

template <typename T> DEVICE T from_lane(T value, int lane) { return __shfl_sync(~0u, value, lane); }
template <typename T> DEVICE T from_lane_xor(T value, int mask) { return __shfl_xor_sync(~0u, value, mask); }

DEVICE bool in_any_lane(bool condition) { return __any_sync(~0u, condition); }

}  // namespace ptx
