// Host version of the predicated store.
#pragma once

#include "common/types.cuh"

namespace ptx {

inline void store_if(bool wanted, void* address, uint4 x) {
  if (wanted) *static_cast<uint4*>(address) = x;
}

}  // namespace ptx
