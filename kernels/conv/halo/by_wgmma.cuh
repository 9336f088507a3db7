// The halo kernels' products on Hopper. wgmma swizzles by address, so an operand may start at any row.
#pragma once

#include "conv/halo/operands.cuh"
#include "ptx/shared.cuh"
#include "ptx/wgmma.cuh"

// Between a thread's writes to shared memory and the barrier after which they are multiplied.
DEVICE void publish_to_tensor_cores() { ptx::fence_for_async_reads(); }

DEVICE void multiply(Sums& sums, const Operands& operands, s32 first, s32 end) {
  const u32 base = ptx::shared_address(memory);
  Descriptor a[Config::down];
  Descriptor b = operands.b + ptx::descriptor_base<Config::b_row_bytes>(base) + first * operands.b_step;
#pragma unroll
  for (int down = 0; down < Config::down; ++down) {
    a[down] = operands.a + operands.a_tiles[down] + ptx::descriptor_base<Config::a_row_bytes>(base);
    ptx::pin_accumulators(sums[down]);
  }
#pragma unroll(Config::down == 1 ? 4 : 2)
  for (s32 step = first; step < end; ++step, b += operands.b_step) {
    const Descriptor offset = operands.a_steps[step];
    ptx::wgmma_fence();
#pragma unroll
    for (int down = 0; down < Config::down; ++down) wgmma(sums[down], a[down] + offset, b);
    ptx::wgmma_commit();
  }
  ptx::wgmma_wait<0>();
#pragma unroll
  for (auto& tile : sums) ptx::pin_accumulators(tile);
}
