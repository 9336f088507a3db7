// Streams the rows of a strip through a ring of stages in shared memory. A slot holds one pixel of a set of channels,
// which is at most one line of 128 bytes, in eight pieces.
//
// Config   threads, blocks_per_sm, stages
//          Input, backward               f16 or bf16, and whether the pass is backward data
//          taps_h, stride_h, dilation_h  and the same with _w
//          runs                          the width of a strip, in runs of eight pixels of the grid
// Params   strips                        the sets of groups, and the tiles of each
//          group_inputs, group_outputs   the channels of a group
//          weights_strides
#pragma once

#include "common/vector.cuh"
#include "generated.cuh"
#include "ptx/copy.cuh"
#include "ptx/hints.cuh"

extern __shared__ __align__(1024) char memory[];

using H = Axis<Config::taps_h, Config::stride_h, Config::dilation_h, Config::backward>;
using W = Axis<Config::taps_w, Config::stride_w, Config::dilation_w, Config::backward>;

constexpr int taps = H::taps * W::taps;
constexpr int slot_bytes = 128;
constexpr int strip_pixels = 8 * Config::runs;
constexpr int halo_slots = (strip_pixels - 1) * W::step + W::reach + 1;
constexpr int halo_bytes = halo_slots * slot_bytes;

// Where a piece lies in its slot. The same piece of `Count` slots that lie `Spacing` apart spreads over all banks.
template <int Spacing, int Count> DEVICE u32 piece_byte(u32 slot, u32 piece) {
  return (piece % 8 ^ slot / Spacing % Count * (8 / Count)) * 16;
}

// Moves each of `rows` to the next index, and clears the first. NVRTC miscompiles this if it is written with memcpy.
template <typename T, int Rows, int Size> DEVICE void grow_older(T (&rows)[Rows][Size][4]) {
#pragma unroll
  for (int i = Rows * Size * 4 - 1; i >= 0; --i) {
    const int row = i / 4 / Size;
    rows[row][i / 4 % Size][i % 4] = row ? rows[row - 1][i / 4 % Size][i % 4] : 0;
  }
}

// What a thread moves of one row of a strip after another: the same piece of every few slots.
template <typename T, int Slots> struct RowIterator {
  static constexpr int pass_slots = Config::threads / 8;
  static constexpr int passes = ceil_div(Slots, pass_slots);
  static constexpr s32 absent = -8;

  const WideImage<T>& image;
  const s32 column;
  const s32 channel;
  s32 y;
  T* row;
  s32 offsets[passes];

  DEVICE RowIterator(const WideImage<T>& of, s32 set, s32 first_column, s32 first_row)
      : image(of), column(first_column), channel(set * of.set_channels + 8 * piece()), y(of.top + first_row) {
    const s32 first_image = image.period.quotient(max(column + image.left, 0));
    row = ptx::settled(image.data + (first_image * image.image_stride + y * image.row_stride + channel));
    const bool has_piece = (8 * piece() < image.set_channels) & (channel < image.channels);
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      const auto at = pixel(pass);
      const s32 offset = (at.image - first_image) * u32(image.image_stride) + at.x * u32(image.pixel_stride);
      offsets[pass] = has_piece & has_slot(pass) & image.has(at) ? offset : absent;
    }
  }

  static DEVICE u32 piece() { return threadIdx.x % 8; }
  static DEVICE u32 slot(int pass) { return threadIdx.x / 8 + pass * pass_slots; }
  static DEVICE bool has_slot(int pass) { return (pass + 1) * pass_slots <= Slots || slot(pass) < Slots; }
  DEVICE auto pixel(int pass) const { return image.pixel(column + slot(pass)); }

  DEVICE void advance() {
    ++y;
    row = ptx::settled(row + image.row_stride);
  }

  // Where the thread's piece lies in a row in shared memory. Passes that swizzle alike differ by a constant.
  template <int Spacing, int Count> static DEVICE u32 byte_of(int pass, int lines = 1, int line = 0) {
    const int repeats = pass * pass_slots / (Spacing * Count) * (Spacing * Count);
    const u32 own = threadIdx.x / 8 + (pass * pass_slots - repeats);
    const u32 first = own * lines * slot_bytes + piece_byte<Spacing, Count>(own, piece() ^ line);
    return first + (repeats * lines + line) * slot_bytes;
  }

  // Copies the next row. What the tensor lacks becomes zeros, and so do all but `count` rows from `first` on.
  template <int Spacing, int Count> DEVICE void load(char* to, s32 first, u32 count) {
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      const bool inside = (u32(y - first) < count) & (offsets[pass] != absent);
      ptx::copy_or_clear_if(has_slot(pass), to + byte_of<Spacing, Count>(pass), row + offsets[pass], inside);
    }
    advance();
  }
};

// The rows that the taps of a tile read, `H::step` in each step.
template <int Count> class HaloRows {
  using Image = WideImage<Config::Input>;

 public:
  static constexpr int stage_bytes = H::step * halo_bytes;

  // The steps of a tile that have only padding: up to `H::lag` at its start, and those from `end_step` on.
  static DEVICE s32 first_step(const Image& image, Strips::Tile tile) {
    return min(max(-top(image, tile), 0) / H::step, H::lag);
  }
  static DEVICE s32 end_step(const Image& image, Strips::Tile tile) {
    return max(end(image, tile) - top(image, tile) + H::step - 1, 0) / H::step;
  }

  DEVICE HaloRows(const Image& image, s32 set, Strips::Tile tile, s32 step)
      : rows_(image, set, tile.strip * strip_pixels * W::step, (tile.first_row + step) * H::step),
        end_(max(end(image, tile), 0)) {}

  DEVICE void load(char* stage) {
#pragma unroll
    for (int row = 0; row < H::step; ++row) rows_.template load<W::step, Count>(stage + row * halo_bytes, 0, end_);
  }

  // Where the first row of a stage has a piece of what `tap` reads for `pixel`.
  static DEVICE u32 byte_of(u32 pixel, int tap, u32 piece) {
    const u32 slot = pixel * W::step + W::offset(tap);
    return slot * slot_bytes + piece_byte<W::step, Count>(slot, piece);
  }

 private:
  static DEVICE s32 top(const Image& image, Strips::Tile tile) { return image.top + tile.first_row * H::step; }
  static DEVICE s32 end(const Image& image, Strips::Tile tile) {
    return min(image.height, top(image, tile) + (tile.rows - 1) * H::step + H::reach + 1);
  }

  RowIterator<Config::Input, halo_slots> rows_;
  const u32 end_;
};

// A ring of stages, which `load(stage)` fills in turn, a few steps ahead and so also beyond the last.
template <int StageBytes, typename Load> class CopyRing {
 public:
  DEVICE CopyRing(Load load) : load_(load) {
#pragma unroll 1
    for (s32 stage = 0; stage < lead; ++stage) fill(stage * StageBytes);
  }

  // Waits for the next stage at a block-wide barrier, and refills the one that it returned before.
  DEVICE const char* next() {
    ptx::await_copy_groups<lead - 1>();
    __syncthreads();
    fill(current_);
    current_ = current_ == lead * StageBytes ? 0 : current_ + StageBytes;
    return memory + current_;
  }

 private:
  template <typename Byte> DEVICE void fill(Byte stage) {
    load_(memory + stage);
    ptx::end_copy_group();
  }

  static constexpr int lead = Config::stages - 1;
  Load load_;
  u32 current_ = lead * StageBytes;
};
