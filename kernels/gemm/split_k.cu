// The second pass of split-K: adds partial sums in a fixed order, so that results repeat bit for bit.
//
// A block takes a few neighbouring vectors of columns, and its threads stand in slices that share out the splits, so
// that a small output with many splits still fills the GPU. The header that the planner includes defines
// `store_totals(p, totals, row, column)`, and has members of its own: epilogue/results.cuh does so for a GEMM's target.
//
// Config  threads, Accumulator
//         store_width                        the columns of a vector
// Params  partials, split_stride, row_stride the sums, as [split][row][column]
//         splits, rows, row_vectors          their sizes
//         block_vectors                      the vectors of a block, which are the threads of a slice
#include "common/vector.cuh"
#include "generated.cuh"

using Sum = Config::Accumulator;
using Sums = Vector<Sum, Config::store_width>;

// Adds up to `Count` of the `splits`, from `first` on and `step` apart, with all their loads in flight together.
template <int Count> DEVICE void add_splits(const Params& p, Sums& total, const Sum* sums, s32 first, s32 step) {
  Sums parts[Count] = {};
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    const s32 split = first + i * step;
    if (split < p.splits) parts[i] = load_vector<Config::store_width>(sums + split * p.split_stride);
  }
#pragma unroll
  for (const Sums& part : parts) add_to(total, part);
}

extern "C" __global__ void __launch_bounds__(Config::threads, 2) gemm_split_k(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  __shared__ Sums totals[Config::threads];
  const s32 slices = p.block_vectors.quotient(Config::threads);
  const s32 slice = p.block_vectors.quotient(threadIdx.x);
  s32 row = blockIdx.x * p.block_vectors.value + p.block_vectors.remainder(threadIdx.x);
  const s32 column = p.row_vectors.divmod(row) * Config::store_width;
  const Sum* const sums = p.partials + s64(row) * p.row_stride + column;

  Sums total = {};
  s32 split = row < p.rows ? slice : p.splits;
#pragma unroll 1
  for (; split + 4 * slices < p.splits; split += 8 * slices) add_splits<8>(p, total, sums, split, slices);
  if (split < p.splits) add_splits<4>(p, total, sums, split, slices);

  if (slices > 1) {
    store_vector(totals[threadIdx.x].at, total);
    __syncthreads();
    if (slice > 0) return;
#pragma unroll 8
    for (s32 other = 1; other < slices; ++other) {
      add_to(total, load_vector<Config::store_width>(totals[threadIdx.x + other * p.block_vectors.value].at));
    }
  }
  if (row < p.rows) store_totals(p, total, row, column);
}
