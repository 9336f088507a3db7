// Filling a `Halo` in shared memory, from any layout and with any border. A table says what each slot reads, so no
// index is divided for a copy.
#pragma once

#include "common/vector.cuh"
#include "conv/halo/params.cuh"
#include "ptx/copy.cuh"
#include "ptx/hints.cuh"

extern __shared__ __align__(1024) char memory[];

// One load of a halo, by `Threads` threads. Channels from `channels.end` on are zeros.
template <int Threads, typename H> class HaloLoader {
 public:
  // Copies land once they are awaited. Gathered values pass through registers, and are there on return.
  static constexpr bool asynchronous = H::copy_bytes > 2;

  DEVICE HaloLoader(const H& halo, const void* table, Coord origin, Channels channels, s32 planes_on = 0)
      : halo_(halo), table_(static_cast<const Slot*>(table)), channels_(channels),
        first_{origin.n, origin.d * halo.steps.d + halo.lower.d + planes_on,
               origin.h * halo.steps.h + halo.lower.h, origin.w * halo.steps.w + halo.lower.w} {
    const auto packed = [&](s32 n, s32 d, s32 h, s32 w) {
      return max(n, 0) * halo.units.n + max(d, 0) * halo.units.d + max(h, 0) * halo.units.h + max(w, 0);
    };
    const Coord sizes = halo.sizes;
    const Coord most = halo.extents;
    lowest_ = halo.guards - packed(0, -first_.d, -first_.h, -first_.w);
    highest_ = halo.below_guards + packed(min(sizes.n - first_.n, most.n), min(sizes.d - first_.d, most.d),
                                          min(sizes.h - first_.h, most.h), min(sizes.w - first_.w, most.w));
  }

  // `to` is a byte of `memory`.
  DEVICE void load(u32 to, u32 thread) const {
    if constexpr (asynchronous) copy(to, thread);
    else gather(to, thread);
  }

 private:
  static constexpr int in_flight = 4;

  DEVICE const u16* address(Coord at, s32 channel) const {
    const s64 block = H::adjacent ? halo_.block.quotient(channel) : channel;
    const s64 pixel = s64(at.d) * halo_.strides.d + s64(at.h) * halo_.strides.h + s64(at.w) * halo_.strides.w;
    const s64 in_block = channel - block * halo_.block.value;
    return halo_.data + (at.n * halo_.image_stride + pixel + block * halo_.block_stride + in_block);
  }

  // Whether the pixel `at` a `Slot::coord` is anything but zeros. A border moves `pixel` to the one that it repeats.
  DEVICE bool resolve(u32 at, s32 channel, const u16*& pixel) const {
    const bool inside = ((at + lowest_) & (highest_ - at) & halo_.guards) == halo_.guards;
    if (H::border == Border::zeros || inside) return inside;
    const auto source = [](s32 position, s32 size) { return s32(WindowAxis{size}.source<H::border>(position)); };
    const Coord sizes = halo_.sizes;
    const Coord units = halo_.units;
    const Coord read = {first_.n + s32(at / units.n), source(first_.d + at % units.n / units.d, sizes.d),
                        source(first_.h + at % units.d / units.h, sizes.h), source(first_.w + at % units.h, sizes.w)};
    pixel = address(read, channel);
    return read.n < sizes.n;
  }

  // Neighbouring threads take the copies of a slot, and each keeps to the same channels.
  DEVICE void copy(u32 to, u32 thread) const {
    constexpr u32 folded = H::folded_channels;
    const u32 value = halo_.copies.remainder(thread) * (H::copy_bytes / 2);
    const u32 tap = folded ? value / max(folded, 1u) : 0;
    const s32 channel = folded ? value - tap * folded : channels_.first + value;
    const bool exists = folded ? tap < H::folded_taps : channel < channels_.end;
    const u16* const data = ptx::settled(address(first_, channel) + tap * folded);
    const s32 step = halo_.copies.quotient(Threads);
    const s32 count = halo_.slots.value;
    to += halo_.piece_at(value / 8) + value % 8 * 2;
    s32 number = halo_.copies.quotient(thread);
#pragma unroll 1
    for (number = number < step ? number : count; number < count;) {
      Slot slots[in_flight];
#pragma unroll
      for (int i = 0; i < in_flight; ++i) slots[i] = number + i * step < count ? table_[number + i * step] : Slot{};
#pragma unroll
      for (int i = 0; i < in_flight; ++i, number += step) {
        const u16* pixel = data + slots[i].offset;
        const bool inside = resolve(slots[i].coord + tap, channel, pixel) & exists;
        char* const target = memory + halo_.swizzle(to + number * halo_.slot_bytes);
        if (number < count) ptx::copy_or_clear<H::copy_bytes>(target, pixel, inside);
      }
    }
  }

  DEVICE Vector<u16, 8> gather_piece(const u16* data, Slot slot, s32 channel) const {
    constexpr int folded = H::folded_channels;
    Vector<u16, 8> piece = {};
#pragma unroll
    for (int tap = 0; tap < H::folded_taps; ++tap) {
      const u16* pixel = data + (slot.offset + tap * halo_.tap_slot.offset);
      const bool inside = resolve(slot.coord + tap * halo_.tap_slot.coord, channel, pixel);
#pragma unroll
      for (int i = 0; i < (folded ? folded : 8); ++i) {
        const u16* const value = pixel + (H::adjacent ? i : i * halo_.block_stride);
        if (inside && (folded || channel + i < channels_.end)) piece.at[tap * folded + i] = __ldg(value);
      }
    }
    return piece;
  }

  // Neighbouring threads take what is nearest in the tensor: the pieces of a pixel, or else neighbouring slots.
  DEVICE void gather(u32 to, u32 thread) const {
    const s32 count = halo_.slots.value * halo_.copies.value;
    const u16* const data = ptx::settled(address(first_, H::folded_channels ? 0 : channels_.first));
#pragma unroll 1
    for (s32 number = thread; number < count; number += in_flight * Threads) {
      Vector<u16, 8> pieces[in_flight];
      u32 targets[in_flight];
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        s32 slot = min(number + i * Threads, count - 1);
        s32 piece = H::folded_channels ? 0 : slot;
        if (!H::folded_channels && H::adjacent) piece = halo_.copies.divmod(slot);
        if (!H::folded_channels && !H::adjacent) slot = halo_.slots.divmod(piece);
        const u16* const first = data + 8 * piece * (H::adjacent ? 1 : halo_.block_stride);
        pieces[i] = gather_piece(first, table_[slot], channels_.first + 8 * piece);
        targets[i] = H::folded_channels ? to + slot * piece_bytes
                                        : halo_.swizzle(to + halo_.piece_at(piece) + slot * halo_.slot_bytes);
      }
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        if (number + i * Threads < count) store_vector(reinterpret_cast<u16*>(memory + targets[i]), pieces[i]);
      }
    }
  }

  const H& halo_;
  const Slot* const table_;
  const Channels channels_;
  const Coord first_;  // what the first slot reads
  u32 lowest_;         // the bounds of the tensor as `Slot::coord`s, under guard bits
  u32 highest_;
};

// Starts to copy the planner's tables to the start of `memory`, as one group of copies. For all threads of a block.
DEVICE void copy_tables(const char* tables, s32 bytes) {
#pragma unroll 1
  for (s32 at = threadIdx.x * piece_bytes; at < bytes; at += blockDim.x * piece_bytes) {
    ptx::copy_or_clear<piece_bytes>(memory + at, tables + at, true);
  }
  ptx::end_copy_group();
}
