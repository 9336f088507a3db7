// The epilogue of conv/narrow_groups/data.cu. A warp has only 32 bytes of each pixel, so sums pass through a buffer in
// shared memory, and whole lines leave it. They pass as f32 if there is an expression to apply.
#pragma once

#include "conv/narrow_groups/pipeline.cuh"
#include "conv/repair.cuh"
#include "ptx/global.cuh"

// The sums of one row of the grid: for each phase along H, each along W, and each run.
constexpr int phases = H::phases * W::phases;
using Sums = f32[phases * Config::runs][4];

// One of two buffers is stored while the other is filled: each `store` takes what was `put` before the last barrier.
// One operand that is laid out as the output is, such as a residual, comes through the stages, after the halo.
class Epilogue {
  static constexpr int slots = strip_pixels * W::phases;

 public:
  static constexpr u32 no_channel = 64;
  static constexpr int stage_bytes = H::step * halo_bytes + Config::prefetches * H::phases * slots * slot_bytes;

  // `row` is the first that will be put, which may lie before the tile. The lane has `channel` of the set and the next.
  DEVICE Epilogue(const Params& p, s32 set, Strips::Tile tile, s32 row, u32 channel)
      : p_(p), out_(p.output, set, tile.strip * slots, (tile.first_row + row - 1) * H::phases), ahead_(out_),
        channel_(channel), first_y_(max(p.output.top + tile.first_row * H::phases, 0)),
        rows_(max(min(p.output.top + (tile.first_row + tile.rows) * H::phases, p.output.height) - first_y_, 0)) {
    ahead_.row = const_cast<Dst*>(p.prefetched) + (out_.row - p.output.data);
#pragma unroll
    for (int i = 0; i < 8 * Config::holds; ++i) held_[i] = widen<f32>(p.held[index(0, i)[1]]);
  }

  // For one `store` after another.
  DEVICE void prefetch(char* stage) {
#pragma unroll
    for (int phase = 0; phase < Config::prefetches * H::phases; ++phase) {
      ahead_.load<1, 1>(stage + prefetched_at(phase), first_y_, rows_);
    }
  }

  DEVICE void store(const char* stage) {
#pragma unroll
    for (int phase = 0; phase < H::phases; ++phase) {
      store_row(buffer(phase), stage + prefetched_at(phase));
      out_.advance();
    }
    buffer_ = buffer_bytes - buffer_;
  }

  // A lane has two channels of two neighbouring pixels in each run. All of its slots swizzle alike.
  DEVICE void put(const Sums& sums) const {
#pragma unroll
    for (int i = 0; i < 2 * phases * Config::runs; ++i) {
      const Vector<f32, 2> pair = {sums[i / 2][i % 2], sums[i / 2][i % 2 + 2]};
      if (Config::warp_outputs != 16 && channel_ == no_channel) continue;
      const int phase = i / 2 / Config::runs;
      char* const first = buffer(phase / W::phases) + byte_of(threadIdx.x % 4 * 2 * W::phases, channel_);
      const int slot = (i / 2 % Config::runs * 8 + i % 2) * W::phases + phase % W::phases;
      store_vector(reinterpret_cast<Staged*>(first + slot * lines * slot_bytes), narrow_all<Staged>(pair));
    }
  }

  // Repairs the sums that this warp has just put.
  DEVICE void repair() const {
    constexpr int pixels = H::phases * slots;
    const s32 set_start = ptx::kept(out_.channel) - 8 * Out::piece();  // so that none of this is done ahead
    const s32 first = set_start + threadIdx.x / warp_size * Config::warp_outputs;
    const s32 end = min(first + Config::warp_outputs, p_.output.channels);
    if (first >= end) return;
    const auto locate = [&](u32 number, Index<5>& out) {
      const auto pixel = p_.output.pixel(out_.column + number % slots);
      const s32 y = out_.y + number / slots;
      out = {pixel.image, 0, 0, max(y, 0), pixel.x};
      return p_.output.has(pixel) & has_row(y);
    };
    const auto sum_at = [&](u32 number, s32 channel) {
      return reinterpret_cast<Staged*>(buffer(number / slots) + byte_of(number % slots, channel - set_start));
    };
    repair::staged_sums<f32, pixels < 32 ? 2 : 4>(p_, pixels, first, end, locate, sum_at);
  }

 private:
  using Dst = Config::Dst;
  using Staged = Config::Staged;
  using Out = RowIterator<Dst, slots>;
  static constexpr int lines = sizeof(Staged) / 2;  // of a slot: the halves of a piece of f32 lie apart
  static constexpr int row_bytes = slots * lines * slot_bytes;
  static constexpr int buffer_bytes = H::phases * row_bytes;
  static constexpr int spacing = 2 * W::phases;

  static DEVICE int prefetched_at(int phase) { return H::step * halo_bytes + phase * slots * slot_bytes; }
  DEVICE char* buffer(int phase) const { return memory + buffer_ + (Config::stages * stage_bytes + phase * row_bytes); }
  DEVICE bool has_row(s32 y) const { return u32(y - first_y_) < rows_; }

  // Where a row of a buffer has a channel of the set.
  static DEVICE u32 byte_of(u32 slot, u32 channel) {
    const u32 line = channel % 8 / (8 / lines);
    const u32 piece = (slot * lines + line) * slot_bytes + piece_byte<spacing, 4>(slot, channel / 8 ^ line);
    return piece + channel % (8 / lines) * sizeof(Staged);
  }

  // Operands are read even for a piece that does not exist, so its index is the nearest that does.
  DEVICE Index<5> index(int pass, int i) const {
    const auto& image = p_.output;
    const auto pixel = out_.pixel(pass);
    const s64 first = min(out_.channel, image.channels - 8);
    const u32 y = min(max(out_.y, first_y_), image.height - 1);
    return {u32(min(pixel.image, image.images - 1)), first + i, 0, y, u32(min(pixel.x, image.width - 1))};
  }

  template <typename T> DEVICE Vector<Dst, 8> results(const char* row, const char* operand, int pass) const {
    Vector<uint4, lines> words = {};
#pragma unroll
    for (int line = 0; line < lines; ++line) {
      const char* const from = row + Out::template byte_of<spacing, 4>(pass, lines, line);
      if (Out::has_slot(pass)) words.at[line] = *reinterpret_cast<const uint4*>(from);
    }
    auto sums = bit_cast<Vector<T, 8>>(words);
    if constexpr (sizeof(T) == 2) {
      return sums;
    } else {
      Vector<u16, 8> prefetched = {};
      if (Config::prefetches && Out::has_slot(pass)) {
        prefetched = load_vector<8>(reinterpret_cast<const u16*>(operand + Out::template byte_of<1, 1>(pass)));
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        sums.at[i] = evaluate(p_, sums.at[i], ElementWithHeld{{index(pass, i), prefetched.at[i]}, held_[i]});
      }
      return narrow_all<Dst>(sums);
    }
  }

  // An operand may be the output, so no load passes a store. All pieces therefore load before any stores.
  DEVICE void store_row(const char* row, const char* operand) const {
    using Word = Access<alignof(Vector<Dst, 8>)>::Type;
    constexpr int count = 8 * sizeof(Dst) / sizeof(Word);
    Vector<Word, count> words[Out::passes];
#pragma unroll
    for (int pass = 0; pass < Out::passes; ++pass) {
      words[pass] = bit_cast<Vector<Word, count>>(results<Staged>(row, operand, pass));
    }
#pragma unroll
    for (int i = 0; i < Out::passes * count; ++i) {
      const s32 offset = out_.offsets[i / count];
      Word* const to = reinterpret_cast<Word*>(out_.row + offset) + i % count;
      ptx::store_if(has_row(out_.y) & (offset != Out::absent), to, words[i / count].at[i % count]);
    }
  }

  const Params& p_;
  Out out_;    // the next row to store
  Out ahead_;  // the next to prefetch
  const u32 channel_;
  const s32 first_y_;
  const u32 rows_;
  u32 buffer_ = 0;
  f32 held_[8] = {};
};
