// Host versions of the accesses with a cache hint.
#pragma once

#include "common/types.cuh"

namespace ptx {

inline uint4 load_evict_first(const void* address) { return *static_cast<const uint4*>(address); }

inline void store_evict_first(void* address, uint4 x) { *static_cast<uint4*>(address) = x; }

}  // namespace ptx
