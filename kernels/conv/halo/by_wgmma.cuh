// The halo kernels' products on Hopper. A team waits for each batch, and meanwhile the other teams use the tensor cores.
#pragma once

#include "conv/halo/operands.cuh"
#include "ptx/wgmma.cuh"

DEVICE void publish_to_tensor_cores() { ptx::fence_for_async_reads(); }

DEVICE void multiply_batch(Sums& sums, Fragments& a, SharedMatrix b) {
  const u64 first = ptx::unswizzled_operand(ptx::shared_address(b.data), b.k_bytes, b.column_bytes);
#pragma unroll
  for (auto& tile : sums) ptx::pin_accumulators(tile);
  ptx::wgmma_fence();
#pragma unroll
  for (int step = 0; step < Config::batch_steps; ++step) {
#pragma unroll
    for (int down = 0; down < Config::down; ++down) wgmma(sums[down], a[step][down], first + step * b.step_bytes() / 16);
  }
  ptx::wgmma_commit();
  ptx::wgmma_wait<0>();
#pragma unroll
  for (auto& tile : sums) ptx::pin_accumulators(tile);
}
