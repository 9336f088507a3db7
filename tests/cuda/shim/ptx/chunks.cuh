// Host versions of the matrices of chunks.
#pragma once

#include "ptx/mma.cuh"
#include "ptx/shared.cuh"

namespace ptx {

template <typename T> T& shared_at(u32 address) { return *reinterpret_cast<T*>(memory + address); }

template <bool Transposed, int Count> void load_chunks(u32 (&r)[Count], u32 address) {
  u32 all[4];
  load_matrices<Transposed>(all, threadIdx.x % 32 < 8 * Count ? address : 0);
  memcpy(r, all, sizeof(r));
}

inline void store_chunks_if(bool wanted, u32 address, const u32 (&r)[4]) {
  if (wanted) store_matrices<true>(address, r);
}

template <typename T, int Chunks> void mma_chunks(f32* sums, const u32* a, const u32 (&b)[Chunks]) {
  u32 whole_a[4] = {}, whole_b[2] = {};
  memcpy(whole_a, a, 8 * Chunks), memcpy(whole_b, b, 4 * Chunks);
  mma<T>(sums, whole_a, whole_b);
}

template <int Half> u32 join_halves(u32 a, u32 b) { return u16(a >> 16 * Half) | b >> 16 * Half << 16; }

inline u32 kept(u32 x) { return x; }

inline bool in_any_lane(bool condition) {
  bool any = false;
  shim::with_all_lanes(condition, [&](auto of) {
    for (int lane = 0; lane < 32; ++lane) any |= of(lane);
  });
  return any;
}

}  // namespace ptx
