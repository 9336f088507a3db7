// The members of `Params` in the Toeplitz kernels. primdesc/cuda/conv/toeplitz/ fills them.
#pragma once

#include "common/vector.cuh"

// One spatial axis. A dilated axis is `phases` dense ones, which take every so many of its positions. Along one of
// them, places are counted so that tap k of output o reads input place o + k. Along W, they count in chunks of 8.
struct TileAxis {
  Divisor<s32> phases, tiles;
  Divisor<s32> strips, stored;  // of a tile: its strips, and the input places that it keeps in shared memory
  s32 first_inside, end_inside;  // other input places hold only zeros
  s32 pad, input_size, output_size;  // in the tensors' positions
};

// Where a filter's taps lie from the address of its channel, in elements. Flipped taps have negative steps.
struct TapSteps {
  s32 first;
  Dhw steps;
  DEVICE s32 offset(const Dhw& tap) const { return first + tap.d * steps.d + tap.h * steps.h + tap.w * steps.w; }
};

// In bytes, between the rows of a tensor and between the channels of an octet.
struct ByteSteps {
  s32 row, channel;
};

// What an operand of a step is read from: channel `lane` of the eight that start at `first`.
struct OctetElement {
  Index<5> first;
  int lane;
  DEVICE operator Index<5>() const { return {first[0], first[1] + lane, first[2], first[3], first[4]}; }
};

// An operand whose octets are contiguous and aligned. The compiler makes one load of the eight calls for an octet.
template <typename Base> struct InOctets : Base {
  template <typename Math> DEVICE Math read(const OctetElement& at) const {
    return widen<Math>(load_vector<8>(&(*this)[at.first]).at[at.lane]);
  }
};
