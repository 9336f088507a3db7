// The way from the sums of conv/halo/groups_data.cu to its output. A warp has only 32 bytes of each pixel, so sums pass
// through shared memory, and whole lines leave it. They pass as f32 if there are steps to apply.
#pragma once

#include "conv/definition.cuh"
#include "conv/halo/groups_stream.cuh"
#include "ptx/words.cuh"

class Outbox {
  using Dst = Config::Dst;
  using Staged = Config::Staged;
  static constexpr int slots = strip_pixels * Across::phases, lines = sizeof(Staged) / 2, line_values = 8 / lines;
  static constexpr int row_bytes = slots * lines * slot_bytes;
  using Own = Share<Dst, slots>;

 public:
  static constexpr int bytes = Down::phases * row_bytes;

  DEVICE Outbox(const Params& p, s32 set, s32 strip) : p_(p), share_(p.output, set, strip * slots) {}

  // The sums of `channel` and the next, for one phase of a pixel of a run.
  static DEVICE void put(char* box, int down, int across, int run, u32 pixel, u32 channel, f32 first, f32 second) {
    char* const start = box + down * row_bytes + run * (row_bytes / Config::runs);
    store_vector(at(start, pixel * Across::phases + across, channel), narrow_all<Staged>(Vector<f32, 2>{first, second}));
  }

  // One row of the grid, after a barrier.
  DEVICE void send(char* box, s32 grid_row) const {
#pragma unroll
    for (int phase = 0; phase < Down::phases; ++phase) {
      const s32 y = p_.output.top + grid_row * Down::phases + phase;
      if (u32(y) < u32(p_.output.height)) send_row(box + phase * row_bytes, y);
    }
  }

 private:
  using Sums = Vector<Staged, 8>[Own::passes];

  // The halves of a piece of f32 lie in two lines.
  static DEVICE Staged* at(char* row, u32 slot, u32 channel) {
    const u32 line = channel % 8 / line_values;
    row += (slot * lines + line) * slot_bytes + swizzled<2 * Across::phases, 4>(slot, channel / 8 ^ line);
    return reinterpret_cast<Staged*>(row) + channel % line_values;
  }

  static DEVICE void take(char* row, Sums& sums) {
#pragma unroll
    for (int pass = 0; pass < Own::passes; ++pass) {
      Vector<uint4, lines> words = {};
#pragma unroll
      for (int line = 0; line < lines; ++line) {
        const Staged* const first = at(row, Own::slot(pass), 8 * Own::piece() + line * line_values);
        if (Own::has_slot(pass)) words.at[line] = *reinterpret_cast<const uint4*>(first);
      }
      sums[pass] = bit_cast<Vector<Staged, 8>>(words);
    }
  }

  // Adding what infinity lacks to fill its bits carries a NaN into the sign.
  static DEVICE bool has_nan(const Sums& sums) {
    constexpr u32 signs = lines == 2 ? 0x80000000 : 0x80008000;
    constexpr u32 mantissas = lines == 2 ? 0x007FFFFF : is_same<Staged, f16> ? 0x03FF03FF : 0x007F007F;
    u32 carries = 0;
#pragma unroll
    for (int pass = 0; pass < Own::passes; ++pass) {
      const auto words = bit_cast<Vector<u32, 4 * lines>>(sums[pass]);
#pragma unroll
      for (int i = 0; i < 4 * lines; ++i) carries |= (words.at[i] & ~signs) + mantissas;
    }
    return carries & signs;
  }

  // Operands are read even for a piece that does not exist, so there they are read from the nearest that does.
  DEVICE Element element(int pass, s32 y, int i) const {
    const auto& sheet = p_.output;
    const auto pixel = share_.pixel(pass);
    const s64 channel = s64(min(share_.channel, sheet.channels - 8)) + i;
    return {{min(pixel.image, sheet.images - 1), channel, 0, y, min(pixel.x, sheet.width - 1)}, u32(i)};
  }

  DEVICE void repair(char* row, s32 y) const {
#pragma unroll 1
    for (int number = 0; number < 8 * Own::passes; ++number) {
      const int pass = number / 8, i = number % 8;
      Staged* const sum = at(row, Own::slot(pass), 8 * Own::piece() + i);
      if (!share_.exists(pass) || widen<f32>(*sum) == widen<f32>(*sum)) continue;
      const auto read = [&](const Index<5>& in) { return p_.input_tensor.read<f32>(in); };
      *sum = narrow<Staged>(sum_by_definition<f32, Config::backward, Border::zeros>(p_, element(pass, y, i), read));
    }
  }

  template <typename T> DEVICE Vector<Dst, 8> results(const Vector<T, 8>& sums, int pass, s32 y) const {
    if constexpr (sizeof(T) == 2) {
      return sums;
    } else {
      Vector<f32, 8> values;
#pragma unroll
      for (int i = 0; i < 8; ++i) values.at[i] = apply_steps(p_, sums.at[i], element(pass, y, i));
      return narrow_all<Dst>(values);
    }
  }

  // An operand may be the output, so no load passes a store. All pieces therefore load before any stores.
  DEVICE void send_row(char* row, s32 y) const {
    using Word = Access<alignof(Vector<Dst, 8>)>::Type;
    constexpr int count = 8 * sizeof(Dst) / sizeof(Word);
    Sums sums;
    take(row, sums);
    if (Config::repairs && has_nan(sums)) repair(row, y), take(row, sums);
    Vector<Word, count> words[Own::passes];
#pragma unroll
    for (int pass = 0; pass < Own::passes; ++pass) words[pass] = bit_cast<Vector<Word, count>>(results(sums[pass], pass, y));
    Dst* const to = share_.row(y);
#pragma unroll
    for (int i = 0; i < Own::passes * count; ++i) {
      const s32 offset = share_.offsets[i / count];
      ptx::store_word_if(offset != Own::absent, reinterpret_cast<Word*>(to + offset) + i % count, words[i / count].at[i % count]);
    }
  }

  const Params& p_;
  const Own share_;
};
