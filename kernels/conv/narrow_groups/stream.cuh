// Streams the rows of a strip through a ring of stages in shared memory. A slot holds one pixel of a set of channels,
// which is at most one line of 128 bytes, in eight pieces.
#pragma once

#include "common/vector.cuh"
#include "generated.cuh"
#include "ptx/copy.cuh"
#include "ptx/hints.cuh"

extern __shared__ __align__(1024) char memory[];

using Down = Slide<Config::taps_h, Config::stride_h, Config::dilation_h, Config::backward>;
using Across = Slide<Config::taps_w, Config::stride_w, Config::dilation_w, Config::backward>;

constexpr int slot_bytes = 128, strip_pixels = 8 * Config::runs, pass_slots = Config::threads / 8;
constexpr int halo_slots = (strip_pixels - 1) * Across::step + Across::reach + 1, halo_bytes = halo_slots * slot_bytes;

// Where a piece lies in its slot. The same piece of `Count` slots that lie `Spacing` apart spreads over all banks.
template <int Spacing, int Count> DEVICE u32 piece_byte(u32 slot, u32 piece) {
  return (piece % 8 ^ slot / Spacing % Count * (8 / Count)) * 16;
}

// Moves each of `rows` one place on, and clears the first. NVRTC miscompiles this if it is written with memcpy.
template <typename T, int Rows, int Size> DEVICE void grow_older(T (&rows)[Rows][Size][4]) {
#pragma unroll
  for (int i = Rows * Size * 4 - 1; i >= 0; --i) {
    const int row = i / 4 / Size, at = i / 4 % Size;
    rows[row][at][i % 4] = row ? rows[row - 1][at][i % 4] : 0;
  }
}

// What a thread moves of one row of a strip after another: the same piece of every few slots.
template <typename T, int Slots> struct Share {
  static constexpr int passes = (Slots + pass_slots - 1) / pass_slots;
  static constexpr s32 absent = -8;

  const Sheet<T>& sheet;
  const s32 column, channel;
  s32 y;
  T* row;
  s32 offsets[passes];

  DEVICE Share(const Sheet<T>& of, s32 set, s32 first_column, s32 first_row)
      : sheet(of), column(first_column), channel(set * of.set_channels + 8 * piece()), y(of.top + first_row) {
    const s32 first_image = sheet.period.quotient(max(column + sheet.left, 0));
    row = ptx::settled(sheet.data + (first_image * sheet.image_stride + y * sheet.row_stride + channel));
    const bool has_piece = (8 * piece() < sheet.set_channels) & (channel < sheet.channels);
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      const auto at = pixel(pass);
      const s32 offset = (at.image - first_image) * u32(sheet.image_stride) + at.x * u32(sheet.pixel_stride);
      offsets[pass] = has_piece & has_slot(pass) & sheet.has(at) ? offset : absent;
    }
  }

  static DEVICE u32 piece() { return threadIdx.x % 8; }
  static DEVICE u32 slot(int pass) { return threadIdx.x / 8 + pass * pass_slots; }
  static DEVICE bool has_slot(int pass) { return (pass + 1) * pass_slots <= Slots || slot(pass) < Slots; }
  DEVICE auto pixel(int pass) const { return sheet.pixel(column + slot(pass)); }
  DEVICE void advance() { ++y, row = ptx::settled(row + sheet.row_stride); }

  // Where its piece lies in a row in shared memory. Passes that swizzle alike differ by a constant.
  template <int Spacing, int Count> static DEVICE u32 place(int pass, int lines = 1, int line = 0) {
    const int repeats = pass * pass_slots / (Spacing * Count) * (Spacing * Count);
    const u32 own = threadIdx.x / 8 + (pass * pass_slots - repeats);
    const u32 first = own * lines * slot_bytes + piece_byte<Spacing, Count>(own, piece() ^ line);
    return first + (repeats * lines + line) * slot_bytes;
  }

  // The next row. What the tensor lacks becomes zeros, and so do all but `count` rows from `first` on.
  template <int Spacing, int Count> DEVICE void load(char* to, s32 first, u32 count) {
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      const bool inside = (u32(y - first) < count) & (offsets[pass] != absent);
      ptx::copy_or_clear_if(has_slot(pass), to + place<Spacing, Count>(pass), row + offsets[pass], inside);
    }
    advance();
  }
};

// The rows that the taps of a tile read, `Down::step` in each step.
template <int Count> class HaloRows {
 public:
  static constexpr int stage_bytes = Down::step * halo_bytes;

  // The steps of a tile that have only padding: up to `Down::lag` at its start, and those from `end_step` on.
  static DEVICE s32 first_step(const Sheet<Config::Input>& sheet, Strips::Tile tile) {
    return min(max(-top(sheet, tile), 0) / Down::step, Down::lag);
  }
  static DEVICE s32 end_step(const Sheet<Config::Input>& sheet, Strips::Tile tile) {
    return max(end(sheet, tile) - top(sheet, tile) + Down::step - 1, 0) / Down::step;
  }

  DEVICE HaloRows(const Sheet<Config::Input>& sheet, s32 set, Strips::Tile tile, s32 step)
      : share_(sheet, set, tile.strip * strip_pixels * Across::step, (tile.first_row + step) * Down::step),
        end_(max(end(sheet, tile), 0)) {}

  DEVICE void load(char* stage) {
#pragma unroll
    for (int row = 0; row < Down::step; ++row) {
      share_.template load<Across::step, Count>(stage + row * halo_bytes, 0, end_);
    }
  }

  // Where the first row of a stage has a piece of what `tap` reads for `pixel`.
  static DEVICE u32 place(u32 pixel, int tap, u32 piece) {
    const u32 slot = pixel * Across::step + Across::offset(tap);
    return slot * slot_bytes + piece_byte<Across::step, Count>(slot, piece);
  }

 private:
  static DEVICE s32 top(const Sheet<Config::Input>& sheet, Strips::Tile tile) {
    return sheet.top + tile.first_row * Down::step;
  }
  static DEVICE s32 end(const Sheet<Config::Input>& sheet, Strips::Tile tile) {
    return min(sheet.height, top(sheet, tile) + (tile.rows - 1) * Down::step + Down::reach + 1);
  }

  Share<Config::Input, halo_slots> share_;
  const u32 end_;
};

// A ring of stages, which `load(stage)` fills in turn, a few steps ahead and so also beyond the last.
template <int StageBytes, typename Load> class CopyRing {
 public:
  DEVICE CopyRing(Load load) : load_(load) {
#pragma unroll 1
    for (s32 stage = 0; stage < lead; ++stage) load_(memory + stage * StageBytes), ptx::end_copy_group();
  }

  // Has a barrier. The stage that it returned before is refilled.
  DEVICE const char* next() {
    ptx::await_copy_groups<lead - 1>(), __syncthreads();
    load_(memory + current_), ptx::end_copy_group();
    current_ = current_ == lead * StageBytes ? 0 : current_ + StageBytes;
    return memory + current_;
  }

 private:
  static constexpr int lead = Config::stages - 1;
  Load load_;
  u32 current_ = lead * StageBytes;
};
