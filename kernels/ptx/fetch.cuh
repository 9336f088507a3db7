// Copies from global to shared memory that pass through no register, so that a thread can have many in flight.
#pragma once

#include "ptx/shared.cuh"

namespace ptx {

// Both addresses are multiples of `Bytes`, which is 4, 8 or 16.
template <int Bytes> DEVICE void fetch(void* to, const void* from) {
  const u32 address = shared_address(to);
  if constexpr (Bytes == 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(from));
  else asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(address), "l"(from), "n"(Bytes));
}

// Waits for all of this thread's copies. Other threads may read them after a barrier.
DEVICE void wait_for_fetches() { asm volatile("cp.async.wait_all;" ::: "memory"); }

}  // namespace ptx
