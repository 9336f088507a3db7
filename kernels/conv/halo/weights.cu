// Backward-weights convolution on tensor cores, from a halo of src in shared memory: for groups, few channels, and
// dense layers with few enough weights to stay in registers. Takes f16 and bf16, in any layout.
//
//   diff_weights[oc, tap, ic] = sum over pixels of  src[pixel + offset(tap), ic] * diff_dst[pixel, oc]
//
// Rows are (tap, ic), columns are oc, and K is the pixels of a tile, in runs of eight along W. A block keeps one slice
// of the channels and one split of K, and each of its warpgroups keeps some rows and columns of that. They all work
// through the same tiles, in a ring of stages. gemm/split_k.cu adds up the splits; what lies between the groups of
// a pack is dropped. Where a tile overhangs diff_dst, its zeros meet real pixels of src, so NaN sums are repaired.
//
// Config   threads, blocks_per_sm, stages, and those of mma.cuh
//          m_warpgroups                       those that share out the rows; the rest share out the columns
// Params   src, dst, tiles, slices            the two halos, and how pixels and channels are cut up
//          steps, a_tiles, a_steps, b         the products of a tile
//          partials, split_stride, column_stride, rows      the partial sums, and where each row goes in them
//          tables, table_bytes, stages_at, stage_bytes, src_at      shared memory: tables, then stages of dst and src
//          overhangs, and those of conv/repair_weights.cuh
#include "conv/repair_weights.cuh"
#include "generated.cuh"

using SrcLoader = HaloLoader<Config::threads, decltype(Params::src)>;
using DstLoader = HaloLoader<Config::threads, decltype(Params::dst)>;

// A row of sums: where it goes in the partial sums, its input channel, and the columns that are of its group.
struct alignas(16) WeightsRow { s32 offset, channel, first_column, end_column; };

// Returns whether one of the sums was NaN.
DEVICE bool store(const Params& p, const Sums& sums, const WeightsRow* rows, f32* partial, Channels inputs,
                  Channels outputs) {
  partial += outputs.first * p.column_stride;
  bool met_nan = false;
#pragma unroll
  for (int i = 0; i < lane_rows; ++i) {
    const WeightsRow row = rows[i / 2 * 64 + 16 * warp_in_warpgroup() + i % 2 * 8 + lane_index() / 4];
    const s32 end = inputs.first + row.channel < inputs.end ? min(row.end_column, outputs.end - outputs.first) : 0;
#pragma unroll
    for (int j = 0; j < lane_columns; ++j) {
      const s32 column = j / 2 * 8 + lane_index() % 4 * 2 + j % 2;
      const f32 sum = sum_at(sums, i, j);
      const bool exists = column >= row.first_column && column < end;
      if (exists) partial[column * p.column_stride + row.offset] = sum;
      met_nan |= exists & is_nan(sum);
    }
  }
  return met_nan;
}

DEVICE void repair_sums(const Params& p, bool met_nan, s32 split, s32 splits, Channels inputs, Channels outputs) {
  const auto stored_at = [&](s32 oc, s32 ic, Dhw tap) {
    const s64 number = (tap.d * p.window.h.kernel + tap.h) * p.window.w.kernel + tap.w;
    const s64 in_column = number * p.filter.group_ic.value + p.filter.group_ic.remainder(ic);
    return p.partials + split * p.split_stride + oc * p.column_stride + in_column;
  };
  const Coord size = p.tiles.size;
  const auto locate = [&](s32 tile, u32 i, Index<5>& out) {
    const Coord origin = p.tiles.origin(tile);
    const Coord sizes = p.dst.sizes;
    const u32 line = i / size.w;
    const u32 plane = line / size.h;
    out = {origin.n + plane / size.d, 0, origin.d + plane % size.d, origin.h + line % size.h, origin.w + i % size.w};
    return out[0] < sizes.n && out[2] < sizes.d && out[3] < sizes.h && out[4] < sizes.w;
  };
  repair::stored_weights(p, met_nan, {outputs.first, outputs.end}, {inputs.first, inputs.end}, stored_at,
                         {split, splits, p.tiles.count, size.n * size.d * size.h * size.w}, locate);
}

extern "C" __global__ void __launch_bounds__(Config::threads, Config::blocks_per_sm)
conv_halo_weights(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  constexpr int warpgroups = Config::threads / warpgroup_threads;
  constexpr int lead = Config::stages - 1;
  const s32 warpgroup = warpgroup_index();
  const s32 first_tile = warpgroup % Config::m_warpgroups * Config::m_tiles;
  const s32 first_column = warpgroup / Config::m_warpgroups * Config::columns;

  s32 split = blockIdx.x;
  s32 set = p.slices.count.divmod(split);
  const s32 input_cut = p.slices.inputs.cuts.divmod(set);
  const s32 output_cut = p.slices.outputs.cuts.divmod(set);
  const Channels inputs = p.slices.inputs.channels(set, input_cut);
  const Channels outputs = p.slices.outputs.channels(set, output_cut);
  const s32 splits = p.slices.count.quotient(gridDim.x);

  const auto stage_at = [&](s32 stage) -> u32 { return p.stages_at + stage * p.stage_bytes; };
  const auto load = [&](s32 tile, s32 stage) {
    if (tile < p.tiles.count) {
      const Coord origin = p.tiles.origin(tile);
      DstLoader(p.dst, memory + p.dst.table_at, origin, outputs).load(stage_at(stage), threadIdx.x);
      SrcLoader(p.src, memory + p.src.table_at, origin, inputs).load(stage_at(stage) + p.src_at, threadIdx.x);
    }
    ptx::end_copy_group();
  };

  copy_tables(p.tables, p.table_bytes);
  ptx::await_copy_groups<0>();
  __syncthreads();

  // The first rounds only load. Each later one refills the stage that the round before it multiplied. The warpgroups
  // do that at different times, so that the tensor cores always have work. Two stages leave a load less time.
  Sums sums = {};
  s32 stage = 0;
  for (s32 tile = split - lead * splits; tile < p.tiles.count; tile += splits) {
    if (tile >= 0) {
      await_operands<lead - 1>();
      __syncthreads();
    }
    const s32 next = stage == lead ? 0 : stage + 1;
    const s32 steps = tile >= 0 ? p.steps : 0;
    const s32 pause = steps * warpgroup / (lead == 1 ? warpgroups + 1 : max(warpgroups - 1, 1));
    const Descriptor src = (stage_at(next) + p.src_at) / piece_bytes;
    const Descriptor diff_dst = p.b + (stage_at(next) + p.dst.piece_at(first_column / 8)) / piece_bytes;
    const Operands operands = {p.a_tiles.at + first_tile, p.a_steps.at, src, diff_dst, Config::b_row_bytes};
    if (warpgroups > 1) multiply(sums, operands, 0, pause);
    load(tile + lead * splits, stage);
    multiply(sums, operands, pause, steps);
    stage = next;
  }
  f32* const partial = p.partials + split * p.split_stride + input_cut * p.slices.inputs.in_cut;
  const WeightsRow* const rows = static_cast<const WeightsRow*>(p.rows) + 64 * first_tile;
  const bool met_nan = store(p, sums, rows, partial, inputs, {outputs.first + first_column, outputs.end});
  if (p.overhangs) repair_sums(p, met_nan, split, splits, inputs, outputs);
}
