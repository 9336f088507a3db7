// Numbers the rows of a reduction, whose axis is the first. primdesc/cuda/reduce/rows.py fills this struct.
#pragma once

#include "common/tensor.cuh"

template <int Rank> struct RowStarts {
  Divisor<s64> sizes[Rank - 1];  // of the other axes, fastest first

  // The index of the first element of the row with this number.
  DEVICE Index<Rank> operator[](s64 number) const {
    Index<Rank> index{};
#pragma unroll
    for (int i = 1; i < Rank - 1; ++i) index[i] = sizes[i - 1].divmod(number);
    index[Rank - 1] = number;
    return index;
  }
};
