// A pointer to a slice of an argument. It stands in for a plain pointer among the Params of the map kernels.
#pragma once

#include "common/types.cuh"

template <typename T> struct OffsetPointer {
  T* argument;
  s64 offset;  // in elements

  DEVICE operator T*() const { return argument + offset; }
};
