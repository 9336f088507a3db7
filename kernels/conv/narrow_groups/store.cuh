// The way from the sums of conv/narrow_groups/data.cu to its output. A warp has only 32 bytes of each pixel, so sums
// pass through shared memory, and whole lines leave it. They pass as f32 if there are steps to apply.
#pragma once

#include "conv/narrow_groups/stream.cuh"
#include "conv/repair.cuh"
#include "ptx/global.cuh"

// Those of one row of the grid: for each phase along H, each along W, and each run.
using Sums = f32[Down::phases * Across::phases * Config::runs][4];

// One of its two boxes is sent while the other is filled: each `send` takes what was `put` before the last barrier.
// One operand that is laid out as the output is, such as a residual, comes through the stages, after the halo.
class Outbox {
  static constexpr int slots = strip_pixels * Across::phases;

 public:
  static constexpr u32 no_channel = 64;
  static constexpr int stage_bytes = Down::step * halo_bytes + Config::prefetches * Down::phases * slots * slot_bytes;

  // `row` is the first that will be put, which may lie before the tile. The lane has `channel` of the set and the next.
  DEVICE Outbox(const Params& p, s32 set, Strips::Tile tile, s32 row, u32 channel)
      : p_(p), share_(p.output, set, tile.strip * slots, (tile.first_row + row - 1) * Down::phases), ahead_(share_),
        channel_(channel), first_y_(max(p.output.top + tile.first_row * Down::phases, 0)),
        rows_(max(min(p.output.top + (tile.first_row + tile.rows) * Down::phases, p.output.height) - first_y_, 0)) {
    ahead_.row = const_cast<Dst*>(p.prefetched) + (share_.row - p.output.data);
#pragma unroll
    for (int i = 0; i < 8 * Config::holds; ++i) held_[i] = widen<f32>(p.held[index(0, i)[1]]);
  }

  // For one `send` after another.
  DEVICE void prefetch(char* stage) {
#pragma unroll
    for (int phase = 0; phase < Config::prefetches * Down::phases; ++phase) {
      ahead_.load<1, 1>(stage + prefetched_at(phase), first_y_, rows_);
    }
  }

  DEVICE void send(const char* stage) {
#pragma unroll
    for (int phase = 0; phase < Down::phases; ++phase) {
      send_row(box(phase), stage + prefetched_at(phase)), share_.advance();
    }
    box_ = box_bytes - box_;
  }

  DEVICE void put(const Sums& sums) const {
#pragma unroll
    for (int number = 0; number < pairs; ++number) {
      const Vector<f32, 2> pair = {sums[number / 2][number % 2], sums[number / 2][number % 2 + 2]};
      if (Config::warp_outputs == 16 || channel_ != no_channel) store_vector(place(number), narrow_all<Staged>(pair));
    }
  }

  DEVICE void repair() const { repair_box(); }

 private:
  using Dst = Config::Dst;
  using Staged = Config::Staged;
  static constexpr int pairs = 2 * Down::phases * Across::phases * Config::runs;
  static constexpr int lines = sizeof(Staged) / 2, line_values = 8 / lines;  // the halves of a piece of f32 lie apart
  static constexpr int row_bytes = slots * lines * slot_bytes, box_bytes = Down::phases * row_bytes;
  static constexpr int spacing = 2 * Across::phases;
  using Own = Share<Dst, slots>;

  // Which of the lane's pairs of channels.
  struct Pair {
    int down, run;
    u32 slot;  // within the run

    DEVICE Pair(int number)
        : down(number / 2 / Config::runs / Across::phases), run(number / 2 % Config::runs),
          slot((threadIdx.x % 4 * 2 + number % 2) * Across::phases + number / 2 / Config::runs % Across::phases) {}
  };

  static DEVICE int prefetched_at(int phase) { return Down::step * halo_bytes + phase * slots * slot_bytes; }
  DEVICE char* box(int phase) const { return memory + box_ + (Config::stages * stage_bytes + phase * row_bytes); }

  // Where a row of a box has a channel of the set.
  static DEVICE u32 byte_of(u32 slot, u32 channel) {
    const u32 line = channel % 8 / line_values;
    const u32 piece = (slot * lines + line) * slot_bytes + piece_byte<spacing, 4>(slot, channel / 8 ^ line);
    return piece + channel % line_values * sizeof(Staged);
  }

  // All of a lane's slots swizzle alike.
  DEVICE Staged* place(int number) const {
    const Pair pair(number);
    const u32 first = Pair(0).slot;
    const int further = (pair.run * 8 * Across::phases + (pair.slot - first)) * lines * slot_bytes;
    return reinterpret_cast<Staged*>(box(pair.down) + byte_of(first, channel_) + further);
  }

  // The sums that this warp has put.
  DEVICE void repair_box() const {
    constexpr int pixels = Down::phases * slots;
    const s32 set_start = ptx::kept(share_.channel) - 8 * Own::piece();  // so that none of this is done ahead
    const s32 first = set_start + threadIdx.x / 32 * Config::warp_outputs;
    const s32 end = min(first + Config::warp_outputs, p_.output.channels);
    if (first >= end) return;
    const auto locate = [&](u32 number, Index<5>& out) {
      const auto pixel = p_.output.pixel(share_.column + number % slots);
      const s32 y = share_.y + number / slots;
      return out = {pixel.image, 0, 0, max(y, 0), pixel.x}, p_.output.has(pixel) & has_row(y);
    };
    const auto sum_at = [&](u32 number, s32 channel) {
      const u32 byte = byte_of(number % slots, channel - set_start);
      return reinterpret_cast<Staged*>(box(number / slots) + byte);
    };
    repair::staged_sums<f32, pixels < 32 ? 2 : 4>(p_, pixels, first, end, locate, sum_at);
  }

  // Operands are read even for a piece that does not exist, so there they are read from the nearest that does.
  DEVICE Index<5> index(int pass, int i) const {
    const auto& sheet = p_.output;
    const auto pixel = share_.pixel(pass);
    const s64 first = min(share_.channel, sheet.channels - 8);
    const u32 y = min(max(share_.y, first_y_), sheet.height - 1);
    return {u32(min(pixel.image, sheet.images - 1)), first + i, 0, y, u32(min(pixel.x, sheet.width - 1))};
  }

  DEVICE bool has_row(s32 y) const { return u32(y - first_y_) < rows_; }
  DEVICE bool exists(int pass) const { return has_row(share_.y) & (share_.offsets[pass] != Own::absent); }

  template <typename T> DEVICE Vector<Dst, 8> results(const char* row, const char* operand, int pass) const {
    Vector<uint4, lines> words = {};
#pragma unroll
    for (int line = 0; line < lines; ++line) {
      const char* const from = row + Own::template place<spacing, 4>(pass, lines, line);
      if (Own::has_slot(pass)) words.at[line] = *reinterpret_cast<const uint4*>(from);
    }
    auto sums = bit_cast<Vector<T, 8>>(words);
    if constexpr (sizeof(T) == 2) {
      return sums;
    } else {
      Vector<u16, 8> prefetched = {};
      if (Config::prefetches && Own::has_slot(pass)) {
        prefetched = load_vector<8>(reinterpret_cast<const u16*>(operand + Own::template place<1, 1>(pass)));
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        sums.at[i] = evaluate(p_, sums.at[i], ElementWithHeld{{index(pass, i), prefetched.at[i]}, held_[i]});
      }
      return narrow_all<Dst>(sums);
    }
  }

  // An operand may be the output, so no load passes a store. All pieces therefore load before any stores.
  DEVICE void send_row(const char* row, const char* operand) const {
    using Word = Access<alignof(Vector<Dst, 8>)>::Type;
    constexpr int count = 8 * sizeof(Dst) / sizeof(Word);
    Vector<Word, count> words[Own::passes];
#pragma unroll
    for (int pass = 0; pass < Own::passes; ++pass) {
      words[pass] = bit_cast<Vector<Word, count>>(results<Staged>(row, operand, pass));
    }
#pragma unroll
    for (int i = 0; i < Own::passes * count; ++i) {
      Word* const to = reinterpret_cast<Word*>(share_.row + share_.offsets[i / count]) + i % count;
      ptx::store_if(exists(i / count), to, words[i / count].at[i % count]);
    }
  }

  const Params& p_;
  Own share_, ahead_;
  const u32 channel_;
  const s32 first_y_;
  const u32 rows_;
  u32 box_ = 0;
  f32 held_[8] = {};
};
