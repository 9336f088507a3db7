// Forward or backward-data convolution on CUDA cores, for groups with one or a few input channels.
//
// A block keeps its channels' weights in shared memory as `Sum`, and takes tile after tile. A thread sums one patch of
// each tile in registers, so that an input is loaded and converted once for all the outputs of the patch that read it.
// Only the terms of the definition are multiplied, those of the padding included.
#include "conv/definition.cuh"
#include "conv/stencil/patch.cuh"
#include "ptx/global.cuh"

using Source = decltype(Params::input);
using Sums = Sum[D::outputs][H::outputs][W::outputs][lanes];
using Results = Config::Math[D::outputs][H::outputs][W::outputs][lanes];

// The weights are [set of lanes][input channel][chunk][kd][kh][kw][lane], with each row padded to whole vectors.
constexpr int row_weights = Config::row_weights, chunk_weights = D::chunk * H::chunk * row_weights;

DEVICE Sum* weights_of(const Params& p, s32 set) {
  return reinterpret_cast<Sum*>(memory + p.weights_byte) + set * Config::set_weights;
}

DEVICE void load_weights(const Params& p, s32 first_channel) {
  constexpr int channel_chunks = Config::group_inputs * chunks;
  const s32 items = min(p.block_outputs, p.outputs - first_channel) * channel_chunks;
#pragma unroll 1
  for (u32 item = threadIdx.x; item < u32(items); item += Config::threads) {
    const u32 channel = item / channel_chunks, number = item % channel_chunks;
    const s32 group = group_of(p, first_channel + channel);
    const s32 output = Config::depthwise ? 0 : first_channel + channel - group * p.group_outputs.value;
    const Dhw chunk = chunk_at(number % chunks);
    const auto* const from = p.weights.at(group, output, number / chunks, first_tap(chunk));
    Sum* const to = weights_of(p, channel / lanes) + number * chunk_weights + channel % lanes;
    Sum values[chunk_taps] = {};
    for_each_tap(chunk, [&](int i, Dhw tap) { values[i] = widen<Sum>(from[p.weights.offset(tap)]); });
#pragma unroll
    for (int i = 0; i < chunk_taps; ++i) to[i / W::chunk * row_weights + i % W::chunk * lanes] = values[i];
  }
}

template <int N> struct Count { static constexpr int value = N; };

// Calls `visit(number, Count<taps>)` for each chunk. Only the last can have fewer taps.
template <typename Axis, typename Visit> DEVICE void for_each_chunk(Visit visit) {
  constexpr int whole = Axis::kernel / Axis::chunk, rest = Axis::kernel % Axis::chunk;
#pragma unroll 1
  for (s32 number = 0; number < whole; ++number) visit(number, Count<Axis::chunk>{});
  if constexpr (rest > 0) visit(whole, Count<rest>{});
}

template <int TapsD, int TapsH, int TapsW>
DEVICE void add_chunk(const Input& input, const Sum* weights, Sums& sums) {
  Vector<Sum, row_weights> rows_of_taps[TapsD][TapsH];
  for_each_row<TapsD, TapsH, TapsW>(input, [&](const auto& row, int od, int oh, int kd, int kh) {
    auto& taps = rows_of_taps[kd][kh];
    const bool is_first_use = od < D::spread && oh < H::spread;
    if (is_first_use) taps = load_shared<row_weights>(weights + (kd * H::chunk + kh) * row_weights);
#pragma unroll
    for (int kw = 0; kw < TapsW; ++kw) {
#pragma unroll
      for (int i = 0; i < W::outputs * lanes; ++i) {
        const int ow = i / lanes, lane = i % lanes, w = W::input(ow, kw);
        Sum& sum = sums[od][oh][ow][lane];
        if (w >= 0) sum = multiply_add(row.at[w][lane % input_lanes], taps.at[kw * lanes + lane], sum);
      }
    }
  });
}

DEVICE void add_channel(const Input& input, const Sum* weights, Sums& sums) {
  for_each_chunk<D>([&](s32 d, auto taps_d) {
    for_each_chunk<H>([&](s32 h, auto taps_h) {
      for_each_chunk<W>([&](s32 w, auto taps_w) {
        add_chunk<decltype(taps_d)::value, decltype(taps_h)::value, decltype(taps_w)::value>(
            input + chunk_offset({d, h, w}), weights + ((d * H::chunks + h) * W::chunks + w) * chunk_weights, sums);
      });
    });
  });
}

// All steps come before the first store, so that operands are loaded together, and may be the output itself.
DEVICE void evaluate_all(const Params& p, const Index<5>& corner, Dhw count, const Sums& sums, Results& results) {
#pragma unroll
  for (int i = 0; i < D::outputs * H::outputs * W::outputs * lanes; ++i) {
    const Dhw x = {i / lanes / W::outputs / H::outputs, i / lanes / W::outputs % H::outputs, i / lanes % W::outputs};
    const Config::Math sum = sums[x.d][x.h][x.w][i % lanes];
    results[x.d][x.h][x.w][i % lanes] = evaluate(p, sum, PatchElement{corner, count, x, i % lanes});
  }
}

// Calls `store(exists, lane, position, word)` for each `Lanes` channels or `Columns` positions, as the output's type.
template <int Lanes, int Columns, typename Store>
DEVICE void for_each_word(const Results& results, Dhw count, Store store) {
#pragma unroll
  for (int row = 0; row < D::outputs * H::outputs; ++row) {
    const int d = row / H::outputs, h = row % H::outputs;
    const s32 columns = d < count.d && h < count.h ? count.w : 0;
#pragma unroll
    for (int w = 0; w < W::outputs; w += Columns) {
#pragma unroll
      for (int lane = 0; lane < lanes; lane += Lanes) {
        Vector<Config::Math, Lanes * Columns> values;
#pragma unroll
        for (int i = 0; i < Lanes * Columns; ++i) values.at[i] = results[d][h][w + i / Lanes][lane + i % Lanes];
        const auto narrowed = narrow_all<decltype(Params::output)::Type>(values);
        store(w < columns, lane, Dhw{d, h, w}, bit_cast<typename Access<sizeof(narrowed)>::Type>(narrowed));
      }
    }
  }
}

// Whole planes are put together in shared memory, and leave once the tile is complete.
template <typename Output>
DEVICE void store_patch(const Output& output, const Index<5>& corner, const Patch& patch, s32 channel, Dhw count,
                        const Results& results) {
  if constexpr (Config::whole_planes) {
    char* const first = memory + output.byte_of(patch.image, channel, patch.first_output());
    for_each_word<1, 1>(results, count, [&](bool exists, int lane, Dhw x, auto word) {
      if (exists) *reinterpret_cast<decltype(word)*>(first + lane * output.plane_bytes + output.offset_of(x)) = word;
    });
  } else {
    for_each_word<Output::lanes, Output::columns>(results, count, [&](bool exists, int lane, Dhw x, auto word) {
      ptx::store_if(exists, output.at(corner, lane, x), word);
    });
  }
}

template <typename Output> DEVICE void finish_tile(const Output& output, const Tile& tile, s32 first_channel) {
  if constexpr (Config::whole_planes) {
    __syncthreads();
    output.template store<Config::threads>(tile.image, first_channel);
  }
}

extern "C" __global__ void __launch_bounds__(Config::threads, Config::blocks_per_sm)
conv_stencil_data(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  s32 sharer = blockIdx.x, number = threadIdx.x;
  const s32 first_channel = p.channel_tiles.divmod(sharer) * p.block_outputs;
  const Loader<Source> loader{p.input, first_input_channel(p, first_channel)};
  const auto load = [&](const Tile& tile, s32 buffer) { loader.start(tile, corner_of_input(p, tile), buffer); };
  const Tile first_tile = start_first_tile(p, sharer, load);
  load_weights(p, first_channel);

  // Neighbouring threads have neighbouring sets of lanes where channels lie side by side, else neighbouring patches.
  const s32 inner_set = p.inner_sets.divmod(number);
  const s32 team = p.teams.divmod(number);
  const Patch patch = patch_at(p, team);
  const s32 set = number * p.inner_sets.value + inner_set, channel = first_channel + set * lanes;
  const bool has_work = set * lanes < p.block_outputs && channel < p.outputs;
  const s32 input_channel = first_input_channel(p, channel) - first_input_channel(p, first_channel);

  // Where they lie side by side, each team starts at another of a group's channels, and so in other banks.
  constexpr int in_word = (3 + sizeof(Source::Type)) / sizeof(Source::Type);
  const u32 first_turn = Source::inner > 1 ? team * in_word : 0;

  const auto do_patch = [&](const Tile& tile, s32 buffer) {
    Sums sums = {};
#pragma unroll 1
    for (u32 turn = 0; turn < Config::group_inputs; ++turn) {
      const s32 i = (first_turn + turn) % Config::group_inputs;
      const Input input = cursor_at(p.input, buffer, patch.image, input_channel + i, patch.first_input());
      add_channel(input, weights_of(p, set) + i * chunks * chunk_weights, sums);
    }
    const Dhw x = patch.position(p, tile), count = patch.count(p, tile);
    const Index<5> corner = {u32(tile.image + patch.image), u32(channel), u32(x.d), u32(x.h), u32(x.w)};
    Results results;
    evaluate_all(p, corner, count, sums, results);
    store_patch(p.output, corner, patch, set * lanes, count, results);
  };

  for_each_tile<false>(p, sharer, first_tile, load, [&](const Tile& tile, s32 buffer) {
    if (has_work && patch.exists(p, tile)) do_patch(tile, buffer);
    finish_tile(p.output, tile, first_channel);
  });
}
