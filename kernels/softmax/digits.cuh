// Numbers the rows of a softmax. primdesc/ops/softmax/cuda/view.py makes the axis the first index, and fills this struct.
#pragma once

#include "common/tensor.cuh"

template <int Rank> struct Digits {
  Divisor<s64> sizes[Rank - 1];  // of the other indices, fastest first

  // The start of the row with this number.
  DEVICE Index<Rank> operator[](s64 number) const {
    Index<Rank> index{};
#pragma unroll
    for (int i = 1; i < Rank - 1; ++i) index[i] = sizes[i - 1].divmod(number);
    index[Rank - 1] = number;
    return index;
  }
};
