// Softmax and log-softmax, forward and backward, for short rows of whole vectors, which never leave registers.
//
// Some lanes of a warp share a row, with up to `Config::slots` vectors each. A thread has `Config::rows` such rows, so
// that enough loads are in flight however short they are.
// Expects rows that are aligned to a vector. With `Config::masks`, what lies past a row is neutralised after it is
// widened: a vector may then reach into the row's padding, and the input's type need not hold -inf.
#include "softmax/summary.cuh"

using Input = decltype(Params::input)::Type;
using ForwardDst = decltype(Params::forward_dst)::Type;
using Output = decltype(Params::output)::Type;

constexpr int width = Config::width, slots = Config::slots;

// A vector as it is loaded. Kept as elements, it would be taken apart and put together again.
template <typename T> using Word = typename Access<width * sizeof(T)>::Type;

template <typename T> DEVICE Word<T> load_or(bool exists, const T* address, Math filler) {
  Vector<T, width> filled;
#pragma unroll
  for (T& element : filled.at) element = narrow<T, false>(filler);
  Word<T> word = bit_cast<Word<T>>(filled);
  if (exists) word = *reinterpret_cast<const Word<T>*>(address);
  return word;
}

template <typename T, int Rank, int... Blocks>
DEVICE T* address(const Tensor<T, Rank, Blocks...>& tensor, Index<Rank> row, int position) {
  if constexpr (sizeof...(Blocks) == 0) return &tensor[row] + position;
  row[0] = position;
  return &tensor[row];
}

extern "C" __global__ void __launch_bounds__(Config::threads) softmax_lanes(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  const int lanes = 1 << p.log_lanes, teams = Config::threads >> p.log_lanes;
  const s64 first_row = s64(blockIdx.x) * (Config::rows * teams) + (threadIdx.x >> p.log_lanes);
  const auto row_number = [&](int row) { return first_row + row * teams; };
  const auto position = [&](int slot) { return int(slot * lanes + (threadIdx.x & (lanes - 1))) * width; };

  Word<Input> input[Config::rows][slots];
  Word<ForwardDst> forward_dst[Config::rows][slots];
#pragma unroll
  for (int row = 0; row < Config::rows; ++row) {
    const auto at = p.digits[row_number(row)];
#pragma unroll
    for (int slot = 0; slot < slots; ++slot) {
      const bool exists = row_number(row) < p.rows && position(slot) < p.length;
      input[row][slot] = load_or(exists, address(p.input, at, position(slot)), neutral());
      forward_dst[row][slot] = load_or(Config::backward && exists, address(p.forward_dst, at, position(slot)), 0);
    }
  }

#pragma unroll
  for (int row = 0; row < Config::rows; ++row) {
    const auto is_padding = [&](int i) { return Config::masks && position(i / width) + i % width >= p.length; };
    auto x = widen_all<Math>(bit_cast<Vector<Input, slots * width>>(input[row]));
    auto y = widen_all<Math>(bit_cast<Vector<ForwardDst, slots * width>>(forward_dst[row]));
#pragma unroll
    for (int i = 0; i < slots * width; ++i) {
      if (is_padding(i)) x.at[i] = neutral(), y.at[i] = 0;
    }
    const auto results = results_in_lanes(x, y, lanes);

    const auto start = p.digits[row_number(row)];
#pragma unroll
    for (int slot = 0; slot < slots; ++slot) {
      if (row_number(row) >= p.rows || position(slot) >= p.padded_length) break;
      Vector<Math, width> result;
      auto at = start;
#pragma unroll
      for (int i = 0; i < width; ++i) {
        const int held = slot * width + i;
        at[0] = position(slot) + i;
        result.at[i] = is_padding(held) ? 0 : evaluate(p, results.at[held], at);
      }
      store_vector(address(p.output, start, position(slot)), narrow_all<Output>(result));
    }
  }
}
