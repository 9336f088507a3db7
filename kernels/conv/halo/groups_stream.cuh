// Streams the rows of a strip through a ring of stages in shared memory. A slot holds one pixel of a set of channels,
// which is at most one line of 128 bytes, in eight pieces.
#pragma once

#include "common/vector.cuh"
#include "generated.cuh"
#include "ptx/copy.cuh"
#include "ptx/mma.cuh"
#include "ptx/settled.cuh"

extern __shared__ __align__(1024) char memory[];

using Down = Slide<Config::taps_h, Config::stride_h, Config::dilation_h, Config::backward>;
using Across = Slide<Config::taps_w, Config::stride_w, Config::dilation_w, Config::backward>;

constexpr int slot_bytes = 128, strip_pixels = 8 * Config::runs;
constexpr int halo_slots = (strip_pixels - 1) * Across::step + Across::reach + 1, halo_bytes = halo_slots * slot_bytes;

// Where a piece lies in its slot. The same piece of `Count` slots that lie `Spacing` apart spreads over all banks.
template <int Spacing, int Count> DEVICE u32 swizzled(u32 slot, u32 piece) {
  return (piece % 8 ^ slot / Spacing % Count * (8 / Count)) * 16;
}

// What a thread moves of each row of a strip: the same piece of every few slots.
template <typename T, int Slots> struct Share {
  static constexpr int pass_slots = Config::threads / 8, passes = (Slots + pass_slots - 1) / pass_slots;
  static constexpr s32 absent = -8;

  const Sheet<T>& sheet;
  const s32 column, channel;
  T* data;
  s32 offsets[passes];

  DEVICE Share(const Sheet<T>& of, s32 set, s32 first_column)
      : sheet(of), column(first_column), channel(set * of.set_channels + 8 * piece()) {
    const s32 first_image = sheet.period.quotient(max(column + sheet.left, 0));
    data = ptx::settled(sheet.data + (first_image * sheet.image_stride + channel));
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      const auto at = pixel(pass);
      const u32 offset = (at.image - first_image) * u32(sheet.image_stride) + at.x * u32(sheet.pixel_stride);
      offsets[pass] = exists(pass) ? s32(offset) : absent;
    }
  }

  static DEVICE u32 piece() { return threadIdx.x % 8; }
  static DEVICE u32 slot(int pass) { return threadIdx.x / 8 + pass * pass_slots; }
  static DEVICE bool has_slot(int pass) { return (pass + 1) * pass_slots <= Slots || slot(pass) < Slots; }
  DEVICE auto pixel(int pass) const { return sheet.pixel(column + slot(pass)); }
  DEVICE bool exists(int pass) const {
    return has_slot(pass) & sheet.has(pixel(pass)) & (8 * piece() < sheet.set_channels) & (channel < sheet.channels);
  }
  DEVICE T* row(s32 y) const { return ptx::settled(data + y * sheet.row_stride); }

  // What the tensor lacks becomes zeros.
  template <int Spacing, int Count> DEVICE void load(char* to, s32 y) const {
    const T* const from = row(y);
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      const int repeats = pass * pass_slots / (Spacing * Count) * (Spacing * Count);
      const u32 own = threadIdx.x / 8 + (pass * pass_slots - repeats);
      char* const place = to + (own * slot_bytes + swizzled<Spacing, Count>(own, piece())) + repeats * slot_bytes;
      if (has_slot(pass)) ptx::copy_or_clear<16>(place, from + offsets[pass], offsets[pass] != absent);
    }
  }
};

// The rows that the taps of a tile read, `Down::step` in each step. Rows of padding are neither loaded nor multiplied.
template <int Count> class HaloRows {
 public:
  static constexpr int stage_bytes = Down::step * halo_bytes;

  DEVICE HaloRows(const Sheet<Config::Input>& sheet, s32 set, Strips::Tile tile)
      : share_(sheet, set, tile.strip * strip_pixels * Across::step), top_(sheet.top + tile.first_row * Down::step),
        end_(max(min(sheet.height, top_ + (tile.rows - 1) * Down::step + Down::reach + 1), 0)) {}

  DEVICE bool has(s32 step, int row) const { return u32(top_ + step * Down::step + row) < end_; }

  DEVICE void load(s32 step, char* stage) const {
#pragma unroll
    for (int row = 0; row < Down::step; ++row) {
      const s32 y = top_ + step * Down::step + row;
      if (has(step, row)) share_.template load<Across::step, Count>(stage + row * halo_bytes, y);
    }
  }

  // Where the first row of a stage has a piece of what `tap` reads for `pixel`.
  static DEVICE u32 place(u32 pixel, int tap, u32 piece) {
    const u32 slot = pixel * Across::step + Across::offset(tap);
    return slot * slot_bytes + swizzled<Across::step, Count>(slot, piece);
  }

 private:
  const Share<Config::Input, halo_slots> share_;
  const s32 top_;
  const u32 end_;
};

// A ring of stages, which `load(step, stage)` fills. It is also asked for a few steps after the last.
template <int StageBytes, typename Load> struct Ring {
  static constexpr int lead = Config::stages - 1;
  const Load load;

  DEVICE void start(s32 first = 0, s32 end = lead) const {
#pragma unroll 1
    for (s32 step = first; step < end; ++step) load(step, memory + step * StageBytes), ptx::end_copy_group();
  }

  // Calls `work(step, stage)` once that has landed, with one barrier before each call.
  template <typename Work> DEVICE void run(s32 steps, Work work) const {
    u32 vacant = lead * StageBytes;
#pragma unroll 1
    for (s32 step = 0; step < steps; ++step) {
      ptx::await_copy_groups<lead - 1>(), __syncthreads();
      load(step + lead, memory + vacant), ptx::end_copy_group();
      vacant = vacant == lead * StageBytes ? 0 : vacant + StageBytes;
      work(step, memory + vacant);
    }
  }
};
