// Host version of the named barriers.
#pragma once

#include "common/types.cuh"

namespace ptx {

inline void barrier_wait(u32 name, u32 threads) {
  static thread_local shim::Barrier barriers[16];
  barriers[name].members = threads;
  barriers[name].wait();
}

}  // namespace ptx
