// The mainloop of the stencil kernels: a block's walk over its tiles, and a thread's over the rows under a patch.
//
//    input tile, in shared memory        A block owns a range of output channels, and takes every `splits`-th tile of
//   . . . . . . . . . . . .              it through two stages. A thread works on a patch: a box of positions of one
//   . +-----+-----+-----+ .  . halo      set of channels. Those either read an input channel each (depthwise), or
//   . |patch|     |     | .              belong to one group and read the same ones.
//   . +-----+-----+-----+ .
//   . |     |     |     | .              Threads are numbered by inner set, then by patch, then by what is left. With
//   . +-----+-----+-----+ .              channels last all sets are inner, and with planes there is one, so that
//   . . . . . . . . . . . .              neighbouring threads read neighbouring memory.
//
// Config  threads, occupancy; Accumulator, and Math for the expression
//         d, h, w: PatchAxis; has_depth: whether D needs any index arithmetic
//         set_size: the channels of a patch; depthwise; group_inputs: the input channels of a group
//         input_load_width: the elements of one load from a plane of the tile
// Params  input: HaloTile or PlanesTile; d, h, w: TileAxis; stage_bytes
//         outputs, group_outputs, block_outputs: the output channels of all, of a group and of a block
//         channel_tiles: the ranges of those; tiles, splits: the tiles of a range, and the blocks that share them
//         tile_images; inner_sets, parallel_patches: how threads are dealt
#pragma once

#include "conv/stencil/tiles.cuh"
#include "generated.cuh"
#include "ptx/copy.cuh"
#include "ptx/packed.cuh"
#include "ptx/shared.cuh"

using Sum = Config::Accumulator;
using D = decltype(Config::d);
using H = decltype(Config::h);
using W = decltype(Config::w);

constexpr int set_size = Config::set_size;
constexpr int input_set_size = Config::depthwise ? set_size : 1;
constexpr int chunks = D::chunks * H::chunks * W::chunks;
constexpr int chunk_taps = D::chunk * H::chunk * W::chunk;

DEVICE s32 group_of(const Params& p, s32 channel) {
  return Config::depthwise ? channel : p.group_outputs.quotient(channel);
}
DEVICE s32 first_input_channel(const Params& p, s32 channel) { return group_of(p, channel) * Config::group_inputs; }

struct Tile {
  s32 image;
  Dhw offset;  // from the first output to be computed

  DEVICE Dhw input_corner(const Params& p) const {
    return {p.d.first_input + D::inputs_for(offset.d), p.h.first_input + H::inputs_for(offset.h),
            p.w.first_input + W::inputs_for(offset.w)};
  }
};

DEVICE Tile tile_at(const Params& p, s32 number) {
  const s32 w = p.w.take_tile<W>(number);
  const s32 h = p.h.take_tile<H>(number);
  const s32 d = Config::has_depth ? p.d.take_tile<D>(number) : 0;
  return {number * p.tile_images, {d, h, w}};
}

// A patch, by its coordinates within a tile.
struct Patch {
  s32 image;
  Dhw number;

  DEVICE Dhw first_input() const { return {number.d * D::advance, number.h * H::advance, number.w * W::advance}; }
  DEVICE Dhw first_output() const { return {number.d * D::outputs, number.h * H::outputs, number.w * W::outputs}; }

  // The position of its first output in the tensor.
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
};

DEVICE Patch patch_at(const Params& p, s32 number) {
  const s32 w = p.w.patches.divmod(number);
  const s32 h = p.h.patches.divmod(number);
  const s32 d = Config::has_depth ? p.d.patches.divmod(number) : 0;
  return {number, {d, h, w}};
}

// Loads one tensor's tiles for a block.
template <typename Source> struct Loader {
  const Source& source;
  const s32 first_channel;
  const typename Source::Column column = source.column_at(threadIdx.x, first_channel);

  DEVICE void start(const Tile& tile, Dhw corner, s32 stage) const {
    source.template start_loading<Config::threads>(column, tile.image, first_channel, corner, stage);
  }
};

// Calls `load(tile, stage)` for a block's first tile. Whatever can wait should follow this, and run while it arrives.
template <typename Load> DEVICE Tile start_first_tile(const Params& p, s32 number, Load load) {
  const Tile tile = tile_at(p, number);
  load(tile, 0);
  ptx::end_copy_group();
  return tile;
}

template <int Pending> DEVICE void await_stage() {
  ptx::await_copy_groups<Pending>();
  __syncthreads();
}

// Calls `compute(tile, stage)` for that tile and the block's others, while `load` brings the next into the other stage.
// A stage goes by its byte offset. If `Eager`, a load starts even before the tile before it has arrived, which costs a
// second barrier and pays only where nothing is stored.
template <bool Eager, typename Load, typename Compute>
DEVICE void for_each_tile(const Params& p, s32 number, Tile tile, Load load, Compute compute) {
#pragma unroll 1
  for (s32 stage = 0;; stage = p.stage_bytes - stage) {
    number += p.splits;
    const Tile next = tile_at(p, number);
    if (!Eager) await_stage<0>();
    if (number < p.tiles) load(next, p.stage_bytes - stage);
    ptx::end_copy_group();
    if (Eager) await_stage<1>();
    compute(tile, stage);
    if (number >= p.tiles) return;
    tile = next;
    if (Eager) __syncthreads();
  }
}

// A position of one channel in a tile.
template <typename Source> struct Cursor {
  const Source& source;
  s32 byte;
  Dhw position;

  DEVICE Cursor operator+(Dhw x) const {
    return {source, byte + source.offset_of(x), {position.d + x.d, position.h + x.h, position.w + x.w}};
  }
};
using Input = Cursor<decltype(Params::input)>;

template <typename Source>
DEVICE Cursor<Source> cursor_at(const Source& source, s32 stage, s32 image, s32 channel, Dhw x) {
  return {source, stage + source.byte_of(image, channel, x), x};
}

template <int N, typename T> DEVICE Vector<T, N> load_shared(const T* address) {
  using Word = typename Access<alignof(Vector<T, N>)>::Type;
  constexpr int count = N * sizeof(T) / sizeof(Word);
  Vector<Word, count> words;
#pragma unroll
  for (int i = 0; i < count; ++i) words.at[i] = ptx::load_shared_word<Word>(reinterpret_cast<const Word*>(address) + i);
  return bit_cast<Vector<T, N>>(words);
}

// For f32 sums, a small integer is put in the low bits of 2^23, as converting it takes the time of eight multiply-adds.
template <int N, typename T> DEVICE Vector<Sum, N> load_widened(s32 byte) {
  constexpr bool is_small_integer = is_same<T, u8> || is_same<T, s8> || is_same<T, u16> || is_same<T, s16>;
  const auto values = load_shared<N>(reinterpret_cast<const T*>(memory + byte));
  if constexpr (is_same<Sum, f32> && is_small_integer && (N & (N - 1)) == 0) {
    constexpr int size = sizeof(T);
    constexpr int in_word = N * size < 4 ? N : 4 / size;
    constexpr u32 sign = T(-1) < 0 ? 1u << (8 * size - 1) : 0;
    constexpr u32 signs = sign * (size == 1 ? 0x01010101 : 0x10001);
    const auto words = bit_cast<Vector<typename Access<in_word * size>::Type, N / in_word>>(values);
    Vector<Sum, N> result;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const u32 picks = size == 1 ? 0x7440 + i % in_word : 0x7410 + i % in_word * 0x22;
      const u32 bits = ptx::pick_bytes(words.at[i / in_word] ^ signs, 0x4B000000, picks);
      result.at[i] = __uint_as_float(bits) - (0x1p23f + sign);
    }
    return result;
  } else {
    return widen_all<Sum>(values);
  }
}

// `Count` positions along W of `Channels` channels, in registers.
template <int Count, int Channels> struct Row {
  Sum at[Count][Channels];

  // In a tile of planes, `first` is at a multiple of `Width` elements.
  template <int Width, typename Source> DEVICE void load(const Cursor<Source>& first) {
    using T = typename Source::Type;
    static_assert(Source::has_halo || Width == 1);
    if constexpr (Source::inner > 1) {
#pragma unroll
      for (int w = 0; w < Count; ++w) {
        const auto values = load_widened<Channels, T>(first.byte + w * Source::pixel_bytes);
#pragma unroll
        for (int c = 0; c < Channels; ++c) at[w][c] = values.at[c];
      }
    } else {
#pragma unroll
      for (int c = 0; c < Channels; ++c) {
#pragma unroll
        for (int w = 0; w < Count; w += Width) {
          const Cursor<Source> from = first + Dhw{0, 0, w};
          const auto values = load_widened<Width, T>(from.byte + c * first.source.plane_bytes);
#pragma unroll
          for (int i = 0; i < Width; ++i) {
            if (w + i < Count) at[w + i][c] = values.at[i];
          }
          if constexpr (!Source::has_halo) at[w][c] = first.source.masked(at[w][c], from.position);
        }
      }
    }
  }
};

// Loads each row of inputs once, from `first` on, and calls `visit(row, od, oh, kd, kh)` for each row of outputs that
// reads it by one of the first TapsD by TapsH rows of taps. All of it unrolls.
template <int TapsD, int TapsH, int TapsW, typename Visit> DEVICE void for_each_row(const Input& first, Visit visit) {
#pragma unroll
  for (int d = 0; d < D::span(TapsD); ++d) {
#pragma unroll
    for (int h = 0; h < H::span(TapsH); ++h) {
      Row<W::span(TapsW), input_set_size> row;
      row.template load<Config::input_load_width>(first + Dhw{d, h, 0});
#pragma unroll
      for (int o = 0; o < D::outputs * H::outputs; ++o) {
        const int kd = D::tap(d, o / H::outputs, TapsD);
        const int kh = H::tap(h, o % H::outputs, TapsH);
        if (kd >= 0 && kh >= 0) visit(row, o / H::outputs, o % H::outputs, kd, kh);
      }
    }
  }
}

// The coordinates of `number` in a box of `Rows` by `Columns`, of any depth.
template <int Rows, int Columns, typename Int> DEVICE Dhw in_box(Int number) {
  return {s32(number / Columns / Rows), s32(number / Columns % Rows), s32(number % Columns)};
}

DEVICE Dhw chunk_at(u32 number) { return in_box<H::chunks, W::chunks>(number); }
DEVICE Dhw first_tap(Dhw chunk) { return {chunk.d * D::chunk, chunk.h * H::chunk, chunk.w * W::chunk}; }

// How far the inputs of a chunk lie from those of the first.
DEVICE Dhw chunk_offset(Dhw chunk) {
  return {chunk.d * D::chunk_advance, chunk.h * H::chunk_advance, chunk.w * W::chunk_advance};
}

// Calls `visit(i, tap)` for the taps that the filter has in a chunk. Both count from the chunk's first.
template <typename Visit> DEVICE void for_each_tap(Dhw chunk, Visit visit) {
  const Dhw first = first_tap(chunk);
  const auto has = [](auto axis, s32 tap) { return axis.kernel % axis.chunk == 0 || tap < axis.kernel; };
#pragma unroll
  for (int i = 0; i < chunk_taps; ++i) {
    const Dhw tap = in_box<H::chunk, W::chunk>(i);
    if (has(D{}, first.d + tap.d) && has(H{}, first.h + tap.h) && has(W{}, first.w + tap.w)) visit(i, tap);
  }
}
