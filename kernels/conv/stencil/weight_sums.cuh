// What both kernels for backward weights share.
//
// A worker, which is a thread or a warp, owns one chunk of the taps between an input channel and a few output channels.
// It keeps their sums in registers while its block takes tile after tile of src and diff_dst. The workers that own the
// same sums, one from each team, share out a tile's patches, and add up in a fixed order at the end. Where several
// blocks share the tiles, each writes partial sums of its own.
#pragma once

#include "conv/stencil/patch.cuh"
#include "generated.cuh"

using Gradient = Cursor<decltype(Params::gradient)>;

// [tap][lane], then the sums of diff_dst alone, in whole vectors.
constexpr int bias_sums = chunk_taps * lanes, sum_count = (bias_sums + Config::has_bias * lanes + 3) / 4 * 4;
using Sums = Vector<Sum, sum_count>;

// What a worker owns.
struct Share {
  s32 team, input;  // `input` counts within the group
  Dhw chunk;
  s32 channel, input_channel;  // these count from the block's first
  bool has_work;

  DEVICE Input input_at(const Params& p, s32 buffer, const Patch& patch) const {
    return cursor_at(p.input, buffer, patch.image, input_channel, patch.first_input()) + chunk_offset(chunk);
  }
  DEVICE Gradient gradient_at(const Params& p, s32 buffer, const Patch& patch) const {
    return cursor_at(p.gradient, buffer, patch.image, channel, patch.first_output());
  }
};

// Adds only the `count` positions of a patch that diff_dst has, one at a time.
DEVICE void add_positions(const Input& first_input, const Gradient& first_gradient, Dhw count, Sums& sums) {
#pragma unroll 1
  for (u32 i = 0; i < D::outputs * H::outputs * W::outputs; ++i) {
    const Dhw x = {s32(i / W::outputs / H::outputs), s32(i / W::outputs % H::outputs), s32(i % W::outputs)};
    if (x.d >= count.d || x.h >= count.h || x.w >= count.w) continue;
    Row<1, lanes> gradient;
    gradient.load<1>(first_gradient + x);
    const Input window = first_input + Dhw{x.d * D::step, x.h * H::step, x.w * W::step};
    for_each_tap({}, [&](int number, Dhw tap) {
      Row<1, input_lanes> input;
      input.load<1>(window + Dhw{D::input(0, tap.d), H::input(0, tap.h), W::input(0, tap.w)});
#pragma unroll
      for (int lane = 0; lane < lanes; ++lane) {
        Sum& sum = sums.at[number * lanes + lane];
        sum = fma(input.at[0][lane % input_lanes], gradient.at[0][lane], sum);
        if (Config::has_bias && number == 0) sums.at[bias_sums + lane] += gradient.at[0][lane];
      }
    });
  }
}

// Leaves the total with team 0. In each round, the upper half of the teams that are left hand over to the lower.
DEVICE void add_teams(const Params& p, s32 team, s32 threads_apart, bool has_work, Sums& sums) {
  using Quad = Vector<Sum, 4>;
  Sum* const own = reinterpret_cast<Sum*>(memory) + threadIdx.x * 4;
#pragma unroll 1
  for (s32 left = p.teams.value, staying; left > 1; left = staying) {
    staying = (left + 1) / 2;
    if (has_work && team >= staying && team < left) {
#pragma unroll
      for (int i = 0; i < sum_count; i += 4) {
        store_vector(own + i * Config::threads, Quad{sums.at[i], sums.at[i + 1], sums.at[i + 2], sums.at[i + 3]});
      }
    }
    __syncthreads();
    if (!has_work || team + staying >= left) continue;
#pragma unroll
    for (int i = 0; i < sum_count; i += 4) {
      const Quad other = load_vector<4>(own + i * Config::threads + staying * threads_apart * 4);
#pragma unroll
      for (int j = 0; j < 4; ++j) sums.at[i + j] += other.at[j];
    }
  }
}

template <typename P>  // so that `p.bias` need not exist
DEVICE void store_sums(const P& p, s32 sharer, s32 channel, s32 input, Dhw chunk, const Sums& sums) {
#pragma unroll
  for (int lane = 0; lane < lanes; ++lane) {
    const s32 group = group_of(p, channel + lane), output = channel + lane - group * p.group_outputs.value;
    auto* const to = p.weights.at(group, output, input, first_tap(chunk)) + s64(sharer) * p.sharer_stride;
    for_each_tap(chunk, [&](int i, Dhw tap) {
      to[p.weights.offset(tap)] = narrow<decltype(Params::weights)::Type>(sums.at[i * lanes + lane]);
    });
    if constexpr (Config::has_bias) {
      auto* const bias = &p.bias[{channel + lane}] + s64(sharer) * p.outputs;
      const bool is_first = input == 0 && chunk.d + chunk.h + chunk.w == 0;
      if (is_first) *bias = narrow<typename decltype(P::bias)::Type>(sums.at[bias_sums + lane]);
    }
  }
}

// The whole kernel. A `Worker` has `threads` threads and `channels` channels, of which this thread reports those from
// `own_channel()` on, if that is not negative. Its `add_tile` multiplies the zeros past the end of diff_dst with src.
template <typename Worker> DEVICE void sum_weights(const Params& p) {
  __shared__ bool met_nan;
  if (threadIdx.x == 0) met_nan = false;

  // Where a block has too few workers for all the sums of its channels, `p.parts` blocks share them out.
  s32 sharer = blockIdx.x, number = threadIdx.x / Worker::threads;
  const s32 part = p.parts.take_digit(sharer), first_channel = p.channel_tiles.take_digit(sharer) * p.block_outputs;
  const s32 first_input = first_input_channel(p, first_channel);
  const Loader<decltype(Params::input)> inputs{p.input, first_input};
  const Loader<decltype(Params::gradient)> gradients{p.gradient, first_channel};
  const auto load = [&](const Tile& tile, s32 buffer) {
    inputs.start(tile, corner_of_input(p, tile), buffer);
    gradients.start(tile, tile.offset, buffer);
  };
  const Tile first_tile = start_first_tile(p, sharer, load);

  const s32 inner_set = p.inner_sets.take_digit(number), team = p.teams.take_digit(number);
  const u32 outer = part * p.part_shares + number, outer_set = outer / chunks / Config::group_inputs;
  const s32 input = outer / chunks % Config::group_inputs;
  const auto share_from = [&](s32 offset) {
    const s32 channel = (outer_set * p.inner_sets.value + inner_set) * Worker::channels + offset;
    const bool exists = channel < p.block_outputs && first_channel + channel < p.outputs;
    return Share{team, input, chunk_at(outer % chunks), channel,
                 first_input_channel(p, first_channel + channel) - first_input + input,
                 offset >= 0 && number < p.part_shares && exists};
  };

  Worker worker(p, share_from(0));
  const auto add_tile = [&](const Tile& tile, s32 buffer) { worker.add_tile(p, tile, buffer); };
  for_each_tile<true>(p, sharer, first_tile, load, add_tile);
  Sums sums = worker.sums();

  // A NaN may come from an infinity or NaN of src that met such a zero. Then the block starts again, without them.
  const Share own = share_from(Worker::own_channel());
  Sum total = 0;
#pragma unroll
  for (int i = 0; i < bias_sums; ++i) total += sums.at[i];
  if (own.has_work && p.overhangs && total != total) met_nan = true;
  __syncthreads();
  if (met_nan) {
    sums = {};
    for_each_tile<false>(p, sharer, start_first_tile(p, sharer, load), load, [&](const Tile& tile, s32 buffer) {
#pragma unroll 1
      for (s32 i = own.has_work ? team : p.tile_patches; i < p.tile_patches; i += p.teams.value) {
        const Patch patch = patch_at(p, i);
        if (!patch.exists(p, tile)) continue;
        add_positions(own.input_at(p, buffer, patch), own.gradient_at(p, buffer, patch), patch.count(p, tile), sums);
      }
    });
    __syncthreads();
  }
  add_teams(p, team, p.inner_sets.value * Worker::threads, own.has_work, sums);
  if (own.has_work && team == 0) store_sums(p, sharer, first_channel + own.channel, input, own.chunk, sums);
}
