// How the tensor-core convolutions see their output, and the operands of its steps.
//
// dst is `lines` of `width` pixels, in the order (N, D, H, W). A warp finishes it a slab at a time: 16 pixels of
// one line by 64 channels, which is what it holds of 64 columns of a wgmma.
#pragma once

#include "common/tensor.cuh"
#include "ptx/tma.cuh"

constexpr int slab_pixels = 16, slab_channels = 64;
constexpr int slab_bytes = slab_pixels * slab_channels * 2;

// The first channel and pixel of a slab. Its line exists, but it may overhang dst or lie beyond it altogether.
struct Corner { s32 channel, x, line; };

struct Output {
  s32 channels, width;
  Divisor<s32> d, h, w;

  DEVICE Index<5> index(s32 line, s32 x, s32 channel) const {
    s32 n = line * width + x;
    const s32 at_w = w.take_digit(n), at_h = h.take_digit(n), at_d = d.take_digit(n);
    return {n, channel, at_d, at_h, at_w};
  }
};

// What an operand is read from, for one accumulator. The index is always inside dst.
struct Element {
  Index<5> index;
  u16 prefetched;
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

// A tensor like dst, such as a residual, that TMA brought in during the main loop.
template <typename T> struct Prefetched {
  template <typename Math> DEVICE Math read(const Element& at) const { return widen<Math>(T{at.prefetched}); }
};
