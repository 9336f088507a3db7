// What both kernels for backward weights share.
//
// A worker, which is a thread or a warp, owns one chunk of the taps between an input channel and a few output channels.
// It keeps their sums in registers while its block takes tile after tile of src and diff_dst. The workers that own the
// same sums, one from each team, share out a tile's patches, and add up in a fixed order at the end. Where several
// blocks share the tiles, each writes partial sums of its own.
#pragma once

#include "conv/repair_weights.cuh"
#include "conv/stencil/patch.cuh"
#include "generated.cuh"
#include "ptx/hints.cuh"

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

// What a block owns. Where it has too few workers for all the sums of its channels, `p.parts` blocks share them out.
struct Block {
  s32 sharer, part, first_channel;

  DEVICE Block(const Params& p, s32 number) : sharer(number) {
    part = p.parts.divmod(sharer), first_channel = p.channel_tiles.divmod(sharer) * p.block_outputs;
  }

  // That of a thread's worker, from the channel `offset` on.
  template <typename Worker> DEVICE Share share_of(const Params& p, u32 thread, s32 offset) const {
    s32 number = thread / Worker::threads;
    const s32 inner_set = p.inner_sets.divmod(number), team = p.teams.divmod(number);
    const u32 outer = part * p.part_shares + number, outer_set = outer / chunks / Config::group_inputs;
    const s32 input = outer / chunks % Config::group_inputs;
    const s32 channel = (outer_set * p.inner_sets.value + inner_set) * Worker::channels + offset;
    const bool exists = channel < p.block_outputs && first_channel + channel < p.outputs;
    return {team, input, chunk_at(outer % chunks), channel,
            first_input_channel(p, first_channel + channel) - first_input_channel(p, first_channel) + input,
            offset >= 0 && number < p.part_shares && exists};
  }
};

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

// The zeros past the end of diff_dst meet real pixels of src.
template <typename Worker> DEVICE void repair_sums(const Params& p, const Block& block, bool met_nan) {
  const s32 sharer = block.sharer, first_channel = block.first_channel;
  const repair::Range outputs = {first_channel, min(first_channel + p.block_outputs, p.outputs)};
  const repair::Range inputs = {first_input_channel(p, outputs.first),
                                first_input_channel(p, outputs.end - 1) + Config::group_inputs};
  const auto sum_at = [&](s32 oc, s32 ic, Dhw tap) {
    const s32 group = group_of(p, oc), input = ic - group * Config::group_inputs;
    const s32 outer_set = p.inner_sets.quotient((oc - first_channel) / Worker::channels);
    const s32 chunk = (tap.d / D::chunk * H::chunks + tap.h / H::chunk) * W::chunks + tap.w / W::chunk;
    const u32 share = (outer_set * Config::group_inputs + input) * chunks + chunk - block.part * p.part_shares;
    auto* const sum = p.weights.at(group, oc - group * p.group_outputs.value, input, tap);
    return share < u32(p.part_shares) ? sum + s64(sharer) * p.sharer_stride : nullptr;
  };
  constexpr u32 patch_pixels = D::outputs * H::outputs * W::outputs;
  const auto locate = [&](s32 number, u32 i, Index<5>& out) {
    const Tile tile = tile_at(p, number);
    const Patch patch = patch_at(p, i / patch_pixels);
    const Dhw first = patch.position(p, tile);
    out = {tile.image + patch.image, 0, first.d + i / W::outputs / H::outputs % D::outputs * p.d.spacing.value,
           first.h + i / W::outputs % H::outputs * p.h.spacing.value, first.w + i % W::outputs * p.w.spacing.value};
    return out[0] < p.input.images && out[2] < p.d.end && out[3] < p.h.end && out[4] < p.w.end;
  };
  repair::stored_weights<Sum>(p, met_nan, outputs, inputs, sum_at,
                         {sharer, p.sharers, p.tiles, s32(p.tile_patches * patch_pixels)}, locate);
}

template <typename Worker> DEVICE void finish(const Params& p, Sums sums) {
  __syncthreads();  // the teams hand over their sums where the tiles were
  const Block block(p, ptx::kept(blockIdx.x));  // afresh, so that the main loop holds no registers for this
  const Share own = block.share_of<Worker>(p, ptx::kept(threadIdx.x), Worker::own_channel());
  Sum total = 0;
#pragma unroll
  for (int i = 0; i < bias_sums; ++i) total += sums.at[i];
  add_teams(p, own.team, p.inner_sets.value * Worker::threads, own.has_work, sums);
  if (own.has_work && own.team == 0) {
    store_sums(p, block.sharer, block.first_channel + own.channel, own.input, own.chunk, sums);
  }
  if (p.overhangs) repair_sums<Worker>(p, block, own.has_work && is_nan(total));
}

// The whole kernel. A `Worker` has `threads` threads and `channels` channels, of which this thread reports those from
// `own_channel()` on, if that is not negative.
template <typename Worker> DEVICE void sum_weights(const Params& p) {
  const Block block(p, blockIdx.x);
  const Loader<decltype(Params::input)> inputs{p.input, first_input_channel(p, block.first_channel)};
  const Loader<decltype(Params::gradient)> gradients{p.gradient, block.first_channel};
  const auto load = [&](const Tile& tile, s32 buffer) {
    inputs.start(tile, corner_of_input(p, tile), buffer);
    gradients.start(tile, tile.offset, buffer);
  };
  const Tile first_tile = start_first_tile(p, block.sharer, load);

  Worker worker(p, block.share_of<Worker>(p, threadIdx.x, 0));
  const auto add_tile = [&](const Tile& tile, s32 buffer) { worker.add_tile(p, tile, buffer); };
  for_each_tile<true>(p, block.sharer, first_tile, load, add_tile);
  finish<Worker>(p, worker.sums());
}
