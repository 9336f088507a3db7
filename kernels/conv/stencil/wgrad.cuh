// What both stencil kernels for wgrad share.
//
// A task is one chunk of the taps between an input channel and a set of output channels. A worker, which is a thread or
// a warp, keeps a task's sums in registers while its block takes tile after tile of src and diff_dst. A task has
// `parallel_patches` workers, which share out a tile's patches and add up in a fixed order at the end. Where several
// blocks split the tiles, each writes partial sums of its own.
//
// Beside what conv/stencil/mainloop.cuh and conv/repair_weights.cuh list:
// Config  has_bias; gradient_load_width: the elements of one load from a plane of diff_dst's tile
// Params  gradient: that tile; weights: Filters, and bias: the results or the first partial sums; split_stride
//         task_blocks, block_tasks: the blocks that it takes to hold a range of channels, and the outer tasks of each
//         tile_patches; overhangs: whether a patch can reach past the end of diff_dst
#pragma once

#include "conv/repair_weights.cuh"
#include "conv/stencil/mainloop.cuh"
#include "generated.cuh"
#include "ptx/hints.cuh"

using Gradient = Cursor<decltype(Params::gradient)>;

// The sums are [tap][channel], and then those of diff_dst alone, in whole vectors.
constexpr int bias_sums = chunk_taps * set_size;
constexpr int sum_count = ceil_div(bias_sums + Config::has_bias * set_size, 4) * 4;
using Sums = Vector<Sum, sum_count>;

// A task, as one of its workers sees it.
struct Task {
  s32 worker, input;  // `input` counts within the group
  Dhw chunk;
  s32 channel, input_channel;  // these count from the block's first
  bool exists;

  DEVICE Input input_at(const Params& p, s32 stage, const Patch& patch) const {
    return cursor_at(p.input, stage, patch.image, input_channel, patch.first_input()) + chunk_offset(chunk);
  }
  DEVICE Gradient gradient_at(const Params& p, s32 stage, const Patch& patch) const {
    return cursor_at(p.gradient, stage, patch.image, channel, patch.first_output());
  }
};

struct Block {
  s32 split, task_block, first_channel;

  DEVICE Block(const Params& p, s32 number) : split(number) {
    task_block = p.task_blocks.divmod(split);
    first_channel = p.channel_tiles.divmod(split) * p.block_outputs;
  }

  // The task of a thread's worker, from the channel `offset` on.
  template <typename Worker> DEVICE Task task_of(const Params& p, u32 thread, s32 offset) const {
    s32 number = thread / Worker::threads;
    const s32 inner_set = p.inner_sets.divmod(number);
    const s32 worker = p.parallel_patches.divmod(number);
    const u32 outer = task_block * p.block_tasks + number;
    const u32 outer_set = outer / chunks / Config::group_inputs;
    const s32 input = outer / chunks % Config::group_inputs;
    const s32 channel = (outer_set * p.inner_sets.value + inner_set) * Worker::channels + offset;
    const bool exists = channel < p.block_outputs && first_channel + channel < p.outputs;
    return {worker, input, chunk_at(outer % chunks), channel,
            first_input_channel(p, first_channel + channel) - first_input_channel(p, first_channel) + input,
            offset >= 0 && number < p.block_tasks && exists};
  }
};

// Leaves a task's total with its worker 0. In each round, the upper half of those that are left hand over to the lower.
DEVICE void add_workers(const Params& p, s32 worker, s32 threads_apart, bool has_work, Sums& sums) {
  using Quad = Vector<Sum, 4>;
  Sum* const own = reinterpret_cast<Sum*>(memory) + threadIdx.x * 4;
#pragma unroll 1
  for (s32 left = p.parallel_patches.value; left > 1; left = ceil_div(left, 2)) {
    const s32 staying = ceil_div(left, 2);
    if (has_work && worker >= staying && worker < left) {
#pragma unroll
      for (int i = 0; i < sum_count; i += 4) {
        store_vector(own + i * Config::threads, Quad{sums.at[i], sums.at[i + 1], sums.at[i + 2], sums.at[i + 3]});
      }
    }
    __syncthreads();
    if (!has_work || worker + staying >= left) continue;
#pragma unroll
    for (int i = 0; i < sum_count; i += 4) {
      const Quad other = load_vector<4>(own + i * Config::threads + staying * threads_apart * 4);
#pragma unroll
      for (int j = 0; j < 4; ++j) sums.at[i + j] += other.at[j];
    }
  }
}

template <typename P>  // so that `p.bias` need not exist
DEVICE void store_sums(const P& p, s32 split, s32 channel, s32 input, Dhw chunk, const Sums& sums) {
#pragma unroll
  for (int c = 0; c < set_size; ++c) {
    const s32 group = group_of(p, channel + c);
    const s32 output = channel + c - group * p.group_outputs.value;
    auto* const to = p.weights.at(group, output, input, first_tap(chunk)) + s64(split) * p.split_stride;
    for_each_tap(chunk, [&](int i, Dhw tap) {
      to[p.weights.offset(tap)] = narrow<decltype(Params::weights)::Type>(sums.at[i * set_size + c]);
    });
    if constexpr (Config::has_bias) {
      auto* const bias = &p.bias[{channel + c}] + s64(split) * p.outputs;
      const bool is_first = input == 0 && chunk.d + chunk.h + chunk.w == 0;
      if (is_first) *bias = narrow<typename decltype(P::bias)::Type>(sums.at[bias_sums + c]);
    }
  }
}

// The zeros past the end of diff_dst meet real pixels of src.
template <typename Worker> DEVICE void repair_sums(const Params& p, const Block& block, bool met_nan) {
  const repair::Range outputs = {block.first_channel, min(block.first_channel + p.block_outputs, p.outputs)};
  const repair::Range inputs = {first_input_channel(p, outputs.first),
                                first_input_channel(p, outputs.end - 1) + Config::group_inputs};
  const auto sum_at = [&](s32 oc, s32 ic, Dhw tap) {
    const s32 group = group_of(p, oc);
    const s32 input = ic - group * Config::group_inputs;
    const s32 outer_set = p.inner_sets.quotient((oc - block.first_channel) / Worker::channels);
    const s32 chunk = (tap.d / D::chunk * H::chunks + tap.h / H::chunk) * W::chunks + tap.w / W::chunk;
    const u32 task = (outer_set * Config::group_inputs + input) * chunks + chunk - block.task_block * p.block_tasks;
    auto* const sum = p.weights.at(group, oc - group * p.group_outputs.value, input, tap);
    return task < u32(p.block_tasks) ? sum + s64(block.split) * p.split_stride : nullptr;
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
                              {block.split, p.splits, p.tiles, s32(p.tile_patches * patch_pixels)}, locate);
}

template <typename Worker> DEVICE void epilogue(const Params& p, Sums sums) {
  __syncthreads();  // the workers hand over their sums where the tiles were
  const Block block(p, ptx::kept(blockIdx.x));  // afresh, so that the mainloop holds no registers for this
  const Task task = block.task_of<Worker>(p, ptx::kept(threadIdx.x), Worker::own_channel());
  Sum total = 0;
#pragma unroll
  for (int i = 0; i < bias_sums; ++i) total += sums.at[i];
  add_workers(p, task.worker, p.inner_sets.value * Worker::threads, task.exists, sums);
  if (task.exists && task.worker == 0) {
    store_sums(p, block.split, block.first_channel + task.channel, task.input, task.chunk, sums);
  }
  if (p.overhangs) repair_sums<Worker>(p, block, task.exists && is_nan(total));
}

// The whole kernel. A `Worker` has `threads` threads and `channels` channels, of which this thread reports those from
// `own_channel()` on, if that is not negative.
template <typename Worker> DEVICE void sum_weights(const Params& p) {
  const Block block(p, blockIdx.x);
  const Loader<decltype(Params::input)> inputs{p.input, first_input_channel(p, block.first_channel)};
  const Loader<decltype(Params::gradient)> gradients{p.gradient, block.first_channel};
  const auto load = [&](const Tile& tile, s32 stage) {
    inputs.start(tile, tile.input_corner(p), stage);
    gradients.start(tile, tile.offset, stage);
  };
  const Tile first_tile = start_first_tile(p, block.split, load);

  Worker worker(p, block.task_of<Worker>(p, threadIdx.x, 0));
  const auto add_tile = [&](const Tile& tile, s32 stage) { worker.add_tile(p, tile, stage); };
  for_each_tile<true>(p, block.split, first_tile, load, add_tile);
  epilogue<Worker>(p, worker.sums());
}
