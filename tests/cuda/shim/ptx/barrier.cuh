// Host versions of mbarriers and named barriers.
#pragma once

#include "ptx/copy.cuh"

#define WATCHDOG 0  // the scheduler finds a deadlock

namespace ptx {

struct Mbarrier {
  s32 bytes;
  u16 pending, arrivals : 15, parity : 1;

  static Mbarrier& at(u32 address) { return *reinterpret_cast<Mbarrier*>(memory + address); }

  void count(int arrived, s32 more_bytes) {
    pending -= arrived, bytes += more_bytes, shim::block->progressed = true;
    if (!pending && !bytes) pending = arrivals, parity ^= 1;
  }
};

inline void mbarrier_init(u32 barrier, u32 arrivals) { Mbarrier::at(barrier) = {0, u16(arrivals), u16(arrivals), 0}; }
inline void fence_mbarrier_init() {}
inline void mbarrier_arrive(u32 barrier) { Mbarrier::at(barrier).count(1, 0); }
inline void mbarrier_arrive_expecting(u32 barrier, u32 bytes) { Mbarrier::at(barrier).count(1, bytes); }

inline void mbarrier_arrive_after_copies(u32 barrier) {
  end_copy_group(), await_copy_groups<0>();
  mbarrier_arrive(barrier);
}

inline bool mbarrier_try_wait(u32 barrier, u32 parity) {
  if (Mbarrier::at(barrier).parity != parity) return shim::block->progressed = true;
  return shim::yield(), false;
}

inline shim::Barrier& named_barrier(u32 name, u32 threads) {
  static thread_local shim::Barrier barriers[16];
  return barriers[name].members = threads, barriers[name];
}

inline void barrier_wait(u32 name, u32 threads) { named_barrier(name, threads).wait(); }

inline void barrier_arrive(u32 name, u32 threads) {
  shim::Barrier& barrier = named_barrier(name, threads);
  ++barrier.arrived, barrier.release_if_complete();
}

inline void trap() { __builtin_trap(); }

}  // namespace ptx
