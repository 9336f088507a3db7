// Forward or backward-data convolution on CUDA cores, for groups with one or a few input channels.
//
// A block keeps its channels' weights in shared memory as f32, and takes tile after tile. A thread sums one patch of
// each tile in registers, so that an input is loaded and converted once for all the outputs of the patch that read it.
// Only the terms of the definition are multiplied, those of the padding included.
#include "generated.cuh"
#include "conv/stencil/patch.cuh"

using Sums = f32[D::outputs][H::outputs][W::outputs][lanes];

// The weights are [set of lanes][input channel][chunk][kd][kh][kw][lane], with each row padded to whole vectors.
constexpr int row_weights = Config::row_weights, chunk_weights = D::chunk * H::chunk * row_weights;

DEVICE f32* weights_of(const Params& p, s32 set) {
  return reinterpret_cast<f32*>(memory + p.weights_byte) + set * Config::set_weights;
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
    f32* const to = weights_of(p, channel / lanes) + number * chunk_weights + channel % lanes;
    f32 values[chunk_taps] = {};
    for_each_tap(chunk, [&](int i, Dhw tap) { values[i] = widen<f32>(from[p.weights.offset(tap)]); });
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
DEVICE void add_chunk(const Params& p, s32 byte, const f32* weights, Sums& sums) {
  Vector<f32, row_weights> rows_of_taps[TapsD][TapsH];
  for_each_row<TapsD, TapsH, TapsW>(p, byte, [&](const auto& row, int od, int oh, int kd, int kh) {
    auto& taps = rows_of_taps[kd][kh];
    const bool is_first_use = od < D::spread && oh < H::spread;
    if (is_first_use) taps = load_shared<row_weights>(weights + (kd * H::chunk + kh) * row_weights);
#pragma unroll
    for (int kw = 0; kw < TapsW; ++kw) {
#pragma unroll
      for (int i = 0; i < W::outputs * lanes; ++i) {
        const int ow = i / lanes, lane = i % lanes, w = W::input(ow, kw);
        f32& sum = sums[od][oh][ow][lane];
        if (w >= 0) sum = fma(row.at[w][lane % input_lanes], taps.at[kw * lanes + lane], sum);
      }
    }
  });
}

DEVICE void add_channel(const Params& p, s32 byte, const f32* weights, Sums& sums) {
  for_each_chunk<D>([&](s32 d, auto taps_d) {
    for_each_chunk<H>([&](s32 h, auto taps_h) {
      for_each_chunk<W>([&](s32 w, auto taps_w) {
        add_chunk<decltype(taps_d)::value, decltype(taps_h)::value, decltype(taps_w)::value>(
            p, byte + chunk_bytes(p, {d, h, w}), weights + ((d * H::chunks + h) * W::chunks + w) * chunk_weights, sums);
      });
    });
  });
}

// Every step comes before the first store, so that operands are loaded together, and may be the output itself.
DEVICE void finish(const Params& p, const Index<5>& corner, Dhw count, Sums& sums) {
  using Output = decltype(Params::output);
  constexpr int rows = D::outputs * H::outputs, width = Output::lanes * Output::columns;
#pragma unroll
  for (int i = 0; i < rows * W::outputs * lanes; ++i) {
    const Dhw x = {i / lanes / W::outputs / H::outputs, i / lanes / W::outputs % H::outputs, i / lanes % W::outputs};
    f32& sum = sums[x.d][x.h][x.w][i % lanes];
    sum = apply_steps(p, sum, PatchElement{corner, count, x, i % lanes});
  }
#pragma unroll
  for (int row = 0; row < rows; ++row) {
    const int d = row / H::outputs, h = row % H::outputs;
    const s32 columns = d < count.d && h < count.h ? count.w : 0;
#pragma unroll
    for (int w = 0; w < W::outputs; w += Output::columns) {
#pragma unroll
      for (int lane = 0; lane < lanes; lane += Output::lanes) {
        Vector<f32, width> values;
#pragma unroll
        for (int i = 0; i < width; ++i) values.at[i] = sums[d][h][w + i / Output::lanes][lane + i % Output::lanes];
        const auto narrowed = narrow_all<typename Output::Type>(values);
        const auto word = bit_cast<typename Access<sizeof(narrowed)>::Type>(narrowed);
        ptx::store_word_if(w < columns, p.output.at(corner, lane, {d, h, w}), word);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(Config::threads, Config::blocks_per_sm)
conv_stencil_data(const __grid_constant__ Params p) {
  s32 sharer = blockIdx.x, number = threadIdx.x;
  const s32 first_channel = p.channel_tiles.take_digit(sharer) * p.block_outputs;

  // Neighbouring threads have neighbouring sets of lanes where channels lie side by side, else neighbouring patches.
  const s32 inner_set = p.inner_sets.take_digit(number);
  const Patch patch = patch_at(p, p.teams.take_digit(number));
  const s32 set = number * p.inner_sets.value + inner_set, channel = first_channel + set * lanes;
  const bool has_work = set * lanes < p.block_outputs && channel < p.outputs;
  const s32 input_channel = first_input_channel(p, channel) - first_input_channel(p, first_channel);
  const Loader<decltype(Params::input)> loader{p.input, first_input_channel(p, first_channel)};

  for_each_tile<Config::eager>(
      p, sharer, [&](const Tile& tile, s32 buffer) { loader.start(tile, corner_of_input(p, tile), buffer); },
      [&] { load_weights(p, first_channel); },
      [&](const Tile& tile, s32 buffer) {
        if (!has_work || !patch.exists(p, tile)) return;
        Sums sums = {};
#pragma unroll 1
        for (s32 i = 0; i < Config::group_inputs; ++i) {
          const s32 byte = buffer + p.input.byte_of(patch.image, input_channel + i, patch.first_input());
          add_channel(p, byte, weights_of(p, set) + i * chunks * chunk_weights, sums);
        }
        const Dhw x = patch.position(p, tile);
        const Index<5> corner = {u32(tile.image + patch.image), u32(channel), u32(x.d), u32(x.h), u32(x.w)};
        finish(p, corner, patch.count(p, tile), sums);
      });
}
