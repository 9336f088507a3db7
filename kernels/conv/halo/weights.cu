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
// Takes f16 and bf16, in any layout.
#include "conv/halo/multiply.cuh"

using SrcLoader = HaloLoader<Config::threads, decltype(Params::src)>;
using DstLoader = HaloLoader<Config::threads, decltype(Params::dst)>;

// A row of sums: where it goes in the partial sums, its input channel, and the columns that are of its group.
struct alignas(16) WeightsRow { s32 offset, channel, first_column, end_column; };

struct Team {
  s32 channel;                               // of its first column
  alignas(16) u32 pieces[8 * Config::down];  // where each 8 rows lie in the halo
  WeightsRow rows[64 * Config::down];
};

DEVICE void store(const Params& p, const Sums& sums, const Team& team, f32* partial, Channels inputs, Channels outputs) {
#pragma unroll
  for (int i = 0; i < 2 * Config::down; ++i) {
    const WeightsRow row = team.rows[i / 2 * 64 + lane_eight() / 2 * 16 + i % 2 * 8 + lane_index() / 4];
    const s32 first = outputs.first + team.channel;
    const s32 end = inputs.first + row.channel < inputs.end ? min(row.end_column, outputs.end - first) : 0;
#pragma unroll
    for (int j = 0; j < Config::columns / 4; ++j) {
      const s32 column = j / 2 * 8 + lane_index() % 4 * 2 + j % 2;
      const f32 sum = sums[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2];
      if (column >= row.first_column && column < end) partial[(first + column) * p.column_stride + row.offset] = sum;
    }
  }
}

// Shared memory holds the tables, then in each stage diff_dst and src.
extern "C" __global__ void __launch_bounds__(Config::threads, Config::blocks_per_sm)
conv_halo_weights(const __grid_constant__ Params p) {
  const Team& team = static_cast<const Team*>(p.teams)[threadIdx.x / team_threads];

  s32 member = blockIdx.x, set = p.slices.count.take_digit(member);
  const s32 input_cut = p.slices.inputs.cuts.take_digit(set), output_cut = p.slices.outputs.cuts.take_digit(set);
  const Channels inputs = p.slices.inputs.channels(set, input_cut), outputs = p.slices.outputs.channels(set, output_cut);
  const s32 members = p.slices.count.quotient(gridDim.x);

  const auto stage_at = [&](s32 stage) { return p.stages_at + stage * p.stage_bytes; };
  const auto load = [&](s32 tile, s32 stage) {
    if (tile < p.tiles.count) {
      const Spot origin = p.tiles.origin(tile);
      DstLoader(p.dst, memory + p.dst.table_at, origin, outputs).load(stage_at(stage), threadIdx.x);
      SrcLoader(p.src, memory + p.src.table_at, origin, inputs).load(stage_at(stage) + p.src_at, threadIdx.x);
    }
    ptx::end_copy_group();
  };

  copy_tables(p.tables, p.table_bytes);
  const u32 columns_at = p.dst.piece_at(team.channel / 8), lane_at = p.src_at + lane_index() % 8 * p.src.slot_bytes;
  u32 pieces[Config::down];
#pragma unroll
  for (int down = 0; down < Config::down; ++down) pieces[down] = team.pieces[8 * down + lane_eight()];
  ptx::end_copy_group(), await_loads(), __syncthreads();

  // The first rounds only load. Each later one refills the stage that the round before it multiplied.
  Sums sums = {};
  constexpr int lead = Config::stages - 1;
  for (s32 tile = member - lead * members, stage = 0; tile < p.tiles.count; tile += members) {
    if (tile >= 0) await_loads<lead - 1>(), __syncthreads();
    load(tile + lead * members, stage);
    stage = stage == lead ? 0 : stage + 1;
    if (tile < 0) continue;
    u32 rows[Config::down];
#pragma unroll
    for (int down = 0; down < Config::down; ++down) rows[down] = stage_at(stage) + lane_at + pieces[down];
    const SharedMatrix diff_dst = {stage_at(stage) + columns_at, 16 * Config::b_row_bytes, u32(p.dst.sheet_bytes)};
    multiply(sums, rows, p.src.swizzle, reinterpret_cast<const Batch*>(memory), p.batches, diff_dst);
  }
  store(p, sums, team, p.partials + member * p.split_stride + input_cut * p.slices.inputs.in_cut, inputs, outputs);
}
