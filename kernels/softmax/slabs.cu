// Softmax and log-softmax, forward and backward, for short rows that vectors fit neither along nor across.
//
// A slab is `length` by `columns` elements, with a row in each column. A block copies a run of slabs into shared
// memory as one flat array, a few threads take each row into registers, and the results go back the same way.
// Expects dense tensors of one layout that are aligned to a vector, and tiles that are whole vectors.
#include "ptx/copy.cuh"
#include "softmax/summary.cuh"

using Input = decltype(Params::input)::Type;
using ForwardDst = decltype(Params::forward_dst)::Type;
using Output = decltype(Params::output)::Type;

// Calls `whole(offset)` for each 16 bytes of `count` elements, and `single(offset)` for the elements that are left.
template <typename T, typename Whole, typename Single>
DEVICE void for_each_piece(int count, Whole whole, Single single) {
  constexpr int width = 16 / sizeof(T);
  const int rest = count & -width;
#pragma unroll 2
  for (int offset = threadIdx.x * width; offset < rest; offset += Config::threads * width) whole(offset);
  if (rest + threadIdx.x < count) single(rest + threadIdx.x);
}

template <typename T> DEVICE void fetch_tile(T* to, const T* from, int count) {
  for_each_piece<T>(count, [&](int i) { ptx::copy<16>(to + i, from + i); }, [&](int i) { to[i] = from[i]; });
}

template <typename T> DEVICE void store_tile(T* to, const T* from, int count) {
  const auto whole = [&](int i) { store_vector(to + i, load_vector<16 / sizeof(T)>(from + i)); };
  for_each_piece<T>(count, whole, [&](int i) { to[i] = from[i]; });
}

extern "C" __global__ void __launch_bounds__(Config::threads) softmax_slabs(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  extern __shared__ __align__(1024) char memory[];
  Input* const input = reinterpret_cast<Input*>(memory);
  ForwardDst* const forward_dst = reinterpret_cast<ForwardDst*>(memory + p.forward_dst_offset);
  Output* const output = reinterpret_cast<Output*>(memory + p.output_offset);  // the input's place, if it is as wide

  const s64 first_row = s64(blockIdx.x) * p.tile_rows, start = first_row * p.length;
  const int rows = min(p.rows - first_row, s64(p.tile_rows));
  fetch_tile(input, p.input.data + start, rows * p.length);
  if constexpr (Config::backward) fetch_tile(forward_dst, p.forward_dst.data + start, rows * p.length);
  ptx::await_copies();
  __syncthreads();

  // A lane takes a run of `p.run` positions of its row.
  const int lanes = 1 << p.log_lanes, position = (threadIdx.x & (lanes - 1)) * p.run;
  const int columns = Config::columns ? p.columns.value : 1;
  for (int first = 0; first < rows; first += Config::threads >> p.log_lanes) {
    const int row = first + (threadIdx.x >> p.log_lanes), column = Config::columns ? p.columns.remainder(row) : 0;
    const int offset = (row - column) * p.length + position * columns + column;
    const int count = row < rows ? min(p.run, p.length - position) : 0;

    Vector<Math, Config::capacity> x, y;
#pragma unroll
    for (int i = 0; i < Config::capacity; ++i) {
      x.at[i] = i < count ? widen<Math>(input[offset + i * columns]) : neutral();
      y.at[i] = Config::backward && i < count ? widen<Math>(forward_dst[offset + i * columns]) : 0;
    }
    const auto results = results_in_lanes(x, y, lanes);
    auto at = p.digits[first_row + row];
#pragma unroll
    for (int i = 0; i < Config::capacity; ++i) {
      at[0] = position + i;
      if (i < count) output[offset + i * columns] = narrow<Output>(evaluate(p, results.at[i], at));
    }
  }
  __syncthreads();
  store_tile(p.output.data + start, output, rows * p.length);
}
