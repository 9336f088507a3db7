// The products of both halo kernels: a team of four warps adds A times B to `Config::down` tiles of 64 rows.
//
// A is read straight from the halo, where a tap is only an offset. Forward, rows are pixels and K is (tap, channel);
// backward weights, which is `Config::transposed`, is the reverse. conv/halo/by_*.cuh have `multiply` for each kind of
// tensor core.
#pragma once

#include "common/warp.cuh"
#include "conv/halo/load.cuh"

constexpr int team_threads = 128;

DEVICE u32 team_warp() { return threadIdx.x % team_threads / warp_size; }

// A warp has 16 rows of each tile. A lane has rows lane/4 and lane/4 + 8, and a pair of each 8 columns.
using Sums = f32[Config::down][Config::columns / 2];

// One step of 16 along K of an operand in `memory`, in the form that wgmma takes. Fields count in pieces: from bit 0
// the start, from 16 the leading distance, and from 32 the stride. So descriptors can be added up from parts.
//
// An operand is swizzled rows in groups of eight. The stride leads from one group to the next, and the leading distance
// to the rest of a row that does not fit. Transposed rows of a single piece have the two the other way round.
using Descriptor = u64;

// Step `s` multiplies `a_tiles[tile] + a_steps[s]` by `b + s * b_step`.
struct Operands {
  const Descriptor *a_tiles, *a_steps;
  Descriptor a, b;  // the first is added to every A
  u32 b_step;
};
