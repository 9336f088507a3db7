// A copy of ptx/copy.cuh under a predicate. The compiler would branch around it, and move nothing across the branch.
#pragma once

#include "ptx/shared.cuh"

namespace ptx {

// 16 bytes.
DEVICE void copy_or_clear_if(bool wanted, void* to, const void* from, bool inside) {
  asm volatile("{ .reg .pred p, q; setp.ne.u32 p, %2, 0; setp.ne.u32 q, %3, 0;"
               "@q cp.async.cg.shared.global.L2::128B [%0], [%1], 16, p; }"
               ::"r"(shared_address(to)), "l"(from), "r"(u32(!inside)), "r"(u32(wanted)));
}

}  // namespace ptx
