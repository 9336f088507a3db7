// Backward pooling of whole images with channels first: diff_src is written as one run of aligned vectors.
// Expects dense tensors, and rows no shorter than a vector, so that a vector holds parts of at most two.
//
// Config  those of pooling/reductions.cuh; threads, Src, lanes (elements in a vector), stores (vectors of a thread)
// Params  diff_src, diff_dst, workspace, rows (images times channels), length (of a row)
#include "pooling/reductions.cuh"

constexpr int lanes = Config::lanes;

extern "C" __global__ void __launch_bounds__(Config::threads)
pooling_whole_backward_rows(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  const s32 length = p.length.value;
  const auto first_element = [](int j) {
    return ((s64(blockIdx.x) * Config::stores + j) * Config::threads + threadIdx.x) * lanes;
  };

  // Each vector has two of these, for the row in which it starts and the next. Winners count from the vector's start.
  Vector<Math, 2> gradients[Config::stores];
  s32 winners[Config::stores][2];
  s32 next_row[Config::stores];
#pragma unroll
  for (int j = 0; j < Config::stores; ++j) {
    s64 row = first_element(j);
    const s32 position = p.length.divmod(row);
    next_row[j] = length - position;
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      const s64 read = min(row + k, p.rows - 1);
      gradients[j].at[k] = widen<Math>(p.diff_dst[read]);
      winners[j][k] = is_max ? p.workspace[read] + k * length - position : 0;
    }
  }

#pragma unroll
  for (int j = 0; j < Config::stores; ++j) {
    const Vector<Math, 2> shares = is_max ? gradients[j] : Reciprocal(length).times(gradients[j]);
    const auto narrowed = narrow_all<Config::Src>(vector_of<lanes>([&](int i) -> Math {
      if constexpr (is_max) return i == winners[j][0] ? shares.at[0] : i == winners[j][1] ? shares.at[1] : 0;
      else return i < next_row[j] ? shares.at[0] : shares.at[1];
    }));
    const s64 first = first_element(j);
    const s64 left = p.rows * length - first;
    if (left >= lanes) {
      store_vector(p.diff_src + first, narrowed);
    } else {
#pragma unroll
      for (int i = 0; i < lanes; ++i) {
        if (i < left) p.diff_src[first + i] = narrowed.at[i];
      }
    }
  }
}
