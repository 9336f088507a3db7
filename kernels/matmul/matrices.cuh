// A factor of matmul/skinny.cu. primdesc/ops/matmul/cuda/skinny.py fills this struct.
#pragma once

#include "common/types.cuh"

// A batch of matrices, each of which has `lines` rows or columns of the product by the terms of its sums.
template <typename T> struct Matrices {
  const T* data;
  s64 batch_stride;  // in elements
  s32 lines;
  s32 line_bytes;
  alignas(8) s32 term_bytes;
};
