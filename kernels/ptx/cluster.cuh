// Clusters: blocks that run at the same time and can read each other's shared memory. They need sm_90 or later.
#pragma once

#include "common/types.cuh"

namespace ptx {

// Every thread of the cluster arrives, then waits. What a thread did before it arrived is visible after the wait.
DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// The same place in the shared memory of another block of the cluster, which must not exit while it is read.
template <typename T> DEVICE const T* in_block(const T* address, u32 block) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(address) : "r"(block));
  return address;
}

}  // namespace ptx
