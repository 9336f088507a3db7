// Host versions of the matrices of chunks. A shared address is an offset into `memory`.
#pragma once

#include "ptx/mma.cuh"

namespace ptx {

inline u32 shared_address(const void* pointer) { return static_cast<const char*>(pointer) - memory; }
template <typename T> T& shared_at(u32 address) { return *reinterpret_cast<T*>(memory + address); }

template <bool Transposed, int Count> void load_chunks(u32 (&r)[Count], u32 address) {
  u32 all[4];
  load_fragment<Transposed>(all, memory + (threadIdx.x % 32 < 8 * Count ? address : 0));
  memcpy(r, all, sizeof(r));
}

inline void store_chunks_if(bool wanted, u32 address, const u32 (&r)[4]) {
  if (!wanted) return;
  if (address % 16) __builtin_trap();
  const int matrix = threadIdx.x % 32 / 8, column = threadIdx.x % 8;
  shim::with_all_lanes(r, [&](auto of) {
    for (int i = 0; i < 8; ++i) shared_at<u16>(address + 2 * i) = of(4 * i + column / 2)[matrix] >> column % 2 * 16;
  });
}

template <typename T, int Chunks> void mma_chunks(f32* sums, const u32* a, const u32 (&b)[Chunks]) {
  struct { f32 a[2 * Chunks][2], b[Chunks][2]; } mine;
  for (int i = 0; i < 4 * Chunks; ++i) mine.a[i / 2][i % 2] = ::widen<f32>(T{u16(a[i / 2] >> i % 2 * 16)});
  for (int i = 0; i < 2 * Chunks; ++i) mine.b[i / 2][i % 2] = ::widen<f32>(T{u16(b[i / 2] >> i % 2 * 16)});
  const int lane = threadIdx.x % 32;
  shim::with_all_lanes(mine, [&](auto of) {
    for (int i = 0; i < 4; ++i) {
      for (int k = 0; k < 8 * Chunks; ++k) {
        const auto &row = of(lane / 4 * 4 + k % 8 / 2), &column = of((lane % 4 * 2 + i % 2) * 4 + k % 8 / 2);
        sums[i] += row.a[k / 8 * 2 + i / 2][k % 2] * column.b[k / 8][k % 2];
      }
    }
  });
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
