// How the GEMM kernels see their output. primdesc/cuda/epilogue/target.py fills these structs.
//
// The output is a batch of matrices, or lines, of `width` pixels by `channels`. A warp finishes it a slab at a time:
// 16 pixels of one line by 64 channels, which is what it holds of 64 columns of a matrix instruction.
//
// There are two ways to store it, and the planner includes one header that builds on either:
//   boxes.cuh     applies the expression to the accumulators where they are, and stores through shared memory:
//                 by TMA (tma.cuh), by the threads of a warpgroup (slices.cuh), or in unaligned runs (runs.cuh)
//   results.cuh   applies it to a thread's own vector of sums, and stores that. The sums come from a slab in shared
//                 memory (rows.cuh), from the blocks of a cluster (cluster.cuh), or from gemm/split_k.cu
//
// Those five headers each define `Epilogue<Down, Across>`, for a warp with `Down` by `Across` slabs of each tile:
//   Epilogue(p, memory, barrier)   given the warp's own `Config::warp_bytes` of shared memory, and its own mbarrier
//   begin(corner_of)               before a tile's mainloop; `corner_of(down, across)` says where a slab lies
//   finish(sums, corner_of)        after it
//   drain()                        before the block exits
//
// Config  Accumulator, Math, Dst         the types of the sums, the expression and the output
// Params  output                         an `Output`. The generated `result_of(p, sum, element)` reads its own operands
#pragma once

#include "epilogue/operands.cuh"

constexpr int slab_pixels = 16;
constexpr int slab_channels = 64;

// The first channel and pixel of a slab. Its line exists, but it may overhang the output or lie beyond it altogether.
struct Corner {
  s32 channel;
  s32 x;
  s32 line;
};

// Numbers the pixels of a batch of images in the order (N, D, H, W).
struct Grid {
  Divisor<s32> d;
  Divisor<s32> h;
  Divisor<s32> w;

  DEVICE Index<5> index(s32 pixel, s32 channel = 0) const {
    const s32 at_w = w.divmod(pixel);
    const s32 at_h = h.divmod(pixel);
    const s32 at_d = d.divmod(pixel);
    return {pixel, channel, at_d, at_h, at_w};
  }
};

DEVICE Dhw dhw_of(const Index<5>& at) { return {s32(at[2]), s32(at[3]), s32(at[4])}; }

// Phases are interleaved grids of pixels, one for each position modulo `Output::phases`. The phase is either the line,
// or the slower coordinate of the channel.
enum class Phases { none, by_line, by_channel };

// If `Flat`, the pixels of each tensor are evenly spaced, and an index has its pixel's number for W.
// With a `GroupAxis`, all sizes are those of one group, and the group is the fastest coordinate of the line.
template <Phases phased, bool Flat, int GroupAxis> struct Output {
  static constexpr bool has_groups = GroupAxis >= 0;

  s32 channels;
  s32 width;
  Grid grid;
  Grid phases;
  Dhw sizes;
  Divisor<s32> phase_channels;
  Divisor<s32> groups;
  s32 group_size;  // along the axis

  // Splits the group off `line`, and returns where it starts along its axis.
  DEVICE s32 take_group(s32& line) const { return GroupAxis < 0 ? 0 : groups.divmod(line) * group_size; }

  // Finds an element's index, or returns false if the output has none there.
  DEVICE bool locate(s32 line, s32 x, s32 channel, Index<5>& at) const {
    const s32 group_start = take_group(line);
    const bool inside = locate_in_group(line, x, channel, at);
    if constexpr (GroupAxis >= 0) at[GroupAxis] = s32(at[GroupAxis]) + group_start;
    return inside;
  }

 private:
  DEVICE bool locate_in_group(s32 line, s32 x, s32 channel, Index<5>& at) const {
    const bool inside = x < width && channel < channels;
    if (Flat || phased == Phases::none) {
      at = Flat ? Index<5>{0, channel, 0, 0, u32(line * width + x)} : grid.index(line * width + x, channel);
      return inside;
    }
    const Index<5> phase = phases.index(phased == Phases::by_line ? line : phase_channels.quotient(channel));
    at = grid.index(x, phased == Phases::by_line ? channel : phase_channels.remainder(channel));
    const s32 d = s32(at[2]) * phases.d.value + s32(phase[2]);
    const s32 h = s32(at[3]) * phases.h.value + s32(phase[3]);
    const s32 w = s32(at[4]) * phases.w.value + s32(phase[4]);
    at[2] = d;
    at[3] = h;
    at[4] = w;
    return inside && d < sizes.d && h < sizes.h && w < sizes.w;
  }
};

// If `Config::repairs`, an operation's own header defines these, to correct raw sums before the expression is applied.
// A warp repairs its slabs if any lane needs it. `slab_at(pixel, channel)` points to a sum in shared memory.
template <int Count, typename Sum> DEVICE bool needs_repair(const Sum* sums);
template <typename Sum, typename P, typename SumAt> DEVICE void repair_slab(const P& p, Corner corner, SumAt slab_at);
template <typename P, typename Sum> DEVICE void repair_sum(const P& p, Sum& sum, s32 line, s32 x, s32 channel);
