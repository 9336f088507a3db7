// The index map of a shuffle, for map/direct.cu.
// Along the axis, output[group + member * groups] = input[group * group_size + member].
#pragma once

#include "common/tensor.cuh"

template <int Axis> struct Shuffle {
  Divisor<s64> groups;
  s64 group_size;

  template <int Rank> DEVICE bool find(const Index<Rank>& out, Index<Rank>& in) const {
    in = out;
    in[Axis] = groups.remainder(out[Axis]) * group_size + groups.quotient(out[Axis]);
    return true;
  }
};
