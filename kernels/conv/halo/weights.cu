// Backward-weights convolution on tensor cores, from a halo of src in shared memory: for groups, few channels, and
// dense layers with few enough weights to stay in registers.
//
//   diff_weights[oc, tap, ic] = sum over pixels of  src[pixel + offset(tap), ic] * diff_dst[pixel, oc]
//
// Rows are (tap, ic), columns are oc, and K is the pixels of a tile, in runs of eight along W. A block keeps one slice
// of the channels, and each of its teams keeps some rows and columns of that. They all work through the same tiles,
// in a ring of stages. At the end, the block writes one of the partial sums that conv/sum_weights.cu adds up; what
// lies between the groups of a pack is dropped.
//
// Where a tile overhangs diff_dst, its zeros meet real pixels of src, so sums that turn out NaN are repaired.
//
// Takes f16 and bf16, in any layout.
#include "conv/repair_weights.cuh"
#include "generated.cuh"
#include "ptx/copy.cuh"
#include "ptx/warp.cuh"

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
  for (int i = 0; i < 2 * Config::down; ++i) {
    const WeightsRow row = rows[i / 2 * 64 + 16 * team_warp() + i % 2 * 8 + lane_index() / 4];
    const s32 end = inputs.first + row.channel < inputs.end ? min(row.end_column, outputs.end - outputs.first) : 0;
#pragma unroll
    for (int j = 0; j < Config::columns / 4; ++j) {
      const s32 column = j / 2 * 8 + lane_index() % 4 * 2 + j % 2;
      const f32 sum = sums[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2];
      const bool exists = column >= row.first_column && column < end;
      if (exists) partial[column * p.column_stride + row.offset] = sum;
      met_nan |= exists & is_nan(sum);
    }
  }
  return met_nan;
}

DEVICE void repair_sums(const Params& p, bool met_nan, s32 member, s32 members, Channels inputs, Channels outputs) {
  const auto sum_at = [&](s32 oc, s32 ic, Dhw tap) {
    const s64 number = (tap.d * p.window.h.kernel + tap.h) * p.window.w.kernel + tap.w;
    const s64 in_column = number * p.filter.group_ic.value + p.filter.group_ic.remainder(ic);
    return p.partials + member * p.split_stride + oc * p.column_stride + in_column;
  };
  const Spot size = p.tiles.size;
  const auto locate = [&](s32 tile, u32 i, Index<5>& out) {
    const Spot origin = p.tiles.origin(tile), sizes = p.dst.sizes;
    const u32 line = i / size.w, plane = line / size.h;
    out = {origin.n + plane / size.d, 0, origin.d + plane % size.d, origin.h + line % size.h, origin.w + i % size.w};
    return out[0] < sizes.n && out[2] < sizes.d && out[3] < sizes.h && out[4] < sizes.w;
  };
  repair::stored_weights(p, met_nan, {outputs.first, outputs.end}, {inputs.first, inputs.end}, sum_at,
                         {member, members, p.tiles.count, size.n * size.d * size.h * size.w}, locate);
}

// Shared memory holds the tables, then in each stage diff_dst and src.
extern "C" __global__ void __launch_bounds__(Config::threads, Config::blocks_per_sm)
conv_halo_weights(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  constexpr int teams = Config::threads / team_threads, lead = Config::stages - 1;
  const s32 team = ptx::from_lane(threadIdx.x / team_threads, 0);  // the shuffle puts it in a uniform register
  const s32 first_tile = team % Config::row_teams * Config::down;
  const s32 first_column = team / Config::row_teams * Config::columns;

  s32 member = blockIdx.x, set = p.slices.count.divmod(member);
  const s32 input_cut = p.slices.inputs.cuts.divmod(set), output_cut = p.slices.outputs.cuts.divmod(set);
  const Channels inputs = p.slices.inputs.channels(set, input_cut);
  const Channels outputs = p.slices.outputs.channels(set, output_cut);
  const s32 members = p.slices.count.quotient(gridDim.x);

  const auto stage_at = [&](s32 stage) -> u32 { return p.stages_at + stage * p.stage_bytes; };
  const auto load = [&](s32 tile, s32 stage) {
    if (tile < p.tiles.count) {
      const Spot origin = p.tiles.origin(tile);
      DstLoader(p.dst, memory + p.dst.table_at, origin, outputs).load(stage_at(stage), threadIdx.x);
      SrcLoader(p.src, memory + p.src.table_at, origin, inputs).load(stage_at(stage) + p.src_at, threadIdx.x);
    }
    ptx::end_copy_group();
  };

  copy_tables(p.tables, p.table_bytes);
  ptx::end_copy_group(), ptx::await_copy_groups<0>(), __syncthreads();

  // The first rounds only load. Each later one refills the stage that the round before it multiplied. The teams do
  // that at different times, so that the tensor cores always have work.
  Sums sums = {};
  for (s32 tile = member - lead * members, stage = 0; tile < p.tiles.count; tile += members) {
    if (tile >= 0) ptx::await_copy_groups<lead - 1>(), publish_to_tensor_cores(), __syncthreads();
    const s32 next = stage == lead ? 0 : stage + 1, steps = tile >= 0 ? p.steps : 0;
    const s32 pause = steps * team / (lead == 1 ? teams + 1 : max(teams - 1, 1));  // two stages leave a load less time
    const Descriptor src = (stage_at(next) + p.src_at) / piece_bytes;
    const Descriptor diff_dst = p.b + (stage_at(next) + p.dst.piece_at(first_column / 8)) / piece_bytes;
    const Operands operands = {p.a_tiles.at + first_tile, p.a_steps.at, src, diff_dst, Config::b_row_bytes};
    if (teams > 1) multiply(sums, operands, 0, pause);
    load(tile + lead * members, stage);
    multiply(sums, operands, pause, steps);
    stage = next;
  }
  f32* const partial = p.partials + member * p.split_stride + input_cut * p.slices.inputs.in_cut;
  const WeightsRow* const rows = static_cast<const WeightsRow*>(p.rows) + 64 * first_tile;
  const bool met_nan = store(p, sums, rows, partial, inputs, {outputs.first + first_column, outputs.end});
  if (p.overhangs) repair_sums(p, met_nan, member, members, inputs, outputs);
}
