// Host version of the predicated copy.
#pragma once

#include "ptx/copy.cuh"

namespace ptx {

inline void copy_or_clear_if(bool wanted, void* to, const void* from, bool inside) {
  if (wanted) copy_or_clear<16>(to, from, inside);
}

}  // namespace ptx
