// The halo kernels' products by mma.sync, for sm_80 and later.
#pragma once

#include "conv/halo/operands.cuh"
#include "ptx/warp.cuh"

DEVICE void publish_to_tensor_cores() {}

DEVICE void multiply_batch(Sums& sums, Fragments& a, SharedMatrix b) {
  constexpr int eights = Config::columns / 8, row_bytes = Config::b_row_bytes, row_pieces = row_bytes / piece_bytes;
  const Swizzle swizzle = {3, row_bytes - piece_bytes};
  const u32 lane = threadIdx.x % warp_size, row = b.at + lane / 8 % 2 * (b.step_bytes / 2) + lane % 8 * row_bytes;
#pragma unroll
  for (int step = 0; step < Config::batch_steps; ++step) {
#pragma unroll
    for (int first = 0; first < eights; first += 2) {
      const int count = first + 1 < eights ? 2 : 1;
      u32 columns[4];
      const u32 eight = first + lane / 16 % count;
      const u32 across = Config::transposed ? eight / row_pieces * b.sheet_bytes + eight % row_pieces * piece_bytes
                                            : eight * 8 * row_bytes;
      ptx::load_fragment<Config::transposed>(columns, memory + swizzle(row + step * b.step_bytes + across));
#pragma unroll
      for (int i = 0; i < count * Config::down; ++i) {
        ptx::mma<Config::Input>(&sums[i / count][4 * (first + i % count)], a[step][i / count], &columns[i % count * 2]);
      }
    }
  }
}
