// A vote of a whole warp that keeps each lane's answer.
#pragma once

#include "common/types.cuh"

namespace ptx {

// Bit i is the condition of lane i.
DEVICE u32 ballot(bool condition) { return __ballot_sync(~0u, condition); }

}  // namespace ptx
