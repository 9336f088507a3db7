// Accesses to global memory whose cache lines are the first to be evicted.
#pragma once

#include "common/types.cuh"

namespace ptx {

DEVICE uint4 load_evict_first(const void* address) { return __ldcs(static_cast<const uint4*>(address)); }

DEVICE void store_evict_first(void* address, uint4 x) { __stcs(static_cast<uint4*>(address), x); }

}  // namespace ptx
