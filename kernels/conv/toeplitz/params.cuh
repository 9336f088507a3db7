// The types of the Toeplitz kernels' `Params`. primdesc/ops/convolution/cuda/toeplitz/launches.py fills them.
#pragma once

#include "common/vector.cuh"
#include "ptx/global.cuh"

// How a tensor is read or written: in vectors of eight channels, in pairs of columns, or by elements.
enum class CopyMode { vectors, pairs, elements };

// A `Divisor` for numbers below 2048 and values below 1024, in three instructions.
struct SmallDivisor {
  s32 value, negated, multiplier;

  DEVICE s32 divmod(s32& n) const {
    const s32 whole = n;
    n = u32(n) * multiplier >> 21;
    return whole + n * negated;
  }
};

// One spatial axis. A dilated axis is `phases` dense ones, which take every so many of its positions. Within a
// phase, indices are counted so that tap k of output o reads input index o + k. Along W, they count in chunks of 8.
struct TileAxis {
  Divisor<s32> phases, tiles;
  SmallDivisor strips, stored;       // of a tile: its strips, and the input indices that it keeps in shared memory
  s32 least_stored, most_stored;     // limits on the first of those indices, which keep the padding out
  s32 pad, input_size, output_size;  // in the tensors' positions
};

// Where a filter's taps lie from the address of its channel, in bytes. Flipped taps have negative steps.
struct TapSteps {
  s32 first;
  Dhw steps;
  DEVICE s32 offset(s32 kd, s32 kw) const { return first + kd * steps.d + kw * steps.w; }
};

// In bytes, between the rows of a tensor and between the channels of a vector.
struct ByteSteps {
  s32 row, channel;
};

// A dense tensor as equal ranges of bytes, one for each tile, in about the order in which tiles read them.
struct Prefetch {
  s64 bytes;
  s32 tile_bytes, wave;  // a wave is the blocks that run at once
};

// Where an operand of the expression is read: at `channel` of the eight that start at `first`.
struct VectorElement {
  Index<5> first;
  int channel;
  DEVICE operator Index<5>() const { return {first[0], first[1] + channel, first[2], first[3], first[4]}; }
};

// An operand that differs only from channel to channel, so that the rows of a strip share its loads.
template <typename Base> struct ByChannel : Base {
  template <typename Math> DEVICE Math read(const VectorElement& at) const {
    return widen<Math>((*this)[{0, at.first[1] + at.channel, 0, 0, 0}]);
  }
};

// An operand with channels last. The calls for the elements of 16 bytes share one load.
template <typename Base> struct InVectors : Base {
  template <typename Math> DEVICE Math read(const VectorElement& at) const {
    constexpr int width = 16 / sizeof(typename Base::Type);
    const uint4 words = ptx::load_once(&(*this)[at.first] + at.channel / width * width);
    return widen<Math>(bit_cast<Vector<typename Base::Type, width>>(words).at[at.channel % width]);
  }
};
