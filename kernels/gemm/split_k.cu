// The second pass of a GEMM whose K was split: adds the partial sums in a fixed order, and stores the results.
//
// The partial sums are [split][row][channel], where a row is a pixel of one of the output's lines. A block's threads
// stand in teams, each on the same few neighbouring vectors of channels. The teams share out the splits, so that a
// small output with many splits still fills the GPU.
#include "common/vector.cuh"
#include "conv/repair.cuh"
#include "generated.cuh"

using Sum = Config::Accumulator;
using Sums = Vector<Sum, Config::store_width>;

// Merged phases multiply zero weights. An output that is split has few sums, so each NaN is simply redone.
template <typename P> DEVICE void repair_sums(const P& p, Sums& sums, s32 line, s32 x, s32 channel) {
  if constexpr (Config::repairs) {
#pragma unroll
    for (int i = 0; i < Config::store_width; ++i) {
      Index<5> out;
      if (is_nan(sums.at[i]) && p.output.locate(line, x, channel + i, out)) sums.at[i] = repair::redo<Sum>(p, out);
    }
  }
}

extern "C" __global__ void __launch_bounds__(Config::threads, 2) gemm_split_k(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  __shared__ Sums totals[Config::threads];
  const s32 lanes = p.lanes.value, teams = p.lanes.quotient(Config::threads), team = p.lanes.quotient(threadIdx.x);
  s32 row = blockIdx.x * lanes + p.lanes.remainder(threadIdx.x);
  const s32 channel = p.row_vectors.divmod(row) * Config::store_width;
  const Sum* const first = p.partials + s64(row) * p.row_stride + channel;

  Sums total = {};
#pragma unroll 8
  for (s32 split = team; split < (row < p.rows ? p.splits : 0); split += teams) {
    add_to(total, load_vector<Config::store_width>(first + split * p.split_stride));
  }
  if (teams > 1) {
    store_vector(totals[threadIdx.x].at, total);
    __syncthreads();
    if (team > 0) return;
#pragma unroll 8
    for (s32 other = 1; other < teams; ++other) {
      add_to(total, load_vector<Config::store_width>(totals[threadIdx.x + other * lanes].at));
    }
  }
  const s32 x = row < p.rows ? p.line_width.divmod(row) : p.line_width.value;
  repair_sums(p, total, row, x, channel);
  results_at(p, total.at, row, x, channel).store();
}
