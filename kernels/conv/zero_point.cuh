// What a src zero point adds to an integer sum, as an operand of the epilogue. conv/zero_point.cu fills it.
#pragma once

#include "epilogue/operands.cuh"

// The amount depends on which taps lie in the padding. So along each axis the positions from `first_inner` to
// `last_inner`, which have none there, share one entry.
struct ZeroPointSums {
  struct Axis {
    s32 first_inner;
    s32 last_inner;
    s32 entries;
    DEVICE s32 entry(s32 o) const { return min(o, first_inner) + max(o - last_inner, 0); }
    DEVICE s32 position(s32 entry) const { return entry <= first_inner ? entry : entry - first_inner + last_inner; }
  };

  s32* data;  // [d][h][w][channel]
  Axis d;
  Axis h;
  Axis w;
  s32 channels;

  DEVICE s32 read(const Element& at) const {
    const s32 entry = (d.entry(at.index[2]) * h.entries + h.entry(at.index[3])) * w.entries + w.entry(at.index[4]);
    return (data + entry * channels)[at.index[1]];
  }
};
