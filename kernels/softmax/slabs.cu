// Softmax and log-softmax, forward and backward, for short rows that vectors fit neither along nor across.
//
// A slab is `length` by `columns` elements, with a row in each column. A block copies a run of slabs into shared
// memory as one flat array, a few threads take each row into registers, and the results go back the same way.
// Expects dense tensors of one layout that are aligned to a vector, and tiles that are whole vectors.
#include "ptx/fetch.cuh"
#include "softmax/summary.cuh"

using Input = decltype(Params::input)::Type;
using ForwardDst = decltype(Params::forward_dst)::Type;
using Output = decltype(Params::output)::Type;

// Calls `whole(offset)` for each 16 bytes of `count` elements, and `single(offset)` for the elements that are left.
template <typename T, typename Whole, typename Single> DEVICE void for_each_piece(int count, Whole whole, Single single) {
  constexpr int width = 16 / sizeof(T);
  const int rest = count & -width;
#pragma unroll 2
  for (int offset = threadIdx.x * width; offset < rest; offset += Config::threads * width) whole(offset);
  if (rest + threadIdx.x < count) single(rest + threadIdx.x);
}

template <typename T> DEVICE void fetch_tile(T* to, const T* from, int count) {
  for_each_piece<T>(count, [&](int i) { ptx::fetch<16>(to + i, from + i); }, [&](int i) { to[i] = from[i]; });
}

template <typename T> DEVICE void store_tile(T* to, const T* from, int count) {
  const auto whole = [&](int i) { store_vector(to + i, load_vector<16 / sizeof(T)>(from + i)); };
  for_each_piece<T>(count, whole, [&](int i) { to[i] = from[i]; });
}

extern "C" __global__ void __launch_bounds__(Config::threads) softmax_slabs(const __grid_constant__ Params p) {
  extern __shared__ __align__(1024) char memory[];
  Input* const input = reinterpret_cast<Input*>(memory);
  ForwardDst* const forward_dst = reinterpret_cast<ForwardDst*>(memory + p.forward_dst_offset);
  Output* const output = reinterpret_cast<Output*>(memory + p.output_offset);  // the input's place, if it is as wide

  const s64 first_row = s64(blockIdx.x) * p.tile_rows, start = first_row * p.length;
  const int rows = min(p.rows - first_row, s64(p.tile_rows));
  fetch_tile(input, p.input.data + start, rows * p.length);
  if constexpr (Config::backward) fetch_tile(forward_dst, p.forward_dst.data + start, rows * p.length);
  ptx::wait_for_fetches();
  __syncthreads();

  const int lanes = 1 << p.log_lanes, lane = threadIdx.x & (lanes - 1);
  const int columns = Config::columns ? p.columns.value : 1, step = Config::unit_step ? 1 : lanes * columns;
  for (int first = 0; first < rows; first += Config::threads >> p.log_lanes) {
    const int row = first + (threadIdx.x >> p.log_lanes), column = Config::columns ? p.columns.remainder(row) : 0;
    const int offset = (row - column) * p.length + lane * columns + column;
    const int count = row < rows ? (p.length - lane + lanes - 1) >> p.log_lanes : 0;

    Math x[Config::capacity], y[Config::capacity];
    Summary summary{lowest, 0};
#pragma unroll
    for (int i = 0; i < Config::capacity; ++i) {
      x[i] = i < count ? widen<Math>(input[offset + i * step]) : neutral();
      y[i] = Config::backward && i < count ? widen<Math>(forward_dst[offset + i * step]) : 0;
      summary.highest = fmax(summary.highest, x[i]);
    }
    if constexpr (!Config::backward) {  // with the row's maximum from the start, each exponential is needed only once
      for (int mask = 1; mask < lanes; mask *= 2) {
        summary.highest = fmax(summary.highest, ptx::from_lane_xor(summary.highest, mask));
      }
    }
#pragma unroll
    for (int i = 0; i < Config::capacity; ++i) add(summary, x[i], y[i]);
    for (int mask = 1; mask < lanes; mask *= 2) summary.sum += ptx::from_lane_xor(summary.sum, mask);

    const Results results(summary);
    auto at = p.digits[first_row + row];
#pragma unroll
    for (int i = 0; i < Config::capacity; ++i) {
      at[0] = lane + i * lanes;
      if (i < count) output[offset + i * step] = narrow<Output>(apply_steps(p, results.of(x[i], y[i]), at));
    }
  }
  __syncthreads();
  store_tile(p.output.data + start, output, rows * p.length);
}
