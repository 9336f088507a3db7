// kernels/ptx/ballot.cuh on the host.
#pragma once

#include "ptx/warp.cuh"

namespace ptx {

inline u32 ballot(bool condition) {
  u32 bits = 0;
  shim::with_all_lanes(condition, [&](auto of) {
    for (int lane = 0; lane < 32; ++lane) bits |= u32(of(lane)) << lane;
  });
  return bits;
}

}  // namespace ptx
