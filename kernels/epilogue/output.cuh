// How the GEMM kernels see their output. primdesc/cuda/epilogue/target.py fills these structs.
//
// The output is lines of `width` pixels by `channels`. A warp finishes it a slab at a time: 16 pixels of one line
// by 64 channels, which is what it holds of 64 columns of a matrix instruction.
#pragma once

#include "conv/filter.cuh"
#include "epilogue/operands.cuh"

constexpr int slab_pixels = 16, slab_channels = 64;

// The first channel and pixel of a slab. Its line exists, but it may overhang the output or lie beyond it altogether.
struct Corner { s32 channel, x, line; };

// Numbers the pixels of a batch of images in the order (N, D, H, W).
struct Grid {
  Divisor<s32> d, h, w;

  DEVICE Index<5> index(s32 pixel, s32 channel = 0) const {
    const s32 at_w = w.divmod(pixel), at_h = h.divmod(pixel), at_d = d.divmod(pixel);
    return {pixel, channel, at_d, at_h, at_w};
  }
};

// Strided backward data computes a grid of pixels for each phase, which is a position modulo the strides. The phase
// is either the line, or the high digit of the channel.
enum class Phases { none, by_line, by_channel };

// If `Flat`, the pixels of each tensor are evenly spaced, and an index has its pixel's number in the place of W.
// With a `GroupAxis`, all sizes are those of one group, and the group is the lowest digit of the line.
template <Phases phased, bool Flat, int GroupAxis> struct Output {
  s32 channels, width;
  Grid grid, phases;
  Dhw sizes;
  Divisor<s32> phase_channels, groups;
  s32 group_size;  // along the axis

  // Splits the group off `line`, and returns where it starts along its axis.
  DEVICE s32 take_group(s32& line) const { return GroupAxis < 0 ? 0 : groups.divmod(line) * group_size; }

  // The element at this place, or false if there is none.
  DEVICE bool locate(s32 line, s32 x, s32 channel, Index<5>& at) const {
    const s32 group_start = take_group(line);
    const bool inside = locate_in_group(line, x, channel, at);
    if constexpr (GroupAxis >= 0) at[GroupAxis] = s32(at[GroupAxis]) + group_start;
    return inside;
  }

 private:
  DEVICE bool locate_in_group(s32 line, s32 x, s32 channel, Index<5>& at) const {
    const bool inside = x < width && channel < channels;
    if (Flat) return at = {0, channel, 0, 0, u32(line * width + x)}, inside;
    if (phased == Phases::none) return at = grid.index(line * width + x, channel), inside;
    const Index<5> phase = phases.index(phased == Phases::by_line ? line : phase_channels.quotient(channel));
    at = grid.index(x, phased == Phases::by_line ? channel : phase_channels.remainder(channel));
    const s32 d = s32(at[2]) * phases.d.value + s32(phase[2]), h = s32(at[3]) * phases.h.value + s32(phase[3]),
              w = s32(at[4]) * phases.w.value + s32(phase[4]);
    at[2] = d, at[3] = h, at[4] = w;
    return inside && d < sizes.d && h < sizes.h && w < sizes.w;
  }
};
