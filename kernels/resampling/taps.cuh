// The entries of the tables that primdesc/ops/resampling/cuda.py makes for each spatial axis.
#pragma once

#include "common/types.cuh"

// For an index of dst: it blends `first` of src, and with `weight` the element after it.
// An element whose weight is 0 must not be read: it may be NaN, or past the end.
struct Tap {
  s64 first;
  f64 weight;

  template <typename Math> DEVICE Math weight_of(s64 index) const { return Math(index == first ? 1 - weight : weight); }
};

// For an index of src: the indices of dst that read it.
struct Readers {
  s64 begin, end;
};
