// The second pass of backward weights with groups: adds the partial sums in a fixed order, and stores the weights.
//
// The partial sums are [split][element], and `p.walk` says which weight an element is. A block takes a few
// neighbouring elements, and its threads share out their splits.
#include "generated.cuh"

extern "C" __global__ void __launch_bounds__(Config::threads, 4) conv_sum_weights(const __grid_constant__ Params p) {
  __shared__ f32 totals[Config::threads];
  const s32 lanes = p.lanes.value, members = p.lanes.quotient(Config::threads), member = p.lanes.quotient(threadIdx.x);
  const s64 element = s64(blockIdx.x) * lanes + p.lanes.remainder(threadIdx.x);
  const s32 splits = element < p.walk.count ? p.splits : 0;

  f32 total = 0;
#pragma unroll 8
  for (s32 split = member; split < splits; split += members) total += p.partials[split * p.walk.count + element];
  totals[threadIdx.x] = total;
  __syncthreads();
  if (member > 0 || splits == 0) return;
  for (s32 other = 1; other < members; ++other) total += totals[threadIdx.x + other * lanes];
  const Index<6> at = p.walk[element];
  p.weights.write(p.filter.index(p.window, at[0], at[1], at[2], at[3], at[4], at[5]), total);
}
