// The repair that epilogue/output.cuh declares, for strided backward data whose phases lie side by side in the columns.
// Such a GEMM multiplies zero weights, which turn an input that is not finite into NaN: see conv/repair.cuh.
#pragma once

#include "conv/repair.cuh"
#include "epilogue/output.cuh"

template <int Count, typename Sum> DEVICE bool needs_repair(const Sum* sums) { return repair::has_nan<Count>(sums); }

// A slab holds some or all channels of its pixels in each of a few phases.
template <typename Sum, typename P, typename SumAt> DEVICE void repair_slab(const P& p, Corner corner, SumAt slab_at) {
  const auto& output = p.output;
  if (corner.channel >= output.channels) return;
  const s32 size = output.phase_channels.value;
  const s32 first_phase = output.phase_channels.quotient(corner.channel);
  const s32 last_phase = output.phase_channels.quotient(min(corner.channel + slab_channels, output.channels) - 1);
  s32 line = corner.line;
  const s32 first = output.take_group(line);
  const auto first_column = [&](u32 number) -> s32 { return (first_phase + number / slab_pixels) * size; };
  const auto locate = [&](u32 number, Index<5>& out) {
    return output.locate(corner.line, corner.x + number % slab_pixels, first_column(number), out);
  };
  const auto sum_at = [&](u32 number, s32 channel) {
    const u32 column = first_column(number) + channel - first - corner.channel;
    return column < slab_channels ? slab_at(number % slab_pixels, column) : nullptr;
  };
  repair::staged_sums<Sum, 2>(p, (last_phase - first_phase + 1) * slab_pixels, first, first + size, locate, sum_at);
}

// An output that is split has few sums, so each NaN is simply redone.
template <typename P, typename Sum> DEVICE void repair_sum(const P& p, Sum& sum, s32 line, s32 x, s32 channel) {
  Index<5> out;
  if (is_nan(sum) && p.output.locate(line, x, channel, out)) sum = repair::redo<Sum>(p, out);
}
