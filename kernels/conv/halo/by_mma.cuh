// The halo kernels' products by mma.sync, for sm_80 and later.
#pragma once

#include "conv/halo/operands.cuh"

DEVICE void publish_to_tensor_cores() {}

DEVICE void multiply_batch(Sums& sums, Fragments& a, SharedMatrix b) {
  constexpr int eights = Config::columns / 8;
  const u32 lane = threadIdx.x % 32;
  const char* const row = b.data + lane / 8 % 2 * b.k_bytes + lane % 8 * 16;
#pragma unroll
  for (int step = 0; step < Config::batch_steps; ++step) {
#pragma unroll
    for (int first = 0; first < eights; first += 2) {
      const int count = first + 1 < eights ? 2 : 1;
      u32 columns[4];
      const u32 eight = first + lane / 16 % count;
      ptx::load_fragment<Config::transposed>(columns, row + step * b.step_bytes() + eight * b.column_bytes);
#pragma unroll
      for (int i = 0; i < count * Config::down; ++i) {
        ptx::mma<Config::Input>(&sums[i / count][4 * (first + i % count)], a[step][i / count], &columns[i % count * 2]);
      }
    }
  }
}
