// A reduction of short rows of whole vectors, which never leave registers. Expects rows that are aligned to a vector.
//
// Some lanes of a warp share a row. A thread has several rows, to keep enough loads in flight however short they are.
//
// Config  that of reduce/summary.cuh; width (of a vector), rows (of a thread), slots (its most vectors of each row)
//         masks  whether what lies past a row is neutralised after it is widened. A vector may then reach into the
//                row's padding, and the input's type need not hold the neutral value
// Params  those of reduce/summary.cuh; rows, padded_length, log_lanes (on a row)
#include "reduce/summary.cuh"

constexpr int width = Config::width;
constexpr int slots = Config::slots;

// A vector as it is loaded. Kept as elements, it would be taken apart and put together again.
template <typename T> using Word = typename Access<width * sizeof(T)>::Type;

template <typename T> DEVICE Word<T> load_or(bool exists, const T* address, Math filler) {
  auto word = bit_cast<Word<T>>(repeated<width>(narrow<T, false>(filler)));
  if (exists) word = *reinterpret_cast<const Word<T>*>(address);
  return word;
}

template <typename T, int Rank, int... Blocks>
DEVICE T* address(const Tensor<T, Rank, Blocks...>& tensor, Index<Rank> row, int position) {
  if constexpr (sizeof...(Blocks) == 0) return &tensor[row] + position;
  row[0] = position;
  return &tensor[row];
}

extern "C" __global__ void __launch_bounds__(Config::threads) reduce_lanes(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  const int lanes = 1 << p.log_lanes;
  const int rows_at_once = Config::threads >> p.log_lanes;
  const s64 first_row = s64(blockIdx.x) * (Config::rows * rows_at_once) + (threadIdx.x >> p.log_lanes);
  const auto row_number = [&](int row) { return first_row + row * rows_at_once; };
  const auto position = [&](int slot) { return int(slot * lanes + (threadIdx.x & (lanes - 1))) * width; };

  Word<X> x_words[Config::rows][slots];
  Word<Y> y_words[Config::rows][slots];
#pragma unroll
  for (int row = 0; row < Config::rows; ++row) {
    const auto at = p.row_starts[row_number(row)];
#pragma unroll
    for (int slot = 0; slot < slots; ++slot) {
      const bool exists = row_number(row) < p.rows && position(slot) < p.length;
      x_words[row][slot] = load_or(exists, address(p.x, at, position(slot)), Reduction::neutral());
      y_words[row][slot] = load_or(Config::has_y && exists, address(p.y, at, position(slot)), 0);
    }
  }

#pragma unroll
  for (int row = 0; row < Config::rows; ++row) {
    const auto is_padding = [&](int i) { return Config::masks && position(i / width) + i % width >= p.length; };
    auto x = widen_all<Math>(bit_cast<Vector<X, slots * width>>(x_words[row]));
    auto y = widen_all<Math>(bit_cast<Vector<Y, slots * width>>(y_words[row]));
#pragma unroll
    for (int i = 0; i < slots * width; ++i) {
      if (!is_padding(i)) continue;
      x.at[i] = Reduction::neutral();
      y.at[i] = 0;
    }
    const auto results = results_in_lanes(x, y, lanes);

    const auto start = p.row_starts[row_number(row)];
#pragma unroll
    for (int slot = 0; slot < slots; ++slot) {
      if (row_number(row) >= p.rows || position(slot) >= p.padded_length) break;
      auto at = start;
      const auto result = vector_of<width>([&](int i) {
        at[0] = position(slot) + i;
        return is_padding(slot * width + i) ? 0 : evaluate(p, results.at[slot * width + i], at);
      });
      store_vector(address(p.output, start, position(slot)), narrow_all<Output>(result));
    }
  }
}
