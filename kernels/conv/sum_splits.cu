// The second pass of a GEMM whose K was split: adds the partial sums in a fixed order, and stores the results.
//
// The partial sums are [split][row][channel], where a row is a pixel of one of the output's lines. `team` lanes share
// the splits of one vector of channels, so that a small output with many splits still fills the GPU.
#include "common/reduce.cuh"
#include "generated.cuh"

using Sum = Config::Accumulator;
using Sums = Vector<Sum, Config::store_width>;

DEVICE Sum add(Sum a, Sum b) {
  if constexpr (is_same<Sum, s32>) return u32(a) + u32(b);  // wraps
  else return a + b;
}

extern "C" __global__ void __launch_bounds__(Config::threads, 2) conv_sum_splits(const __grid_constant__ Params p) {
  const s32 per_warp = p.vectors_per_warp.value, team = p.vectors_per_warp.quotient(warp_size);
  const s32 member = p.vectors_per_warp.quotient(lane_index());
  const s32 warp = blockIdx.x * (Config::threads / warp_size) + threadIdx.x / warp_size;
  s32 row = warp * per_warp + p.vectors_per_warp.remainder(lane_index());
  const s32 channel = p.row_vectors.take_digit(row) * Config::store_width;
  const Sum* const first = p.partials + s64(row) * p.row_stride + channel;

  Sums total = {};
#pragma unroll 8
  for (s32 split = member; split < (row < p.rows ? p.splits : 0); split += team) {
    const Sums part = load_vector<Config::store_width>(first + split * p.split_stride);
#pragma unroll
    for (int i = 0; i < Config::store_width; ++i) total.at[i] = add(total.at[i], part.at[i]);
  }
  for (s32 mask = per_warp; mask < warp_size; mask *= 2) {
#pragma unroll
    for (Sum& sum : total.at) sum = add(sum, ptx::from_lane_xor(sum, mask));
  }
  const s32 x = row < p.rows ? p.line_width.take_digit(row) : p.line_width.value;
  if (member == 0) results_at(p, total.at, row, x, channel).store();
}
