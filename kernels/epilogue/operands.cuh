// How the fast convolution kernels read the operands of their steps.
// primdesc/cuda/epilogue/operands.py picks among these.
#pragma once

#include "common/tensor.cuh"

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
// the positions from `first_inner` to `last_inner`, which have none there, share one entry.
// conv/zero_point.cu fills it.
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
