// Fprop or dgrad on CUDA cores, for groups with one or a few input channels.
//
// A block keeps its channels' weights in shared memory as `Sum`. A thread sums one patch of each tile in registers, so
// that an input is loaded and converted once for all the outputs of the patch that read it. Only the terms of the
// definition are multiplied, those of the padding included.
//
// Beside what conv/stencil/mainloop.cuh lists:
// Config  row_weights, set_weights: the pitches of the weights, which are [set][input][chunk][kd][kh][kw][channel]
//         whole_planes: whether both tensors go through a PlanesTile
// Params  output: PatchView or PlanesTile; weights: Filters; weights_byte: their offset in shared memory
//         the operands of the expression, as PatchView
#include "conv/definition.cuh"
#include "conv/stencil/mainloop.cuh"
#include "ptx/global.cuh"

using Source = decltype(Params::input);
using Sums = Sum[D::outputs][H::outputs][W::outputs][set_size];
using Results = Config::Math[D::outputs][H::outputs][W::outputs][set_size];

constexpr int row_weights = Config::row_weights;
constexpr int chunk_weights = D::chunk * H::chunk * row_weights;

DEVICE Sum* weights_of(const Params& p, s32 set) {
  return reinterpret_cast<Sum*>(memory + p.weights_byte) + set * Config::set_weights;
}

DEVICE void load_weights(const Params& p, s32 first_channel) {
  constexpr int channel_chunks = Config::group_inputs * chunks;
  const s32 items = min(p.block_outputs, p.outputs - first_channel) * channel_chunks;
#pragma unroll 1
  for (u32 item = threadIdx.x; item < u32(items); item += Config::threads) {
    const u32 channel = item / channel_chunks;
    const u32 number = item % channel_chunks;
    const s32 group = group_of(p, first_channel + channel);
    const s32 output = Config::depthwise ? 0 : first_channel + channel - group * p.group_outputs.value;
    const Dhw chunk = chunk_at(number % chunks);
    const auto* const from = p.weights.at(group, output, number / chunks, first_tap(chunk));
    Sum* const to = weights_of(p, channel / set_size) + number * chunk_weights + channel % set_size;
    Sum values[chunk_taps] = {};
    for_each_tap(chunk, [&](int i, Dhw tap) { values[i] = widen<Sum>(from[p.weights.offset(tap)]); });
#pragma unroll
    for (int i = 0; i < chunk_taps; ++i) to[i / W::chunk * row_weights + i % W::chunk * set_size] = values[i];
  }
}

template <int N> struct Taps { static constexpr int value = N; };

// Calls `visit(number, Taps<taps>)` for each chunk. Only the last can have fewer taps.
template <typename Axis, typename Visit> DEVICE void for_each_chunk(Visit visit) {
  constexpr int whole = Axis::kernel / Axis::chunk;
#pragma unroll 1
  for (s32 number = 0; number < whole; ++number) visit(number, Taps<Axis::chunk>{});
  if constexpr (whole < Axis::chunks) visit(whole, Taps<Axis::kernel % Axis::chunk>{});
}

template <int TapsD, int TapsH, int TapsW> DEVICE void add_chunk(const Input& input, const Sum* weights, Sums& sums) {
  Vector<Sum, row_weights> rows_of_taps[TapsD][TapsH];
  for_each_row<TapsD, TapsH, TapsW>(input, [&](const auto& row, int od, int oh, int kd, int kh) {
    auto& taps = rows_of_taps[kd][kh];
    const bool is_first_use = od < D::upsampling && oh < H::upsampling;
    if (is_first_use) taps = load_shared<row_weights>(weights + (kd * H::chunk + kh) * row_weights);
#pragma unroll
    for (int kw = 0; kw < TapsW; ++kw) {
#pragma unroll
      for (int i = 0; i < W::outputs * set_size; ++i) {
        const int c = i % set_size;
        const int w = W::input(i / set_size, kw);
        Sum& sum = sums[od][oh][i / set_size][c];
        if (w >= 0) sum = multiply_add(row.at[w][c % input_set_size], taps.at[kw * set_size + c], sum);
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

// Calls `store(exists, channel, position, word)` for each `Channels` channels or `Columns` positions of a patch.
template <int Channels, int Columns, typename Store>
DEVICE void for_each_word(const Results& results, Dhw count, Store store) {
#pragma unroll
  for (int row = 0; row < D::outputs * H::outputs; ++row) {
    const int d = row / H::outputs;
    const int h = row % H::outputs;
    const s32 columns = d < count.d && h < count.h ? count.w : 0;
#pragma unroll
    for (int w = 0; w < W::outputs; w += Columns) {
#pragma unroll
      for (int c = 0; c < set_size; c += Channels) {
        Vector<Config::Math, Channels * Columns> values;
#pragma unroll
        for (int i = 0; i < Channels * Columns; ++i) values.at[i] = results[d][h][w + i / Channels][c + i % Channels];
        const auto narrowed = narrow_all<decltype(Params::output)::Type>(values);
        store(w < columns, c, Dhw{d, h, w}, bit_cast<typename Access<sizeof(narrowed)>::Type>(narrowed));
      }
    }
  }
}

// The whole expression comes before the first store, so that operands are loaded together, and may be the output.
template <typename Output>
DEVICE void epilogue(const Params& p, const Output& output, const Tile& tile, const Patch& patch, s32 set, s32 channel,
                     const Sums& sums) {
  const Dhw first = patch.position(p, tile);
  const Dhw count = {Config::has_depth ? p.d.outputs_from(first.d) : 1, p.h.outputs_from(first.h),
                     p.w.outputs_from(first.w)};
  const Index<5> corner = {u32(tile.image + patch.image), u32(channel), u32(first.d), u32(first.h), u32(first.w)};
  Results results;
#pragma unroll
  for (int i = 0; i < D::outputs * H::outputs * W::outputs * set_size; ++i) {
    const Dhw x = in_box<H::outputs, W::outputs>(i / set_size);
    const Config::Math sum = sums[x.d][x.h][x.w][i % set_size];
    results[x.d][x.h][x.w][i % set_size] = evaluate(p, sum, PatchElement{corner, count, x, i % set_size});
  }
  if constexpr (Config::whole_planes) {
    char* const to = memory + output.byte_of(patch.image, set * set_size, patch.first_output());
    for_each_word<1, 1>(results, count, [&](bool exists, int c, Dhw x, auto word) {
      if (exists) *reinterpret_cast<decltype(word)*>(to + c * output.plane_bytes + output.offset_of(x)) = word;
    });
  } else {
    for_each_word<Output::channels, Output::columns>(results, count, [&](bool exists, int c, Dhw x, auto word) {
      ptx::store_if(exists, output.at(corner, c, x), word);
    });
  }
}

// Whole planes are put together in shared memory, and leave once the tile is complete.
template <typename Output> DEVICE void finish_tile(const Output& output, const Tile& tile, s32 first_channel) {
  if constexpr (Config::whole_planes) {
    __syncthreads();
    output.template store<Config::threads>(tile.image, first_channel);
  }
}

extern "C" __global__ void __launch_bounds__(Config::threads, Config::occupancy)
conv_stencil_data(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  s32 split = blockIdx.x;
  s32 number = threadIdx.x;
  const s32 first_channel = p.channel_tiles.divmod(split) * p.block_outputs;
  const Loader<Source> loader{p.input, first_input_channel(p, first_channel)};
  const auto load = [&](const Tile& tile, s32 stage) { loader.start(tile, tile.input_corner(p), stage); };
  const Tile first_tile = start_first_tile(p, split, load);
  load_weights(p, first_channel);

  const s32 inner_set = p.inner_sets.divmod(number);
  const s32 patch_number = p.parallel_patches.divmod(number);
  const Patch patch = patch_at(p, patch_number);
  const s32 set = number * p.inner_sets.value + inner_set;
  const s32 channel = first_channel + set * set_size;
  const bool has_work = set * set_size < p.block_outputs && channel < p.outputs;
  const s32 input_channel = first_input_channel(p, channel) - first_input_channel(p, first_channel);

  // With channels last, each patch starts at another of a group's channels, and so in other banks.
  constexpr int in_word = (3 + sizeof(Source::Type)) / sizeof(Source::Type);
  const u32 skew = Source::inner > 1 ? patch_number * in_word : 0;

  for_each_tile<false>(p, split, first_tile, load, [&](const Tile& tile, s32 stage) {
    if (has_work && patch.exists(p, tile)) {
      Sums sums = {};
#pragma unroll 1
      for (u32 turn = 0; turn < Config::group_inputs; ++turn) {
        const s32 i = (skew + turn) % Config::group_inputs;
        const Input input = cursor_at(p.input, stage, patch.image, input_channel + i, patch.first_input());
        add_channel(input, weights_of(p, set) + i * chunks * chunk_weights, sums);
      }
      epilogue(p, p.output, tile, patch, set, channel, sums);
    }
    finish_tile(p.output, tile, first_channel);
  });
}
