// Clusters: blocks that run at the same time and can reach each other's shared memory. They need sm_90 or later.
#pragma once

#include "common/types.cuh"

namespace ptx {

// Every thread of the cluster arrives, then waits. What a thread did before it arrived is visible after the wait.
DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// Maps a pointer into the shared memory of another block of the cluster, which must not exit while it is read.
template <typename T> DEVICE const T* in_block(const T* address, u32 block) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(address) : "r"(block));
  return address;
}

// Arrives at the cluster's barrier, and orders nothing but `fence_mbarrier_init`. `cluster_wait` must follow.
DEVICE void cluster_arrive_relaxed() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }

// Maps a 32-bit shared address into another block.
DEVICE u32 address_in_block(u32 address, u32 block) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
  return address;
}

// Stores four values to another block, and counts their bytes on an mbarrier there. Unlike plain stores and a cluster
// barrier, it needs no fence over all memory.
DEVICE void send(u32 to, u32 barrier, const f32* x) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, [%1];"
               ::"r"(to), "r"(barrier), "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3]) : "memory");
}

// Makes what other blocks sent visible to this thread, once it has seen the barrier's phase end. Their bytes are
// counted with a release at the cluster's scope, and `mbarrier_try_wait` acquires only at the block's.
DEVICE void acquire_sent(u32 barrier, u32 parity) {
  asm volatile("{.reg .pred p; mbarrier.test_wait.parity.acquire.cluster.shared::cta.b64 p, [%0], %1;}"
               ::"r"(barrier), "r"(parity) : "memory");
}

}  // namespace ptx
