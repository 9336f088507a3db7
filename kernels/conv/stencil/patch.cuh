// What the stencil kernels share: the walk of a block over its tiles, and that of a thread over a patch's terms.
//
// A block owns `p.block_outputs` output channels. A thread has `lanes` of them, which either read an input channel
// each (depthwise), or belong to one group and read the same ones.
#pragma once

#include "conv/stencil/rows.cuh"
#include "generated.cuh"
#include "ptx/copy.cuh"

using D = decltype(Config::d);
using H = decltype(Config::h);
using W = decltype(Config::w);
using Input = Cursor<decltype(Params::input)>;

constexpr int lanes = Config::lanes, input_lanes = Config::depthwise ? lanes : 1;

struct Tile {
  s32 image;
  Dhw offset;  // from the first output to be computed
};

DEVICE Tile tile_at(const Params& p, s32 number) {
  const s32 w = p.w.take_tile<W>(number), h = p.h.take_tile<H>(number);
  const s32 d = Config::has_depth ? p.d.take_tile<D>(number) : 0;
  return {number * p.tile_images, {d, h, w}};
}

// A patch of a tile.
struct Patch {
  s32 image;
  Dhw number;

  DEVICE Dhw first_input() const { return {number.d * D::advance, number.h * H::advance, number.w * W::advance}; }
  DEVICE Dhw first_output() const { return {number.d * D::outputs, number.h * H::outputs, number.w * W::outputs}; }

  // Of its first output in the tensor.
  DEVICE Dhw position(const Params& p, const Tile& tile) const {
    const Dhw x = first_output();
    return {Config::has_depth ? p.d.first + tile.offset.d + x.d * p.d.spacing.value : 0,
            p.h.first + tile.offset.h + x.h * p.h.spacing.value, p.w.first + tile.offset.w + x.w * p.w.spacing.value};
  }

  DEVICE bool exists(const Params& p, const Tile& tile) const {
    const Dhw x = position(p, tile);
    return tile.image + image < p.input.images && (!Config::has_depth || x.d < p.d.end) && x.h < p.h.end &&
           x.w < p.w.end;
  }

  // How many outputs lie in the tensor from its first on.
  DEVICE Dhw count(const Params& p, const Tile& tile) const {
    const Dhw x = position(p, tile);
    return {Config::has_depth ? p.d.outputs_from(x.d) : 1, p.h.outputs_from(x.h), p.w.outputs_from(x.w)};
  }
};

DEVICE Patch patch_at(const Params& p, s32 number) {
  const s32 w = p.w.patches.divmod(number), h = p.h.patches.divmod(number);
  const s32 d = Config::has_depth ? p.d.patches.divmod(number) : 0;
  return {number, {d, h, w}};
}

DEVICE s32 group_of(const Params& p, s32 channel) {
  return Config::depthwise ? channel : p.group_outputs.quotient(channel);
}
DEVICE s32 first_input_channel(const Params& p, s32 channel) { return group_of(p, channel) * Config::group_inputs; }

// Loads one tensor's tiles for a block.
template <typename Source> struct Loader {
  const Source& source;
  const s32 first_channel;
  const typename Source::Column column = source.column_at(threadIdx.x, first_channel);

  DEVICE void start(const Tile& tile, Dhw corner, s32 buffer) const {
    source.template start_loading<Config::threads>(column, tile.image, first_channel, corner, buffer);
  }
};

DEVICE Dhw corner_of_input(const Params& p, const Tile& tile) {
  return {p.d.first_input + s32(u32(tile.offset.d) * D::step / D::spread),
          p.h.first_input + s32(u32(tile.offset.h) * H::step / H::spread),
          p.w.first_input + s32(u32(tile.offset.w) * W::step / W::spread)};
}

// Calls `load(tile, buffer)` for a block's first tile. Whatever can wait should follow this, and run while it arrives.
template <typename Load> DEVICE Tile start_first_tile(const Params& p, s32 number, Load load) {
  const Tile tile = tile_at(p, number);
  load(tile, 0);
  ptx::end_copy_group();
  return tile;
}

// Calls `compute(tile, buffer)` for that tile and every `p.sharers`-th after it, while `load` brings the next into the
// other buffer. If `Eager`, that starts even before this tile has arrived, which costs a second barrier and pays only
// where nothing is stored.
template <bool Eager, typename Load, typename Compute>
DEVICE void for_each_tile(const Params& p, s32 number, Tile tile, Load load, Compute compute) {
#pragma unroll 1
  for (s32 buffer = 0;; buffer = p.buffer_bytes - buffer) {
    number += p.sharers;
    const Tile next = tile_at(p, number);
    if (!Eager) ptx::await_copy_groups<0>(), __syncthreads();
    if (number < p.tiles) load(next, p.buffer_bytes - buffer);
    ptx::end_copy_group();
    if (Eager) ptx::await_copy_groups<1>(), __syncthreads();
    compute(tile, buffer);
    if (number >= p.tiles) return;
    tile = next;
    if (Eager) __syncthreads();
  }
}

// Loads each row of inputs once, from `first` on, and calls `visit(row, od, oh, kd, kh)` for each row of
// outputs that reads it by one of the first TapsD by TapsH rows of taps. All of it unrolls.
template <int TapsD, int TapsH, int TapsW, typename Visit>
DEVICE void for_each_row(const Input& first, Visit visit) {
#pragma unroll
  for (int d = 0; d < D::span(TapsD); ++d) {
#pragma unroll
    for (int h = 0; h < H::span(TapsH); ++h) {
      Row<W::span(TapsW), input_lanes> row;
      row.template load<Config::input_run>(first + Dhw{d, h, 0});
#pragma unroll
      for (int o = 0; o < D::outputs * H::outputs; ++o) {
        const int od = o / H::outputs, oh = o % H::outputs, kd = D::tap(d, od, TapsD), kh = H::tap(h, oh, TapsH);
        if (kd >= 0 && kh >= 0) visit(row, od, oh, kd, kh);
      }
    }
  }
}

// How far the inputs of a chunk lie from those of the first.
DEVICE Dhw chunk_offset(Dhw chunk) {
  return {chunk.d * D::chunk_advance, chunk.h * H::chunk_advance, chunk.w * W::chunk_advance};
}

constexpr int chunks = D::chunks * H::chunks * W::chunks, chunk_taps = D::chunk * H::chunk * W::chunk;

DEVICE Dhw chunk_at(u32 number) {
  return {s32(number / W::chunks / H::chunks), s32(number / W::chunks % H::chunks), s32(number % W::chunks)};
}
DEVICE Dhw first_tap(Dhw chunk) { return {chunk.d * D::chunk, chunk.h * H::chunk, chunk.w * W::chunk}; }

// Calls `visit(i, tap)` for the taps that the filter has in a chunk. Both count from the chunk's first.
template <typename Visit> DEVICE void for_each_tap(Dhw chunk, Visit visit) {
  const Dhw first = first_tap(chunk);
  const auto has = [](auto axis, s32 tap) { return axis.kernel % axis.chunk == 0 || tap < axis.kernel; };
#pragma unroll
  for (int i = 0; i < chunk_taps; ++i) {
    const Dhw tap = {i / W::chunk / H::chunk, i / W::chunk % H::chunk, i % W::chunk};
    if (has(D{}, first.d + tap.d) && has(H{}, first.h + tap.h) && has(W{}, first.w + tap.w)) visit(i, tap);
  }
}
