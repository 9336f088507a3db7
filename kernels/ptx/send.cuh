// Stores to the shared memory of another block of the cluster, which count their bytes on an mbarrier there. Unlike
// plain stores and a cluster barrier, they need no fence over all memory.
#pragma once

#include "common/types.cuh"

namespace ptx {

// Arrives at the cluster's barrier, and orders nothing but `fence_mbarrier_init`. `cluster_wait` must follow.
DEVICE void cluster_arrive_relaxed() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }

// The same shared address in another block.
DEVICE u32 address_in_block(u32 address, u32 block) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
  return address;
}

// Four values. Both addresses are in the same block.
DEVICE void send(u32 to, u32 barrier, const f32* x) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, [%1];"
               ::"r"(to), "r"(barrier), "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3]) : "memory");
}

}  // namespace ptx
