// Host versions of TMA's copies, which land at once. tests/cuda/host_hopper.py encodes the maps.
#pragma once

#include "common/convert.cuh"
#include "ptx/barrier.cuh"

struct alignas(64) TensorMap {
  char* data;
  s64 strides[4];
  s32 dims[5];
  s16 box[5], lower[3], upper[3], steps[3], rank, itemsize, rounds_to_tf32;

  u32 row_bytes() const { return box[0] * itemsize; }

  // Moves one row of a box, which starts at the coordinates `at`. A store clips it at a multiple of 16 bytes.
  template <bool Stores> void move_row(u32 shared, const s32* at) const {
    if (at[0] * itemsize % 16) __builtin_trap();
    bool inside = true;
    char* row = data;
    for (int axis = 1; axis < rank; ++axis) {
      inside &= at[axis] >= 0 && at[axis] < dims[axis], row += at[axis] * strides[axis - 1];
    }
    const s64 end = Stores ? (s64(dims[0]) * itemsize + 15) / 16 * 16 : s64(dims[0]) * itemsize;
    for (u32 i = 0; i < row_bytes(); i += itemsize) {
      const s64 byte = s64(at[0]) * itemsize + i;
      const bool exists = inside && byte >= 0 && byte < end;
      char* const element = memory + (shared + i ^ (shared + i >> 3 & row_bytes() - 16));
      if (Stores && exists) memcpy(row + byte, element, itemsize);
      if (!Stores) exists ? memcpy(element, row + byte, itemsize) : memset(element, 0, itemsize);
      if (rounds_to_tf32) *reinterpret_cast<u32*>(element) = round_bits<13>(*reinterpret_cast<u32*>(element)) << 13;
    }
  }

  // Both return the bytes that they moved.
  template <bool Stores> u32 move_box(u32 shared, s32 x, s32 y, s32 z, s32 fourth, s32 fifth = 0) const {
    for (s32 i = 0; i < box[1] * box[2]; ++i) {
      const s32 at[] = {x, y + i % box[1], z + i / box[1], fourth, fifth};
      move_row<Stores>(shared + i * row_bytes(), at);
    }
    return box[1] * box[2] * row_bytes();
  }

  template <bool Stores> u32 move_pixels(u32 shared, s32 channel, s32 image, Dhw first, Dhw tap) const {
    s32 base[] = {first.w, first.h, first.d};
    for (s32 i = 0; i < box[1]; ++i) {
      s32 at[] = {channel, base[0] + tap.w, base[1] + tap.h, base[2] + tap.d, 0}, axis = 0;
      at[rank - 1] = image;
      move_row<Stores>(shared + i * row_bytes(), at);
      for (; axis < rank - 2 && (base[axis] += steps[axis]) >= dims[axis + 1] + upper[axis]; ++axis) {
        base[axis] = lower[axis];
      }
      image += axis == rank - 2;
    }
    return box[1] * row_bytes();
  }
};

namespace ptx {

inline bool elect_one() { return __syncwarp(), threadIdx.x % 32 == 0; }
inline void prefetch_map(const TensorMap&) {}

inline void load_box(u32 to, const TensorMap& map, u32 barrier, s32 x, s32 y, s32 z) {
  if (map.rank != 3) __builtin_trap();
  Mbarrier::at(barrier).count(0, -map.move_box<false>(to, x, y, z, 0));
}

inline void load_box(u32 to, const TensorMap& map, u32 barrier, s32 x, s32 y, s32 z, s32 last) {
  if (map.rank != 4) __builtin_trap();
  Mbarrier::at(barrier).count(0, -map.move_box<false>(to, x, y, z, last));
}

inline void load_box(u32 to, const TensorMap& map, u32 barrier, s32 x, s32 y, s32 z, s32 fourth, s32 last) {
  if (map.rank != 5) __builtin_trap();
  Mbarrier::at(barrier).count(0, -map.move_box<false>(to, x, y, z, fourth, last));
}

template <int Rank> void load_im2col(u32 to, const TensorMap& map, u32 barrier, s32 channel, s32 n, Dhw at, Dhw tap) {
  if (map.rank != Rank + 2) __builtin_trap();
  Mbarrier::at(barrier).count(0, -map.move_pixels<false>(to, channel, n, at, tap));
}

inline void store_box(const TensorMap& map, u32 from, s32 x, s32 y, s32 z) { map.move_box<true>(from, x, y, z, 0); }

inline void store_im2col(const TensorMap& map, u32 from, s32 channel, s32 n, Dhw at) {
  map.move_pixels<true>(from, channel, n, at, {});
}

inline void commit_stores() {}
template <int Pending> void wait_for_store_reads() {}

}  // namespace ptx
