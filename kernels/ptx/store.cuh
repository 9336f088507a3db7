// A store to global memory under a predicate. Behind a branch, the compiler would work out each address only once
// the branch is taken, one store after another.
#pragma once

#include "common/types.cuh"

namespace ptx {

DEVICE void store_if(bool wanted, void* address, uint4 x) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v4.u32 [%1], {%2, %3, %4, %5};}"
               ::"r"(u32(wanted)), "l"(address), "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w));
}

}  // namespace ptx
