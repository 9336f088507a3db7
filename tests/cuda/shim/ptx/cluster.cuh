// The host runs one block at a time, so it has no clusters: a kernel that calls these does not load.
#pragma once

#include "common/types.cuh"

namespace ptx {

void cluster_arrive();
void cluster_arrive_relaxed();
void cluster_wait();
template <typename T> const T* in_block(const T* address, u32 block);

}  // namespace ptx
