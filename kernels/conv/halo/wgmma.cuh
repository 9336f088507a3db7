// The halo kernels' products on Hopper. wgmma swizzles by address, so an operand may start at any row.
#pragma once

#include "conv/halo/mma.cuh"
#include "ptx/shared.cuh"
#include "ptx/wgmma.cuh"

// Waits for all but the last `Pending` groups of this thread's copies, and shows its writes to the tensor cores. A
// barrier must follow.
template <int Pending> DEVICE void await_operands() {
  ptx::await_copy_groups<Pending>();
  ptx::fence_for_async_reads();
}

// Adds the steps from `first` up to `end`.
DEVICE void multiply(Sums& sums, const Operands& operands, s32 first, s32 end) {
  const u32 base = ptx::shared_address(memory);
  Descriptor a[Config::m_tiles];
  Descriptor b = operands.b + ptx::descriptor_base<Config::b_row_bytes>(base) + first * operands.b_step;
#pragma unroll
  for (int m = 0; m < Config::m_tiles; ++m) {
    a[m] = operands.a + operands.a_tiles[m] + ptx::descriptor_base<Config::a_row_bytes>(base);
    ptx::pin_accumulators(sums[m]);
  }
#pragma unroll(Config::m_tiles == 1 ? 4 : 2)
  for (s32 step = first; step < end; ++step, b += operands.b_step) {
    const Descriptor offset = operands.a_steps[step];
    ptx::wgmma_fence();
#pragma unroll
    for (int m = 0; m < Config::m_tiles; ++m) wgmma(sums[m], a[m] + offset, b);
    ptx::wgmma_commit();
  }
  ptx::wgmma_wait<0>();
#pragma unroll
  for (auto& tile : sums) ptx::pin_accumulators(tile);
}
