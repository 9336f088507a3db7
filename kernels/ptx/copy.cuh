// Copies from global to shared memory that pass through no register, so that a thread can have many in flight.
// They need sm_80 or later. Other threads may read what a thread has awaited only after a barrier.
#pragma once

#include "ptx/shared.cuh"

namespace ptx {

// Both addresses are multiples of `Bytes`, which is 4, 8 or 16.
template <int Bytes> DEVICE void copy(void* to, const void* from) {
  const u32 address = shared_address(to);
  if constexpr (Bytes == 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(from));
  else asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(address), "l"(from), "n"(Bytes));
}

// Copies if `inside`, and else writes zeros without reading `from`. It has L2 fetch the whole cache line.
template <int Bytes> DEVICE void copy_or_clear(void* to, const void* from, bool inside) {
  const u32 address = shared_address(to);
  const u32 clears = !inside;
  if constexpr (Bytes == 16) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; cp.async.cg.shared.global.L2::128B [%0], [%1], 16, p; }"
                 ::"r"(address), "l"(from), "r"(clears));
  } else {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; cp.async.ca.shared.global.L2::128B [%0], [%1], %3, p; }"
                 ::"r"(address), "l"(from), "r"(clears), "n"(Bytes));
  }
}

// `copy_or_clear` under a predicate. The compiler would branch around a copy, and move nothing across the branch.
template <int Bytes = 16> DEVICE void copy_or_clear_if(bool wanted, void* to, const void* from, bool inside) {
  if constexpr (Bytes == 16) {
    asm volatile("{ .reg .pred p, q; setp.ne.u32 p, %2, 0; setp.ne.u32 q, %3, 0;"
                 "@q cp.async.cg.shared.global.L2::128B [%0], [%1], 16, p; }"
                 ::"r"(shared_address(to)), "l"(from), "r"(u32(!inside)), "r"(u32(wanted)));
  } else {
    asm volatile("{ .reg .pred p, q; setp.ne.u32 p, %2, 0; setp.ne.u32 q, %3, 0;"
                 "@q cp.async.ca.shared.global.L2::128B [%0], [%1], %4, p; }"
                 ::"r"(shared_address(to)), "l"(from), "r"(u32(!inside)), "r"(u32(wanted)), "n"(Bytes));
  }
}

DEVICE void end_copy_group() { asm volatile("cp.async.commit_group;"); }

// Waits for all but this thread's latest `Pending` groups.
template <int Pending> DEVICE void await_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// Ends a group, and waits for all.
DEVICE void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

}  // namespace ptx
