// Warpgroup matrix multiplication, all but the instruction itself, whose operand list varies with the tile:
// primdesc/cuda/gemm/wgmma_instruction.py generates it. All 128 threads of a warpgroup make each call.
//
// A warp holds 16 rows of the 64. Lane i has, for each 8 columns, four accumulators: columns 2*(i%4) and the
// next, first of row i/4, then of row i/4 + 8.
#pragma once

#include "common/types.cuh"

#ifndef __CUDA_ARCH_FEAT_SM90_ALL
#error "wgmma needs the target sm_90a"
#endif

namespace ptx {

// The start and the swizzle of a descriptor, to which distances can be added. Rows of 16 bytes have no swizzle.
template <int RowBytes> DEVICE u64 descriptor_base(u32 address) {
  constexpr u64 swizzle = RowBytes == 128 ? 1 : RowBytes == 64 ? 2 : RowBytes == 32 ? 3 : 0;
  return (address & 0x3FFFF) >> 4 | swizzle << 62;
}

// Comes between other accesses to the registers and the wgmma that uses them.
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until all but the last `Pending` committed groups are done.
template <int Pending> DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// The compiler does not know that wgmma is asynchronous. These two keep it from moving work on the accumulators
// across the fence or the wait.
template <typename T, int N> DEVICE void clear_accumulators(T (&accumulators)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if constexpr (is_same<T, f32>) asm volatile("mov.f32 %0, 0f00000000;" : "=f"(accumulators[i]));
    else asm volatile("mov.s32 %0, 0;" : "=r"(accumulators[i]));
  }
}

template <typename T, int N> DEVICE void pin_accumulators(T (&accumulators)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if constexpr (is_same<T, f32>) asm volatile("" : "+f"(accumulators[i]));
    else asm volatile("" : "+r"(accumulators[i]));
  }
}

// Move registers between the warpgroups of a block. Each role must be one branch of a single if/else.
template <int Count> DEVICE void release_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count> DEVICE void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

}  // namespace ptx
