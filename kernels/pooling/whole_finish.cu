// The end of pooling/whole_forward.cu where it works in parts: a warp merges the parts of one dst element.
//
// Config  threads, Src, and those of pooling/reductions.cuh
// Params  dst, workspace, count (of dst elements), channels, length (positions in an image), partials, parts
#include "pooling/whole_result.cuh"

extern "C" __global__ void __launch_bounds__(Config::threads) pooling_whole_finish(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  const s32 number = blockIdx.x * (Config::threads / warp_size) + threadIdx.x / warp_size;
  if (number >= p.count) return;
  const Partial* const parts = static_cast<const Partial*>(p.partials) + s64(number) * p.parts;
  Partial result = Partial::empty();
#pragma unroll 4
  for (s32 part = threadIdx.x % warp_size; part < p.parts; part += warp_size) result.merge(parts[part]);
#pragma unroll
  for (int mask = 1; mask < warp_size; mask *= 2) result.merge_with_lane_xor(mask);
  if (threadIdx.x % warp_size == 0) result.write(p, p.channels.quotient(number), p.channels.remainder(number));
}
