// Filling a `Halo` in shared memory, from any layout and with any border.
#pragma once

#include "common/vector.cuh"
#include "conv/halo/params.cuh"
#include "ptx/copy.cuh"

extern __shared__ __align__(1024) char memory[];

template <int Threads, typename H> class HaloLoader;

template <int Threads, int Bytes, bool Adjacent, int FoldedChannels, int FoldedPixels, bool Deep, bool Combed, Border border>
class HaloLoader<Threads, Halo<Bytes, Adjacent, FoldedChannels, FoldedPixels, Deep, Combed, border>> {
  using H = Halo<Bytes, Adjacent, FoldedChannels, FoldedPixels, Deep, Combed, border>;

 public:
  // Copies land once they are awaited. Gathered values pass through registers, and are there on return.
  static constexpr bool asynchronous = Bytes > 2;

  // For `Threads` threads, of which this is `thread`. `to` is in `memory`. Channels from `channels.end` on are zeros.
  static DEVICE void load(const H& halo, u32 to, Spot origin, Channels channels, u32 thread) {
    const Spot first = {origin.n, origin.d * halo.output_steps.d + halo.lower.d,
                        origin.h * halo.output_steps.h + halo.lower.h, origin.w * halo.output_steps.w + halo.lower.w};
    if constexpr (asynchronous) copy(halo, to, first, channels, thread);
    else gather(halo, to, first, channels, thread);
  }

 private:
  // Moves a position to the one that it reads. False if that is a zero.
  static DEVICE bool resolve(s32& position, s32 size) {
    if (border == Border::zeros) return u32(position) < u32(size);
    position = WindowAxis{size}.source<border>(position);
    return true;
  }

  // The row of the tensor that a slot reads, and the place `w` in it.
  struct Row {
    const u16* data;
    s32 w;
    bool inside;
  };

  static DEVICE Row row_of(const H& halo, const u16* data, Spot first, s32 slot) {
    s32 column = halo.columns.take_digit(slot);
    if (Combed) column = halo.comb_columns.remainder(column) * halo.comb_stride + halo.comb_columns.quotient(column);
    s32 h = first.h + halo.rows.take_digit(slot) * halo.slot_steps.h;
    s32 d = Deep ? first.d + halo.planes.take_digit(slot) * halo.slot_steps.d : 0;
    const bool inside = resolve(h, halo.sizes.h) & (!Deep || resolve(d, halo.sizes.d)) & (first.n + slot < halo.images);
    data += (first.n + slot) * halo.image_stride + s64(d) * halo.strides.d + s64(h) * halo.strides.h;
    return {data, first.w + column * halo.slot_steps.w, inside};
  }

  // Neighbouring threads take the pieces of a pixel, and each keeps to its piece.
  static DEVICE void copy(const H& halo, u32 to, Spot first, Channels channels, u32 thread) {
    const s32 piece = halo.pieces.remainder(thread), step = halo.pieces.quotient(Threads);
    const s32 channel = channels.first + 8 * piece;
    const u16* const data = halo.data + halo.block.quotient(channel) * halo.block_stride + halo.block.remainder(channel);
    if (halo.pieces.quotient(thread) >= step) return;
    to += halo.piece_at(piece);
#pragma unroll 2
    for (s32 slot = halo.pieces.quotient(thread); slot < halo.slots.value; slot += step) {
      Row row = row_of(halo, data, first, slot);
      row.inside &= resolve(row.w, halo.sizes.w);
      const u16* const pixel = row.data + s64(row.w) * halo.strides.w;
      char* const place = memory + halo.swizzle(to + slot * halo.slot_bytes);
#pragma unroll
      for (int i = 0; i < 8; i += Bytes / 2) {
        ptx::copy_or_clear<Bytes>(place + 2 * i, pixel + i, row.inside && channel + i < channels.end);
      }
    }
  }

  static DEVICE Vector<u16, 8> gather_piece(const H& halo, Row row, s32 channels) {
    constexpr int pitch = FoldedChannels == 0 ? 8 : FoldedChannels == 3 ? 4 : FoldedChannels;
    Vector<u16, 8> piece = {};
#pragma unroll
    for (int tap = 0; tap < FoldedPixels; ++tap) {
      s32 w = row.w + tap * halo.fold_spacing;
      const bool inside = row.inside & resolve(w, halo.sizes.w);
      const u16* const pixel = row.data + s64(w) * halo.strides.w;
#pragma unroll
      for (int i = 0; i < (FoldedChannels ? FoldedChannels : 8); ++i) {
        const u16* const value = pixel + (Adjacent ? i : i * halo.block_stride);
        if (inside && (FoldedChannels || i < channels)) piece.at[tap * pitch + i] = __ldg(value);
      }
    }
    return piece;
  }

  // Neighbouring threads take what is nearest in the tensor: the pieces of a pixel, or else neighbouring slots.
  static DEVICE void gather(const H& halo, u32 to, Spot first, Channels channels, u32 thread) {
    constexpr int in_flight = 4;
    const s32 count = halo.slots.value * halo.pieces.value;
#pragma unroll 1
    for (s32 number = thread; number < count; number += in_flight * Threads) {
      Vector<u16, 8> pieces[in_flight];
      u32 places[in_flight];
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        s32 rest = number + i * Threads;
        const s32 digit = FoldedChannels ? 0 : (Adjacent ? halo.pieces : halo.slots).take_digit(rest);
        const s32 piece = Adjacent || FoldedChannels ? digit : rest, slot = Adjacent || FoldedChannels ? rest : digit;
        const s32 channel = FoldedChannels ? 0 : channels.first + 8 * piece;
        Row row = row_of(halo, halo.data + (Adjacent ? channel : channel * halo.block_stride), first, slot);
        row.inside &= number + i * Threads < count;
        pieces[i] = gather_piece(halo, row, channels.end - channel);
        places[i] = halo.swizzle(to + (FoldedChannels ? 0 : halo.piece_at(piece)) + slot * halo.slot_bytes);
      }
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        if (number + i * Threads < count) store_vector(reinterpret_cast<u16*>(memory + places[i]), pieces[i]);
      }
    }
  }
};

// The tables that the planner made, to the start of `memory`, by all threads of a block.
DEVICE void copy_tables(const char* tables, s32 bytes) {
#pragma unroll 1
  for (s32 at = threadIdx.x * piece_bytes; at < bytes; at += blockDim.x * piece_bytes) {
    ptx::copy_or_clear<piece_bytes>(memory + at, tables + at, true);
  }
}
