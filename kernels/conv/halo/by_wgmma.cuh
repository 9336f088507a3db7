// The halo kernels' products on Hopper. A team waits for each batch, and meanwhile the other teams use the tensor cores.
#pragma once

#include "conv/halo/operands.cuh"
#include "ptx/wgmma.cuh"

DEVICE void publish_to_tensor_cores() { ptx::fence_for_async_reads(); }

DEVICE void multiply_batch(Sums& sums, Fragments& a, SharedMatrix b) {
  constexpr u32 eight_rows = 8 * Config::b_row_bytes;
  constexpr bool sheets_lead = !Config::transposed || Config::b_row_bytes > piece_bytes;
  const u64 first = ptx::describe_operand<Config::b_row_bytes>(
      ptx::shared_address(memory) + b.at, sheets_lead ? b.sheet_bytes : eight_rows, sheets_lead ? eight_rows : b.sheet_bytes);
#pragma unroll
  for (auto& tile : sums) ptx::pin_accumulators(tile);
  ptx::wgmma_fence();
#pragma unroll
  for (int step = 0; step < Config::batch_steps; ++step) {
#pragma unroll
    for (int down = 0; down < Config::down; ++down) wgmma(sums[down], a[step][down], first + step * b.step_bytes / 16);
  }
  ptx::wgmma_commit();
  ptx::wgmma_wait<0>();
#pragma unroll
  for (auto& tile : sums) ptx::pin_accumulators(tile);
}
