// How the GEMM kernels see their output, and the operands of its steps. primdesc/cuda/conv/target.py fills these.
//
// The output is lines of `width` pixels by `channels`. A warp finishes it a slab at a time: 16 pixels of one line
// by 64 channels, which is what it holds of 64 columns of a matrix instruction.
#pragma once

#include "common/tensor.cuh"

constexpr int slab_pixels = 16, slab_channels = 64;

// The first channel and pixel of a slab. Its line exists, but it may overhang the output or lie beyond it altogether.
struct Corner { s32 channel, x, line; };

// Numbers the pixels of a batch of images in the order (N, D, H, W).
struct Grid {
  Divisor<s32> d, h, w;

  DEVICE Index<5> index(s32 pixel, s32 channel = 0) const {
    const s32 at_w = w.take_digit(pixel), at_h = h.take_digit(pixel), at_d = d.take_digit(pixel);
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
  DEVICE s32 take_group(s32& line) const { return GroupAxis < 0 ? 0 : groups.take_digit(line) * group_size; }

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

// What an operand is read from, for one accumulator. The index is always inside the output.
struct Element {
  Index<5> index;
  u32 prefetched;
  DEVICE operator const Index<5>&() const { return index; }
};

// One contiguous value for each channel, such as a bias.
template <typename T> struct PerChannel {
  const T* data;
  template <typename Math> DEVICE Math read(const Element& at) const { return widen<Math>(data[at.index[1]]); }
};

// Values that differ from pixel to pixel, with channels that are contiguous (step 1) or broadcast (step 0).
template <typename T, int ChannelStep> struct PerPixel {
  const T* data;
  s64 n, d, h, w;  // strides
  template <typename Math> DEVICE Math read(const Element& at) const {
    const T* const pixel = data + (at.index[0] * n + at.index[2] * d + at.index[3] * h + at.index[4] * w);
    return widen<Math>(pixel[at.index[1] * ChannelStep]);
  }
};

// A tensor like the output, such as a residual, that was brought in during the main loop.
template <typename T> struct Prefetched {
  template <typename Math> DEVICE Math read(const Element& at) const {
    T value;
    memcpy(&value, &at.prefetched, sizeof(T));
    return widen<Math>(value);
  }
};

// What a src zero point adds to an integer sum. It depends on which taps lie in the padding, so along each axis
// the positions from `first_inner` to `last_inner`, which have none there, share one entry. See conv/wgmma/zero_point.cu.
struct ZeroPointSums {
  struct Axis {
    s32 first_inner, last_inner, entries;
    DEVICE s32 entry(s32 o) const { return min(o, first_inner) + max(o - last_inner, 0); }
    DEVICE s32 position(s32 entry) const { return entry <= first_inner ? entry : entry - first_inner + last_inner; }
  };

  s32* data;  // [d][h][w][channel]
  Axis d, h, w;
  s32 channels;

  DEVICE s32 read(const Element& at) const {
    const s32 entry = (d.entry(at.index[2]) * h.entries + h.entry(at.index[3])) * w.entries + w.entry(at.index[4]);
    return (data + entry * channels)[at.index[1]];
  }
};
