// A host version of wgmma, which is done at once. tests/cuda/host_hopper.py calls it in place of the instruction.
#pragma once

#include "common/convert.cuh"

namespace ptx {

template <int RowBytes> u64 descriptor_base(u32 address) {
  return address >> 4 | u64(RowBytes == 128 ? 1 : RowBytes == 64 ? 2 : RowBytes == 32 ? 3 : 0) << 62;
}

// The 32 bytes along K of one row of A or column of B.
template <typename T, bool Transposed, typename Sum> void read_terms(Sum* terms, u64 descriptor, u32 outer) {
  const auto field = [&](int bit) -> u32 { return (descriptor >> bit & 0x3FFF) << 4; };
  const u32 row_bytes = descriptor >> 62 ? 256 >> (descriptor >> 62) : 16;
  for (u32 k = 0; k < 32 / sizeof(T); ++k) {
    const u32 row = Transposed ? k : outer;
    const u32 in_row = Transposed ? 2 * outer / row_bytes * field(16) + 2 * outer % row_bytes : k * sizeof(T);
    u32 byte = field(0) + row / 8 * field(32) + row % 8 * row_bytes + in_row;
    if (row_bytes == 16) {  // with no swizzle, the two distances are those between squares of 8 rows by 16 bytes
      const u32 in_square = row % 8 * 16 + (Transposed ? 2 * outer : k * sizeof(T)) % 16;
      byte = field(0) + outer / 8 * field(32) + k * sizeof(T) / 16 * field(16) + in_square;
    }
    terms[k] = ::widen<Sum>(*reinterpret_cast<const T*>(memory + (byte ^ (byte >> 3 & row_bytes - 16))));
  }
}

// This lane's two rows of A, from shared memory.
template <typename T, bool Transposed, typename Sum, int Terms> void read_rows(Sum (&rows)[2][Terms], u64 a) {
  const int first = threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
  for (int i = 0; i < 2; ++i) read_terms<T, Transposed>(rows[i], a, first + 8 * i);
}

// The same from registers, which hold a 16-bit type as those of mma.sync do.
template <typename T, bool Transposed> void read_rows(f32 (&rows)[2][16], const u32 (&a)[4]) {
  const int first_lane = threadIdx.x % 32 / 4 * 4;
  shim::with_all_lanes(reinterpret_cast<const T*>(a), [&](auto of) {
    for (int i = 0; i < 2; ++i) {
      for (int k = 0; k < 16; ++k) rows[i][k] = ::widen<f32>(of(first_lane + k % 8 / 2)[k / 8 * 4 + 2 * i + k % 2]);
    }
  });
}

// The lanes of a warp share out the reading of B.
template <typename A, typename B, bool Adds, bool ATransposed, bool BTransposed, typename Sum, int Count, typename Rows>
void wgmma_on_host(Sum (&sums)[Count], const Rows& a, u64 b) {
  constexpr int terms = 32 / sizeof(A);
  const int lane = threadIdx.x % 32;
  struct { Sum columns[8][terms]; } mine;
  Sum rows[2][terms];
  read_rows<A, ATransposed>(rows, a);
  if (!Adds) memset(sums, 0, sizeof(sums));
  for (int column = lane; column < 2 * Count; column += 32) {
    read_terms<B, BTransposed>(mine.columns[column / 32], b, column);
  }
  shim::with_all_lanes(mine, [&](auto of) {
    for (int i = 0; i < Count; ++i) {
      const int column = i / 4 * 8 + lane % 4 * 2 + i % 2;
      const Sum* const other = of(column % 32).columns[column / 32];
      for (int k = 0; k < terms; ++k) sums[i] += rows[i / 2 % 2][k] * other[k];
    }
  });
}

inline void wgmma_fence() {}
inline void wgmma_commit() {}
template <int Pending> void wgmma_wait() {}
template <typename T, int N> void clear_accumulators(T (&accumulators)[N]) { memset(accumulators, 0, N * sizeof(T)); }
template <typename T, int N> void pin_accumulators(T (&)[N]) {}
template <int Count> void release_registers() {}
template <int Count> void claim_registers() {}

}  // namespace ptx
