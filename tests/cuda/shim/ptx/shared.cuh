// Host versions of shared addresses, which count from the start of `memory`, and of ldmatrix and stmatrix.
#pragma once

#include "common/swizzle.cuh"

namespace ptx {

inline u32 shared_address(const void* pointer) { return static_cast<const char*>(pointer) - memory; }
inline void fence_for_async_reads() {}

// Calls `move(own, shared)` for each of this lane's eight values.
template <bool Transposed, typename Value, typename Move> void move_matrices(Value* own, u32 row_address, Move move) {
  if (row_address % 16) __builtin_trap();
  const int lane = threadIdx.x % 32;
  shim::with_all_lanes(reinterpret_cast<u16*>(memory + row_address), [&](auto of) {
    for (int i = 0; i < 8; ++i) {
      const int row = lane / 4, column = lane % 4 * 2 + i % 2;
      move(own[i], Transposed ? of(i / 2 * 8 + column)[row] : of(i / 2 * 8 + row)[column]);
    }
  });
}

template <bool Transposed = false> void load_matrices(u32 (&r)[4], u32 row_address) {
  move_matrices<Transposed>(reinterpret_cast<u16*>(r), row_address, [](u16& own, u16 shared) { own = shared; });
}

template <bool Transposed = false> void store_matrices(u32 row_address, const u32 (&r)[4]) {
  move_matrices<Transposed>(reinterpret_cast<const u16*>(r), row_address, [](u16 own, u16& shared) { shared = own; });
}

}  // namespace ptx
