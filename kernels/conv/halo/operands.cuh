// What the two ways of driving the tensor cores have in common.
#pragma once

#include "ptx/mma.cuh"

// As matrix instructions leave them: for each 8 columns, columns 2*(lane%4) and the next, of rows lane/4 and lane/4 + 8.
using Sums = f32[Config::down][Config::columns / 2];
using Fragments = u32[Config::batch_steps][Config::down][4];

// B, in blocks of 8 by 8 values. A block is 8 pieces in a row, which run along K unless `Config::transposed`.
struct SharedMatrix {
  const char* data;
  u32 k_bytes, column_bytes;  // from one block to the next
  DEVICE u32 step_bytes() const { return 2 * k_bytes; }
};
