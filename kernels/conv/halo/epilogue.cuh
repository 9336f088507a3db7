// The epilogue of conv/halo/data.cu, straight from the accumulators: the repair, the expression and the stores.
//
// An element's address is that of its tile, plus that of its run, plus that of its column, and the last two come from
// tables. So any layout and any phases cost the same.
#pragma once

#include "conv/halo/data_weights.cuh"
#include "conv/repair.cuh"
#include "ptx/global.cuh"
#include "ptx/hints.cuh"

// A coordinate in a tile as bit fields, each under a guard bit, so that one subtraction checks all four bounds.
struct Packed {
  static constexpr u32 guards = 1u << 30 | 1u << 23 | 1u << 16 | 1u << 9;
  static DEVICE u32 of(Coord at) { return at.n << 24 | at.d << 17 | at.h << 10 | at.w; }
  static DEVICE Coord unpack(s32 bits) { return {bits >> 24, bits >> 17 & 63, bits >> 10 & 63, bits & 511}; }
};

// Eight pixels along W.
struct alignas(8) Run {
  s32 offset;
  u32 coord;
};

// A vector of the output. `margin` is 1 along each axis on which the last pixel of the grid lacks this phase.
struct alignas(16) Column {
  s64 offset;
  u32 margin;
  u16 channel;
  u16 phase;  // five bits for each of D, H and W
};

// One lane's share of one tile.
class Epilogue {
  using Dst = Config::Dst;
  static constexpr int width = Config::store_width;
  static constexpr int vectors = lane_columns / width;
  using Values = Vector<Dst, width>;
  using Word = Access<sizeof(Dst)>::Type;
  using Bits = Vector<Word, width>;

 public:
  DEVICE Epilogue(const Params& p, const Run* runs, const Column* columns, Coord origin, Channels channels)
      : p_(p), runs_(runs + 2 * warp_in_warpgroup()), columns_(columns + lane_index() % 4), origin_(origin),
        channels_(channels) {
    const Coord size = p.tiles.size;
    const Coord last = {min(p.input.sizes.n - origin.n, size.n) - 1, min(p.grid.d - 1 - origin.d, size.d),
                        min(p.grid.h - 1 - origin.h, size.h), min(p.grid.w - 1 - origin.w, size.w)};
    last_ = Packed::guards + Packed::of(last) - lane_index() / 4;
    data_ = ptx::settled(&p.dst[{u32(origin.n), u32(channels.first), u32(origin.d * p.phases.d),
                                 u32(origin.h * p.phases.h), u32((origin.w + lane_index() / 4) * p.phases.w)}]);
  }

  // For one part after another. `nan_weights` remembers that the block's weights were found to be NaN.
  DEVICE void finish(Sums& sums, bool& nan_weights) {
    Verdicts verdicts = {};
    if (Config::repairs && ptx::in_any_lane(repair::has_nan<lane_rows * lane_columns>(&sums[0][0]))) {
      verdicts = judge(nan_weights);
#pragma unroll
      for (int i = 0; i < lane_rows * lane_columns; ++i) sum_at(sums, i % lane_rows, i / lane_rows) = verdicts.sum(i);
    }
    verdicts.unknown ? store_redone(verdicts) : store_all(sums);
    columns_ += 4 * vectors;
    __syncwarp();
  }

 private:
  DEVICE Run run_of(int row) const { return runs_[row / 2 * 8 + row % 2]; }
  DEVICE Column column_of(int vector) const {
    return bit_cast<Column>(*reinterpret_cast<const uint4*>(columns_ + 4 * vector));
  }
  DEVICE bool exists(Run run, Column column) const {
    return ((last_ - run.coord - column.margin) & Packed::guards) == Packed::guards &&
           column.channel < channels_.end - channels_.first;
  }

  // The index of the `i`-th value of a vector, which may go on into the next pixel. Operands are read even for a vector
  // that does not exist, so its index is the nearest that does.
  DEVICE Index<5> index(Run run, Column column, int i) const {
    const Coord at = Packed::unpack(run.coord);
    s32 channel = min(channels_.first + column.channel, channels_.end - (Config::spans_pixels ? 1 : width)) + i;
    const s32 beyond = Config::spans_pixels ? p_.channels.quotient(channel) : 0;
    const s32 d = (origin_.d + at.d) * p_.phases.d + (column.phase >> 10);
    const s32 h = (origin_.h + at.h) * p_.phases.h + (column.phase >> 5 & 31);
    const s32 w = (origin_.w + at.w + lane_index() / 4) * p_.phases.w + (column.phase & 31) + beyond;
    return {min(origin_.n + at.n, p_.input.sizes.n - 1), channel - beyond * p_.channels.value, min(d, p_.sizes.d - 1),
            min(h, p_.sizes.h - 1), min(w, p_.sizes.w - 1)};
  }

  DEVICE Dst* address(Run run, Column column) const { return ptx::settled(data_ + column.offset) + run.offset; }

  // An operand that lies as the output does, such as a residual, is read in vectors.
  DEVICE Bits residual(Run run, Column column) const {
    if (!Config::has_residual || !exists(run, column)) return {};
    return load_vector<width>(static_cast<const Word*>(p_.residual) + (address(run, column) - p_.dst.data));
  }

  DEVICE Values results(Run run, Column column, const f32* sums, const Bits& residual) const {
    Vector<f32, width> values;
#pragma unroll
    for (int i = 0; i < width; ++i) {
      values.at[i] = evaluate(p_, sums[i], Element{index(run, column, i), residual.at[i]});
    }
    return narrow_all<Dst>(values);
  }

  DEVICE void store(Run run, Column column, const Values& values) const {
    ptx::store_if(exists(run, column), address(run, column), bit_cast<Access<sizeof(Values)>::Type>(values));
  }

  // An operand may be the output, so no load passes a store. All rows of a vector or two therefore load first.
  DEVICE void store_all(const Sums& sums) const {
    constexpr int together = Config::has_residual && vectors % 2 == 0 && lane_rows <= 4 ? 2 : 1;
    constexpr int batch = together * lane_rows;
    Run runs[lane_rows];
#pragma unroll
    for (int row = 0; row < lane_rows; ++row) runs[row] = run_of(row);
#pragma unroll
    for (int first = 0; first < vectors; first += together) {
      Column own[together];
      Bits residuals[batch];
      Values values[batch];
#pragma unroll
      for (int i = 0; i < together; ++i) own[i] = column_of(first + i);
#pragma unroll
      for (int i = 0; i < batch; ++i) residuals[i] = residual(runs[i % lane_rows], own[i / lane_rows]);
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        f32 vector[width];
#pragma unroll
        for (int j = 0; j < width; ++j) vector[j] = sum_at(sums, i % lane_rows, (first + i / lane_rows) * width + j);
        values[i] = results(runs[i % lane_rows], own[i / lane_rows], vector, residuals[i]);
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) store(runs[i % lane_rows], own[i / lane_rows], values[i]);
    }
  }

  // A bit for each of the lane's sums, with the row fastest. One that has neither bit is NaN by the definition.
  struct Verdicts {
    u64 empty;
    u64 unknown;
    DEVICE f32 sum(int bit) const { return empty >> bit & 1 ? 0 : not_a_number(); }
  };

  // The channels of one group and phase share a verdict. The four lanes of a row each judge one such stretch of the
  // part at a time, and pass on what they find only if some sum is not NaN after all. For a whole warp.
  DEVICE Verdicts judge(bool& nan_weights) const {
    nan_weights = nan_weights || repair::weights_are_nan(p_, channels_.first, channels_.end);
    const u32 lane = ptx::kept(lane_index());
    const Column* const part = columns_ - lane % 4;
    const Divisor<s32> group_size = repair::group_outputs(p_);
    const u32 size = group_size.value;
    const u32 skew = group_size.remainder(channels_.first + part->channel);  // where the part starts in its group
    Verdicts all = {};
#pragma unroll 1
    for (u32 first = 0; first * size < Config::columns + skew; first += 4) {
      const u32 at = min(max((first + lane % 4) * size, skew) - skew, u32(Config::columns - 1));
      const Column column = part[width > 1 ? at / width : at / 8 * 8 + at % 2 * 4 + at % 8 / 2];
      const s32 group = Config::spans_pixels ? 0 : group_size.quotient(channels_.first + column.channel + at % width);
      const auto own = repair::judge<lane_rows>(p_, group, nan_weights, [&](int row, Index<5>& out) {
        out = index(run_of(row), column, at % width);
        return exists(run_of(row), column);
      });
      if (!ptx::in_any_lane(own.empty | own.unknown)) continue;
#pragma unroll 2
      for (u32 i = 0; i < lane_columns; ++i) {
        const u32 judged_by = group_size.quotient((i / held * 4 + lane % 4) * held + i % held + skew) - first;
        const u32 bits = ptx::from_lane(own.empty | own.unknown << 8, lane / 4 * 4 + judged_by % 4);
        if (judged_by >= 4) continue;
        all.empty |= u64(bits % 256) << i * lane_rows;
        all.unknown |= u64(bits / 256) << i * lane_rows;
      }
    }
    return all;
  }

  // Stores the lane's results from the verdicts alone, so that the accumulators' registers are free for `redo`.
  DEVICE void store_redone(const Verdicts& verdicts) const {
#pragma unroll 1
    for (int number = 0; number < lane_rows * vectors; ++number) {
      const Run run = run_of(number / vectors);
      const Column column = column_of(number % vectors);
      if (!exists(run, column)) continue;
      f32 own[width] = {};
#pragma unroll 1
      for (int i = 0; i < width; ++i) {
#pragma unroll
        for (int j = 1; j < width; ++j) own[j - 1] = own[j];  // registers can be indexed only by constants
        const int bit = (number % vectors * width + i) * lane_rows + number / vectors;
        own[width - 1] = verdicts.unknown >> bit & 1 ? repair::redo<f32>(p_, index(run, column, i)) : verdicts.sum(bit);
      }
      store(run, column, results(run, column, own, residual(run, column)));
    }
  }

  const Params& p_;
  const Run* const runs_;
  const Column* columns_;
  const Coord origin_;
  const Channels channels_;
  u32 last_;  // the last run that exists for this lane, under guard bits
  Dst* data_;
};
