// How the fast kernels read the operands of their expression. primdesc/cuda/epilogue/operands.py picks among these.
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
// `n`, `d`, `h` and `w` are strides.
template <typename T, int ChannelStep> struct PerPixel {
  const T* data;
  s64 n;
  s64 d;
  s64 h;
  s64 w;
  template <typename Math> DEVICE Math read(const Element& at) const {
    const T* const pixel = data + (at.index[0] * n + at.index[2] * d + at.index[3] * h + at.index[4] * w);
    return widen<Math>(pixel[at.index[1] * ChannelStep]);
  }
};

// A tensor like the output, such as a residual, that was brought in during the mainloop.
template <typename T> struct Prefetched {
  template <typename Math> DEVICE Math read(const Element& at) const {
    T value;
    memcpy(&value, &at.prefetched, sizeof(T));
    return widen<Math>(value);
  }
};
