// A reduction of short rows that vectors fit neither along nor across.
//
// A slab is `length` by `columns` elements, with a row in each column. A block copies a run of slabs into shared
// memory as one flat array, a few threads take each row into registers, and the results go back the same way.
// Expects dense tensors of one layout that are aligned to a vector, and tiles that are whole vectors.
//
// Config  that of reduce/summary.cuh; capacity (elements in a thread's registers), columns (whether there are several)
// Params  those of reduce/summary.cuh; rows, columns, tile_rows, log_lanes (on a row), run (positions of a lane);
//         y_offset and output_offset (bytes into shared memory)
#include "ptx/copy.cuh"
#include "reduce/summary.cuh"

// Copies `count` elements: each 16 bytes with `copy_piece(to, from)`, and then those that are left.
template <typename T, typename Copy> DEVICE void copy_tile(T* to, const T* from, int count, Copy copy_piece) {
  constexpr int width = 16 / sizeof(T);
  const int rest = count & -width;
#pragma unroll 2
  for (int i = threadIdx.x * width; i < rest; i += Config::threads * width) copy_piece(to + i, from + i);
  const int single = rest + threadIdx.x;
  if (single < count) to[single] = from[single];
}

extern "C" __global__ void __launch_bounds__(Config::threads) reduce_slabs(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  extern __shared__ __align__(1024) char memory[];
  X* const x_tile = reinterpret_cast<X*>(memory);
  Y* const y_tile = reinterpret_cast<Y*>(memory + p.y_offset);
  Output* const output = reinterpret_cast<Output*>(memory + p.output_offset);  // over the tile of x, if that is as wide

  const s64 first_row = s64(blockIdx.x) * p.tile_rows;
  const s64 start = first_row * p.length;
  const int rows = min(p.rows - first_row, s64(p.tile_rows));
  const auto fetch = [](auto* to, auto* from) { ptx::copy<16>(to, from); };
  copy_tile(x_tile, p.x.data + start, rows * p.length, fetch);
  if constexpr (Config::has_y) copy_tile(y_tile, p.y.data + start, rows * p.length, fetch);
  ptx::await_copies();
  __syncthreads();

  const int lanes = 1 << p.log_lanes;
  const int position = (threadIdx.x & (lanes - 1)) * p.run;
  const int columns = Config::columns ? p.columns.value : 1;
  for (int first = 0; first < rows; first += Config::threads >> p.log_lanes) {
    const int row = first + (threadIdx.x >> p.log_lanes);
    const int column = Config::columns ? p.columns.remainder(row) : 0;
    const int offset = (row - column) * p.length + position * columns + column;
    const int count = row < rows ? min(p.run, p.length - position) : 0;

    Vector<Math, Config::capacity> x, y;
#pragma unroll
    for (int i = 0; i < Config::capacity; ++i) {
      x.at[i] = i < count ? widen<Math>(x_tile[offset + i * columns]) : Reduction::neutral();
      y.at[i] = Config::has_y && i < count ? widen<Math>(y_tile[offset + i * columns]) : 0;
    }
    const auto results = results_in_lanes(x, y, lanes);
    auto at = p.row_starts[first_row + row];
#pragma unroll
    for (int i = 0; i < Config::capacity; ++i) {
      at[0] = position + i;
      if (i < count) output[offset + i * columns] = narrow<Output>(evaluate(p, results.at[i], at));
    }
  }
  __syncthreads();
  const auto store = [](Output* to, const Output* from) { store_vector(to, load_vector<16 / sizeof(Output)>(from)); };
  copy_tile(p.output.data + start, output, rows * p.length, store);
}
