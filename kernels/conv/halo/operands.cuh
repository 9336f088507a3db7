// What the two ways of driving the tensor cores have in common.
#pragma once

#include "conv/halo/load.cuh"
#include "ptx/mma.cuh"

// As matrix instructions leave them: for each 8 columns, columns 2*(lane%4) and the next, of rows lane/4 and lane/4 + 8.
using Sums = f32[Config::down][Config::columns / 2];
using Fragments = u32[Config::batch_steps][Config::down][4];

// B in `memory`, as swizzled rows of `Config::b_row_bytes`. If `Config::transposed`, each k has a row in each sheet of
// the columns. Otherwise each column has a row of one piece, and a sheet is half a step of K.
struct SharedMatrix { u32 at, step_bytes, sheet_bytes; };
