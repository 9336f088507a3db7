// The members of `Params` in the Toeplitz kernels. primdesc/cuda/conv/toeplitz/members.py fills them.
#pragma once

#include "common/vector.cuh"

// How a tensor is read or written: eight channels at a time, two columns at a time, or one element at a time.
enum class Moves { octets, pairs, elements };

// A `Divisor` for numbers below 2048 and values below 1024, in three instructions.
struct SmallDivisor {
  s32 value, negated, multiplier;

  DEVICE s32 take_digit(s32& n) const {
    const s32 whole = n;
    n = u32(n) * multiplier >> 21;
    return whole + n * negated;
  }
};

// One spatial axis. A dilated axis is `phases` dense ones, which take every so many of its positions. Along one of
// them, places are counted so that tap k of output o reads input place o + k. Along W, they count in chunks of 8.
struct TileAxis {
  Divisor<s32> phases, tiles;
  SmallDivisor strips, stored;       // of a tile: its strips, and the input places that it keeps in shared memory
  s32 least_stored, most_stored;     // limits on the first of those places, which keep the padding out
  s32 pad, input_size, output_size;  // in the tensors' positions
};

// Where a filter's taps lie from the address of its channel, in bytes. Flipped taps have negative steps.
struct TapSteps {
  s32 first;
  Dhw steps;
  DEVICE s32 offset(s32 kd, s32 kw) const { return first + kd * steps.d + kw * steps.w; }
};

// In bytes, between the rows of a tensor and between the channels of an octet.
struct ByteSteps {
  s32 row, channel;
};

// A dense tensor as equal shares of bytes, one for each tile, in about the order in which tiles read them.
struct Shares {
  s64 bytes;
  s32 share, ahead;  // `ahead` is the number of tiles that the GPU works on at once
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
