// Host versions of shared addresses, which count from the start of `memory`, and of ldmatrix and stmatrix.
#pragma once

#include "common/types.cuh"

namespace ptx {

inline u32 shared_address(const void* pointer) { return static_cast<const char*>(pointer) - memory; }

template <typename T> T& shared_at(u32 address) { return *reinterpret_cast<T*>(memory + address); }

template <typename Word> Word load_shared_word(const void* address) { return *static_cast<const Word*>(address); }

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

template <bool Transposed = false, int Count> void load_matrices(u32 (&r)[Count], u32 row_address) {
  u16 all[8];
  const u32 address = threadIdx.x % 32 < 8 * Count ? row_address : 0;
  move_matrices<Transposed>(all, address, [](u16& own, u16 shared) { own = shared; });
  memcpy(r, all, sizeof(r));
}

template <bool Transposed = false> void store_matrices(u32 row_address, const u32 (&r)[4]) {
  move_matrices<Transposed>(reinterpret_cast<const u16*>(r), row_address, [](u16 own, u16& shared) { shared = own; });
}

inline void store_transposed_if(bool wanted, u32 address, const u32 (&r)[4]) {
  if (wanted) store_matrices<true>(address, r);
}

}  // namespace ptx
