// On the host a warp is one thread, so that threads can run one after another.
#pragma once

#include "common/types.cuh"

constexpr int warp_size = 1;

namespace ptx {
template <typename T> T from_lane_xor(T value, int) { return value; }
}
