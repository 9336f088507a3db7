// The products of both halo kernels: a warpgroup adds A times B to a few accumulator tiles of 64 rows.
//
// A is read straight from the halo, where a tap is only an offset. Forward, rows are pixels and K is (tap, channel);
// backward weights is the reverse. generated.cuh includes wgmma.cuh or mma_sync.cuh, which define `multiply`.
//
// Config   Input                      f16 or bf16
//          m_tiles, columns           the accumulator tiles of a warpgroup, and their width
//          transposed                 whether K runs along the slots, as in backward weights
//          a_row_bytes, b_row_bytes   the swizzle of each operand: 16 to 128
#pragma once

#include "common/warp.cuh"
#include "conv/halo/load.cuh"

constexpr int warpgroup_threads = 128;

DEVICE u32 warp_in_warpgroup() { return threadIdx.x % warpgroup_threads / warp_size; }

// The shuffle puts it in a uniform register.
DEVICE s32 warpgroup_index() { return ptx::from_lane(threadIdx.x / warpgroup_threads, 0); }

// A warp has 16 rows of each tile. A lane has rows lane/4 and lane/4 + 8, and a pair of each 8 columns.
using Sums = f32[Config::m_tiles][Config::columns / 2];
constexpr int lane_rows = 2 * Config::m_tiles;
constexpr int lane_columns = Config::columns / 4;

template <typename S> DEVICE auto& sum_at(S& sums, int row, int column) {
  return sums[row / 2][column / 2 * 4 + row % 2 * 2 + column % 2];
}

// One step of 16 along K of an operand in `memory`, in the form that wgmma takes. Fields count in pieces: from bit 0
// the start, from 16 the leading distance, and from 32 the stride. So descriptors can be added up from parts.
//
// An operand is swizzled rows in groups of eight. The stride leads from one group to the next, and the leading distance
// to the rest of a row that does not fit. Transposed rows of a single piece have the two the other way round.
using Descriptor = u64;

// Step `s` multiplies `a + a_tiles[tile] + a_steps[s]` by `b + s * b_step`.
struct Operands {
  const Descriptor* a_tiles;
  const Descriptor* a_steps;
  Descriptor a;
  Descriptor b;
  u32 b_step;
};
