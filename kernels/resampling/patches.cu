// Resampling in either direction with few taps, a patch of the output to a thread.
//
// A patch has a few rows and columns of `lanes` channels or images, which share their taps. Its thread loads the whole
// window of the input that it needs into registers, blends along d, w and h in turn, and stores. There is no loop,
// barrier or shared memory, so the loads are in flight together. Windows overlap, and L1 serves what they share.
//
// Config  threads, blocks_per_sm, Math, Input, Output, picks, has_depth, lanes
//         along_d, along_h, along_w  the `Band` of each axis, whose outputs are the patch's planes (one), rows, columns
//         adjacent_lanes             whether the lanes are one aligned vector in both tensors. If not, the columns are
//                                    one in the output
//         lanes_are_images           or else channels
//         loaded_columns             the columns of the input that make an aligned vector, as a window's first ones do
//         whole_rows                 whether each row of a window is contiguous and inside the input, so that its
//                                    columns share an address
// Params  input, input_strides, output, output_strides, output_rows; what `evaluate` reads
//         patches (which numbers the threads), d, h, w (the weights)
//         starts_d, starts_h, starts_w (of each group's window, which may reach beyond the input with weights of 0)
//         input_lane_bytes, output_row_bytes, output_step_bytes (from one store of a row to the next)
#include "generated.cuh"

using Math = Config::Math;
using Input = Config::Input;
using Output = Config::Output;
using Position = PerAxis<s32>;
using AlongD = decltype(Config::along_d);
using AlongH = decltype(Config::along_h);
using AlongW = decltype(Config::along_w);
template <typename Band> using Weights = Blender<Band, Math, Config::picks>;

constexpr int lanes = Config::lanes;
constexpr int rows = AlongH::outputs;
constexpr int columns = AlongW::outputs;
constexpr int stores = Config::adjacent_lanes ? columns : lanes;  // of each row

using Row = Vector<Math, columns * lanes>;  // the lanes of the first column, then those of the next

// Moves to `index` along an axis, or to the nearest place from which `length` elements lie inside the input.
DEVICE const Input* step_to(const Input* origin, const BandTable<Math>& axis, s32 index, int length = 1) {
  return ptx::advance(origin, max(min(index, axis.input_size - length), 0), axis.input_stride_bytes);
}

// Loads `Length` columns, from `offset` elements after `address` on, in the order of a `Row`.
template <int Length>
DEVICE Vector<Math, Length * lanes> load_columns(const Params& p, const Input* address, int offset) {
  if constexpr (Config::adjacent_lanes) {
    return widen_all<Math>(load_vector<lanes>(address + offset));
  } else {
    using Word = typename Access<Length * sizeof(Input)>::Type;
    const auto of_lane = vector_of<lanes>([&](int lane) {
      const Input* const own = (lane ? ptx::advance(address, lane, p.input_lane_bytes) : address) + offset;
      // The compiler would split a plain load of a vector into several.
      if constexpr (Length == 1) return Vector<Math, 1>{widen<Math>(*own)};
      else return widen_all<Math>(bit_cast<Vector<Input, Length>>(ptx::load_or_zero<Word, false>(true, own)));
    });
    return vector_of<Length * lanes>([&](int i) { return of_lane.at[i % lanes].at[i / lanes]; });
  }
}

// Loads a row of the window at `start`, and blends it along d and w. A column that is the only one used of its vector
// is loaded alone.
DEVICE Row blend_row(const Params& p, const Input* row, Position start, const Weights<AlongD>& along_d,
                     const Weights<AlongW>& along_w) {
  constexpr int most = Config::loaded_columns;
  constexpr int vectors = (AlongW::span + most - 1) / most;
  Math window[vectors * most * lanes];
  for_each_nth<vectors>([&](auto nth) {
    constexpr u32 used = AlongW::used >> decltype(nth)::value * most & (1 << most) - 1;
    if constexpr (used != 0) {
      constexpr int length = count_bits(used) > 1 ? most : 1;
      constexpr int first = decltype(nth)::value * most + (length > 1 ? 0 : lowest_bit(used));
      constexpr int offset = Config::whole_rows ? first : 0;
      const Input* const address = step_to(row, p.w, start.w + first - offset, length);
      const auto sums = along_d.template blend<0, length * lanes>([&](auto d) {
        const Input* const plane = Config::has_depth ? step_to(address, p.d, start.d + d.value) : address;
        return load_columns<length>(p, plane, offset);
      });
#pragma unroll
      for (int i = 0; i < length * lanes; ++i) window[first * lanes + i] = sums.at[i];
    }
  });
  Row blended;
  for_each_nth<columns>([&](auto nth) {
    const auto sums = along_w.template blend<decltype(nth)::value, lanes>([&](auto w) {
      return vector_of<lanes>([&](int lane) { return window[w.value * lanes + lane]; });
    });
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) blended.at[nth.value * lanes + lane] = sums.at[lane];
  });
  return blended;
}

// Applies the post-ops to the row at `at`, and returns it as the vectors that are stored.
DEVICE auto finish(const Params& p, const Row& row, Position at) {
  return vector_of<stores>([&](int vector) {
    return narrow_all<Output>(vector_of<columns * lanes / stores>([&](int i) {
      const int lane = Config::adjacent_lanes ? i : vector;
      const int column = Config::adjacent_lanes ? vector : i;
      return evaluate(p, row.at[column * lanes + lane], Element{at, lane, column});
    }));
  });
}

extern "C" __global__ void __launch_bounds__(Config::threads, Config::blocks_per_sm)
resampling_patches(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  const s32 number = blockIdx.x * Config::threads + threadIdx.x;
  const Position patch = p.patches.position<Config>(number);
  if (number >= p.patches.count || patch.h >= p.h.groups) return;
  const Position at = {patch.outer, patch.lane * lanes, patch.d, patch.h * rows, patch.w * columns};

  const Position start = {0, 0, Config::has_depth ? p.starts_d[patch.d] : 0, p.starts_h[patch.h], p.starts_w[patch.w]};
  const Weights<AlongD> along_d(p.d, patch.d);
  const Weights<AlongH> along_h(p.h, patch.h);
  const Weights<AlongW> along_w(p.w, patch.w);
  const Input* const origin = p.input + at.outer * p.input_strides.outer + at.lane * p.input_strides.lane;

  Row blended[AlongH::span];
  for_each_nth<AlongH::span>([&](auto nth_row) {
    constexpr int h = decltype(nth_row)::value;
    if constexpr (AlongH::used >> h & 1) {
      blended[h] = blend_row(p, step_to(origin, p.h, start.h + h), start, along_d, along_w);
    }
  });

  // No store comes before a load of the post-ops, which would have to wait for it. Rows beyond the end read the last.
  decltype(finish(p, Row{}, at)) results[rows];
  for_each_nth<rows>([&](auto nth_row) {
    constexpr int row = decltype(nth_row)::value;
    const Row sums = along_h.template blend<row, columns * lanes>([&](auto h) { return blended[h.value]; });
    results[row] = finish(p, sums, {at.outer, at.lane, at.d, min(at.h + row, p.output_rows - 1), at.w});
  });
  Output* const corner = p.output + offset_of<s64>(at, p.output_strides);
#pragma unroll
  for (int row = 0; row < rows; ++row) {
    if (row && at.h + row >= p.output_rows) return;
    Output* const address = ptx::advance(corner, row, p.output_row_bytes);
#pragma unroll
    for (int i = 0; i < stores; ++i) {
      store_vector(i ? ptx::advance(address, i, p.output_step_bytes) : address, results[row].at[i]);
    }
  }
}
