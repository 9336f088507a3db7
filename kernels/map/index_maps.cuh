// How map/direct.cu finds the position in the input that a position in the output holds.
//
// An index map has `bool find(out, in)`, which sets `in`, and returns whether the input has such an element.
// Operations that move elements about bring their own.
#pragma once

#include "common/tensor.cuh"

struct SamePosition {
  s32 unused;

  template <int Rank> DEVICE bool find(const Index<Rank>& out, Index<Rank>& in) const {
    in = out;
    return true;
  }
};

// A table over the flattened axes from 2 on.
template <int Rank> struct SpatialRemap {
  const s64* table;
  Index<Rank> dims;

  DEVICE bool find(const Index<Rank>& out, Index<Rank>& in) const {
    s64 position = 0;
#pragma unroll
    for (int axis = 2; axis < Rank; ++axis) position = position * dims[axis] + out[axis];
    position = table[position];
    in = out;
#pragma unroll
    for (int axis = Rank - 1; axis >= 2; --axis) {
      in[axis] = position % dims[axis];
      position /= dims[axis];
    }
    return true;
  }
};
