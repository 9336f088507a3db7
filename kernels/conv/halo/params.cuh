// How the halo kernels cut up a problem. primdesc/ops/convolution/cuda/halo/ fills these structs.
#pragma once

#include "common/window.cuh"

constexpr int piece_bytes = 16;  // eight values: what ldmatrix takes from one address

// A pixel of a batch of images, or a size in pixels.
struct Coord { s32 n, d, h, w; };

struct Tiles {
  Coord size;
  Divisor<s32> d;  // tiles along each axis
  Divisor<s32> h;
  Divisor<s32> w;
  s32 count;

  DEVICE Coord origin(s32 tile) const {
    const s32 at_w = w.divmod(tile);
    const s32 at_h = h.divmod(tile);
    const s32 at_d = d.divmod(tile);
    return {tile * size.n, at_d * size.d, at_h * size.h, at_w * size.w};
  }
};

// How the weights are read: 16 bytes at a time along K, or across the columns, or one by one.
enum class WeightsAccess { along_k, across_columns, singly };

// One product of a tile: some of the steps in `Params::a_steps`, with A and B starting these many pieces further on.
struct Part { u32 first_step, steps, a_start, b_start; };

struct Channels { s32 first, end; };

// A block keeps to one slice of the channels: a set of whole groups, or a cut through a set of one.
struct Slices {
  struct Side {
    s32 in_all;
    s32 in_set;
    s32 in_cut;
    Divisor<s32> cuts;

    DEVICE Channels channels(s32 set, s32 cut) const {
      const s32 first = set * in_set + cut * in_cut;
      return {first, min(min(first + in_cut, (set + 1) * in_set), in_all)};
    }
  };

  Side inputs;
  Side outputs;
  Divisor<s32> count;
};

// Moves each piece within its 128 bytes of shared memory, so that one piece of eight neighbouring slots spreads over
// all banks, as wgmma expects. cp.async is several times slower where it does not fill whole lines.
struct Swizzle {
  u32 mask;  // the bytes of a row, less those of a piece
  DEVICE u32 operator()(u32 byte) const { return byte ^ (byte >> 3 & mask); }
};

// What a slot reads, from what the first one does. `coord` is bit fields for N, D, H and W, each under a guard bit that
// is clear here, so that one subtraction compares all four with a bound.
struct alignas(8) Slot {
  s32 offset;
  u32 coord;
};

// The part of a 16-bit tensor that a tile reads. In shared memory it is [panel][image][plane][row][column] of slots,
// and a slot holds the panel's pieces of one pixel's channels. The columns are sorted by their remainder modulo the
// stride, so that any tap of eight neighbouring outputs is eight neighbouring slots.
//
// `CopyBytes` of 2 means that values are gathered one by one. A piece holds eight channels, unless `FoldedChannels` is
// 1 to 4: then it holds those of `FoldedTaps` taps along W, and then zeros.
template <int CopyBytes, bool AdjacentChannels, int FoldedChannels, int FoldedTaps, Border Outside> struct Halo {
  static constexpr int copy_bytes = CopyBytes;
  static constexpr bool adjacent = AdjacentChannels;
  static constexpr int folded_channels = FoldedChannels;
  static constexpr int folded_taps = FoldedTaps;
  static constexpr Border border = Outside;

  const u16* data;
  s64 image_stride;
  s64 block_stride;
  Slot tap_slot;       // from one tap of a piece to the next
  Divisor<s32> block;  // channels in a block of the layout, 1 if there are none
  Dhw strides;
  Coord sizes;
  Dhw steps;  // the first slot reads at a tile's origin * steps + lower
  Dhw lower;
  Coord extents;  // of the fields of `Slot::coord`
  Coord units;
  u32 guards;
  u32 below_guards;  // the same with 1 less in each field
  s32 table_at;      // in the planner's tables
  Divisor<s32> slots;
  Divisor<s32> copies;  // that fill a slot in all panels; a gathered piece is one
  Divisor<s32> slot_pieces;
  s32 slot_bytes;
  s32 panel_bytes;
  Swizzle swizzle;

  // The byte of a piece of the first slot, before the swizzle.
  DEVICE u32 piece_at(s32 piece) const {
    return slot_pieces.quotient(piece) * panel_bytes + slot_pieces.remainder(piece) * piece_bytes;
  }
};
