// Depthwise wgrad on tensor cores, for f16 and bf16 with strides of 1.
//
// For one channel and one row of taps, the product of src's columns (transposed) with diff_dst's, over the 16 strips of
// a tile, has every pair of columns. A tap's gradient is the sum of one of its diagonals.
//
// A block takes every `p.splits`-th tile of its channels. The warp that owns a channel adds each tile's diagonals to
// the channel's table, in a fixed order.
//
// Beside what conv/toeplitz/tile.cuh and conv/repair_weights.cuh list:
// Config  first_group, groups: of diagonals; has_bias; overlaps: whether a tile is fetched during the one before
// Params  input is src; diff_dst, output_prefetch; tiles, splits: the tiles of a channel, and the blocks that share
//         output and bias, by (split, channel): partial sums, or with one split the gradients; taps: TapSteps of output
#include "conv/repair_weights.cuh"
#include "conv/toeplitz/loads.cuh"
#include "ptx/global.cuh"
#include "ptx/hints.cuh"
#include "ptx/mma.cuh"
#include "ptx/packed.cuh"
#include "ptx/shared.cuh"
#include "ptx/warp.cuh"

// Diagonal 8*b + m - n pairs column m of src's chunk b with column n of diff_dst. They are kept in groups of eight,
// from group `Config::first_group`. The table has [kd][kh][group][8] sums, and each kd is padded to four groups. Then
// come the sums of diff_dst, for each two columns of the strips.
constexpr int slice_groups = Config::kernel_h * Config::groups;
constexpr int slice_sums = ceil_div(slice_groups, 4) * warp_size;
constexpr int bias_sums = Config::kernel_d * slice_sums;
static_assert(Config::table_bytes >= 4 * (bias_sums + 4));

constexpr int chunk_pairs = ceil_div(Config::reach, 2);
using Gradients = u32[Config::rows][2];
using Products = f32[4 * chunk_pairs];  // for each chunk, m = lane/4 and n = 2*(lane%4) and the next

// This lane's share of diagonal (m - n) % 8 of a group.
DEVICE f32 share_of_group(const Products& products, int group) {
  const int diagonal = lane_index() / 4 - lane_index() % 4 * 2;
  const auto of_chunk = [&](int b, int odd) { return b >= 0 && b < Config::reach ? products[2 * b + odd] : 0.0f; };
  const f32 even = diagonal >= 0 ? of_chunk(group, 0) : of_chunk(group + 1, 0);
  const f32 odd = diagonal >= 1 ? of_chunk(group, 1) : of_chunk(group + 1, 1);
  return even + ptx::from_lane(odd, lane_index() + 4);
}

// Adds up the shares of four groups. Each exchange halves the groups that a lane has, until it is left with lane%4.
DEVICE void add_groups(const f32 (&shares)[4], u32 address) {
  const int lane = lane_index();
  const bool odd = lane & 1;
  const bool upper = lane & 2;
  const int neighbour = odd ? lane - 9 + warp_size : lane + 9;
  const f32 low = (odd ? shares[1] : shares[0]) + ptx::from_lane(odd ? shares[0] : shares[1], neighbour);
  const f32 high = (odd ? shares[3] : shares[2]) + ptx::from_lane(odd ? shares[2] : shares[3], neighbour);
  const f32 sum = (upper ? high : low) + ptx::from_lane_xor(upper ? low : high, 18);
  ptx::shared_at<f32>(address + 4 * (lane % 4 * 8 + (lane / 4 - lane % 4 * 2 & 7))) += sum;
}

DEVICE void add_slice(const Params& p, const Reader& reader, u32 turn, int kd, const Gradients& gradients) {
  const u32 sums = slot_address(p, turn, warp_index()) + 4 * kd * slice_sums;
  Products products[Config::kernel_h] = {};  // only `Config::rows` of them are alive at a time
  f32 shares[4] = {};
#pragma unroll
  for (int row = 0; row < input_rows; ++row) {
#pragma unroll
    for (int pair = 0; pair < chunk_pairs; ++pair) {
      if (row < Config::first_row || row >= Config::end_row) continue;
      u32 inputs[4];
      ptx::load_matrices<true>(inputs, reader.chunk(turn, kd, 2 * pair, row));
#pragma unroll
      for (int r = 0; r < Config::rows; ++r) {
        if (row < r || row - r >= Config::kernel_h) continue;
        ptx::mma_chunks<Data>(&products[row - r][4 * pair], inputs, gradients[r]);
      }
    }
    const int kh = row - (Config::rows - 1);  // the row of taps that is now complete
#pragma unroll
    for (int group = 0; group < Config::groups; ++group) {
      if (kh < 0) continue;
      const int number = kh * Config::groups + group;
      shares[number % 4] = share_of_group(products[kh], Config::first_group + group);
      if (number % 4 == 3 || number == slice_groups - 1) add_groups(shares, sums + number / 4 * 4 * warp_size);
    }
  }
}

DEVICE void add_bias(u32 slot, const Gradients& gradients) {
  const u32 one = ptx::round_pair<Data>(1, 1);
  const u32 ones[4] = {one, one, one, one};
  f32 sums[4] = {};
#pragma unroll
  for (int r = 0; r < Config::rows; ++r) ptx::mma_chunks<Data>(sums, ones, gradients[r]);
  if (lane_index() < 4) ptx::shared_at<f32>(slot + 4 * (bias_sums + lane_index())) += sums[0] + sums[1];
}

DEVICE void add_channel(const Params& p, const Reader& reader, u32 turn) {
  const u32 slot = slot_address(p, turn, warp_index());
  const u32 strips = slot + p.strips_offset + lane_index() * chunk_bytes;
  Gradients gradients;
#pragma unroll
  for (int r = 0; r + 1 < Config::rows; r += 2) {
    u32 two_rows[4];
    ptx::load_matrices<true>(two_rows, strips + r * strips_row_bytes);
#pragma unroll
    for (int i = 0; i < 4; ++i) gradients[r + i / 2][i % 2] = two_rows[i];
  }
  constexpr int last = Config::rows - 1;
  if constexpr (last % 2 == 0) ptx::load_matrices<true>(gradients[last], strips + last * strips_row_bytes);
  if constexpr (Config::has_bias) add_bias(slot, gradients);
#pragma unroll 1
  for (int kd = 0; kd < Config::kernel_d; ++kd) add_slice(p, reader, turn, kd, gradients);
}

using StripRun = Run<Config::output_mode, Config::rows, Config::rows, strips_row_bytes>;

DEVICE void fetch_strips(const Params& p, const Tile& tile, s32 first, StripRun& run) {
  const OutputColumn column = group_column(p, tile, first);
  const Data* next = &p.diff_dst[column.top];
  run.count = Config::rows;
  run.offset = group_strip_offset(p, first);
  run.fetch(p, tile, p.output_steps.channel, [&](int r) {
    const Row row = {next, r < column.rows};
    next = next_row(p, next);
    return row;
  });
}

DEVICE void load_strips(const Params& p, const Tile& tile, s32 first) {
#pragma unroll 1
  for (StripRun run; first < tile_strips && takes_part(first, tile_strips); first += lane_groups) {
    fetch_strips(p, tile, first, run);
    run.store(p);
  }
}

// If `Config::overlaps`, the first round of `planes` is already on its way.
DEVICE void load_tile(const Params& p, const Tile& tile, const PlaneRun& planes) {
  constexpr s32 rest = Config::overlaps ? lane_groups : 0;
  StripRun strips;
  if constexpr (Config::overlaps) fetch_strips(p, tile, 0, strips);
  __syncthreads();  // all have finished with the tile before
  if (Config::overlaps && takes_part(0, p.runs)) planes.store(p);
  load_planes(p, tile, rest);
  if (Config::overlaps && takes_part(0, tile_strips)) strips.store(p);
  load_strips(p, tile, rest);
}

using Result = decltype(Params::output)::Type;

DEVICE Result* result_at(const Params& p, s32 split, u32 channel, Dhw tap) {
  Result* const top = ptx::advance(&p.output[{split, channel}], p.taps.offset(tap.d, tap.w), 1);
  return ptx::advance(top, tap.h, p.taps.steps.h);
}

// Stores the taps of one channel that share their kd and kw, and returns whether one of them is NaN.
DEVICE bool store_column(const Params& p, s32 split, u32 channel, u32 slot, s32 kd, s32 kw) {
  const u32 diagonal = kw - p.skipped_columns - 8 * Config::first_group;
  const bool kept = diagonal < 8 * Config::groups;  // other taps meet only padding
  bool met_nan = false;
#pragma unroll
  for (int kh = 0; kh < Config::kernel_h; ++kh) {
    const f32 sum = kept ? ptx::shared_at<f32>(slot + 4 * (kd * slice_sums + kh * 8 * Config::groups + diagonal)) : 0;
    *result_at(p, split, channel, {kd, kh, kw}) = narrow<Result>(sum);
    met_nan |= is_nan(sum);
  }
  return met_nan;
}

// The zeros that fill a tile of diff_dst meet real pixels of src.
DEVICE void repair_sums(const Params& p, bool met_nan) {
  s32 split = ptx::kept(blockIdx.x);  // afresh, so that the mainloop holds no registers for this
  const s32 first_channel = p.channel_tiles.divmod(split) * Config::channels;
  const repair::Range channels = {first_channel, min(first_channel + Config::channels, p.channels)};
  const auto sum_at = [&](s32 channel, s32, Dhw tap) { return result_at(p, split, channel, tap); };
  constexpr u32 columns = 8 * tile_strips;
  const auto locate = [&](s32 tile, u32 i, Index<5>& out) {
    const OutputColumn column = output_column(p, tile_at(p, 0, tile), i % columns / 8, 0, i % 8);
    out = column.top;
    out[3] += i / columns * dilation(p.h);
    return s32(i / columns) < column.rows;
  };
  repair::stored_weights(p, met_nan, channels, channels, sum_at,
                         {split, p.splits, p.tiles, columns * Config::rows}, locate);
}

extern "C" __global__ void __launch_bounds__(Config::threads, Config::occupancy)
conv_toeplitz_weights(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  s32 split = blockIdx.x;
  const s32 first_channel = p.channel_tiles.divmod(split) * Config::channels;
  Tile tile = tile_at(p, first_channel, split);
  PlaneRun planes;
  if constexpr (Config::overlaps) fetch_planes(p, tile, 0, planes);
  clear_zeros(p);
  for_each_thread<Config::channels * Config::table_bytes / chunk_bytes>([&](u32 i) {
    ptx::shared_at<uint4>(channel_address(p, i % Config::channels) + i / Config::channels * chunk_bytes) = {};
  });

#pragma unroll 1
  for (s32 number = split; number < p.tiles; number += p.splits) {
    load_tile(p, tile, planes);
    const Reader reader(p, tile, lane_index() / 16 * 8 + lane_index() % 8, lane_index() / 8 % 2);
    await_tile();
    const bool more = number + p.splits < p.tiles;
    if (more && threadIdx.x == 0) {
      const s32 among_all = number * p.channel_tiles.value + first_channel / Config::channels;
      prefetch_next_wave(p.diff_dst.data, p.output_prefetch, among_all);
    }
    // Loads hold up the ldmatrix behind them, so they start only once the tensor cores have work.
    if constexpr (Config::overlaps) add_channel(p, reader, 0);
    if (more) {
      tile = tile_at(p, first_channel, number + p.splits);
      if constexpr (Config::overlaps) fetch_planes(p, tile, 0, planes);
    } else {
      planes = {};  // or the compiler keeps the old ones through all of `load_tile`
    }
#pragma unroll 1
    for (u32 turn = Config::overlaps; turn < turns; ++turn) add_channel(p, reader, turn);
  }

  __syncthreads();
  bool met_nan = false;
  for_each_thread<Config::channels * Config::kernel_d * Config::kernel_w>([&](u32 number) {
    const u32 kw = number % Config::kernel_w;
    const u32 kd = number / Config::kernel_w % Config::kernel_d;
    const u32 within = number / Config::kernel_w / Config::kernel_d;
    const u32 channel = first_channel + within;
    const u32 slot = channel_address(p, within);
    if (channel >= p.channels) return;
    met_nan |= store_column(p, split, channel, slot, kd, kw);
    if (Config::has_bias && kd + kw == 0) {
      const f32* const sums = &ptx::shared_at<f32>(slot) + bias_sums;
      p.bias.write({split, channel}, sums[0] + sums[1] + sums[2] + sums[3]);
    }
  });
  repair_sums(p, met_nan);
}
