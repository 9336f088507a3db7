// The second pass of the families that sum weights in registers: adds the partial sums in a fixed order, and stores the
// weights. Unlike gemm/split_k.cu, it has no steps, and needs no rows of channels: the sums may lie in any order.
//
// The partial sums are [split][element], and `p.walk` says which weight an element is. A block takes a few
// neighbouring vectors of elements, and its threads share out their splits. Vectors are wider than one element only
// where the weights lie in the same order.
#include "common/vector.cuh"
#include "generated.cuh"

using Sums = Vector<Config::Accumulator, Config::width>;

extern "C" __global__ void __launch_bounds__(Config::threads, 4) conv_sum_weights(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  __shared__ Sums totals[Config::threads];
  const s32 lanes = p.lanes.value, members = p.lanes.quotient(Config::threads), member = p.lanes.quotient(threadIdx.x);
  const s64 element = (s64(blockIdx.x) * lanes + p.lanes.remainder(threadIdx.x)) * Config::width;
  const s32 splits = element < p.walk.count ? p.splits : 0;

  Sums total = {};
#pragma unroll 1
  for (s32 first = member; first < splits; first += 8 * members) {
    Sums parts[8] = {};
#pragma unroll
    for (s32 i = 0, split = first; i < 8; ++i, split += members) {
      if (split < splits) parts[i] = load_vector<Config::width>(p.partials + split * p.walk.count + element);
    }
#pragma unroll
    for (const Sums& part : parts) add_to(total, part);
  }
  totals[threadIdx.x] = total;
  __syncthreads();
  if (member > 0 || splits == 0) return;
  for (s32 other = 1; other < members; ++other) add_to(total, totals[threadIdx.x + other * lanes]);
  if constexpr (Config::width > 1) {
    store_vector(p.weights.data + element, narrow_all<decltype(p.weights)::Type>(total));
  } else {
    const Index<6> at = p.walk[element];
    p.weights.write(p.filter.index(p.window, at[0], at[1], at[2], at[3], at[4], at[5]), total.at[0]);
  }
}
