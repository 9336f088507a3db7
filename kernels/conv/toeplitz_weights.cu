// The gradient of depthwise weights on tensor cores, for f16 and bf16 with strides of 1.
//
// For one channel and one row of taps, the product of src's columns (transposed) with diff_dst's, over the 16 strips of
// a tile, has every pair of columns. A tap's gradient is the sum of one of its diagonals.
//
// A block takes every `p.splits`-th tile of its channels. The warp that owns a channel adds each tile's diagonals to
// the channel's table, in a fixed order. `p.output` and `p.bias` go by (split, channel), and are partial sums, or
// with one split the gradients themselves. `p.input` is src.
#include "conv/toeplitz_moves.cuh"

// Diagonal 8*b + m - n pairs column m of src's chunk b with column n of diff_dst. They are kept in groups of eight,
// from group `Config::first_group`. The table has [kd][kh][group][8] sums, and each kd is padded to four groups. Then
// come the sums of diff_dst, for each two columns of the strips.
constexpr int slice_groups = Config::kernel_h * Config::groups, slice_sums = (slice_groups + 3) / 4 * warp_size;
constexpr int bias_sums = Config::kernel_d * slice_sums, table_sums = bias_sums + 4;
static_assert(Config::table_bytes >= 4 * table_sums);

constexpr int chunk_pairs = (Config::reach + 1) / 2;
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
DEVICE void add_groups(const f32 (&shares)[4], f32* sums) {
  const int lane = lane_index();
  const bool odd = lane & 1, upper = lane & 2;
  const int neighbour = odd ? lane - 9 + warp_size : lane + 9;
  const f32 low = (odd ? shares[1] : shares[0]) + ptx::from_lane(odd ? shares[0] : shares[1], neighbour);
  const f32 high = (odd ? shares[3] : shares[2]) + ptx::from_lane(odd ? shares[2] : shares[3], neighbour);
  sums[lane % 4 * 8 + (lane / 4 - lane % 4 * 2 & 7)] += (upper ? high : low) + ptx::from_lane_xor(upper ? low : high, 18);
}

DEVICE void add_slice(const Params& p, const Tile& tile, const Strip& strip, int slot, int kd,
                      const u32 (&gradients)[Config::rows][2]) {
  f32* const sums = &ptx::shared_at<f32>(slot_address(p, slot)) + kd * slice_sums;
  Products products[Config::kernel_h] = {};  // only `Config::rows` of them are alive at a time
  f32 shares[4] = {};
#pragma unroll
  for (int row = 0; row < input_rows; ++row) {
    if (!skips_row(p, tile, row)) {
#pragma unroll
      for (int pair = 0; pair < chunk_pairs; ++pair) {
        const bool whole = 2 * pair + 1 < Config::reach;
        const u32 chunk = column_of(p, tile, strip, slot, kd, 2 * pair + whole * lane_index() / 16).chunk(row);
        u32 four[4] = {}, two[2];
        if (whole) ptx::load_chunks<true>(four, chunk);
        else ptx::load_chunks<true>(two, chunk), four[0] = two[0], four[1] = two[1];
        const u32 inputs[4] = {four[0], four[2], four[1], four[3]};
#pragma unroll
        for (int r = 0; r < Config::rows; ++r) {
          if (row < r || row - r >= Config::kernel_h) continue;
          ptx::mma_chunks<Data>(&products[row - r][4 * pair], inputs, gradients[r]);
        }
      }
    }
    const int kh = row - (Config::rows - 1);  // the row of taps that is now complete
#pragma unroll
    for (int group = 0; group < Config::groups; ++group) {
      if (kh < 0) continue;
      const int number = kh * Config::groups + group;
      shares[number % 4] = share_of_group(products[kh], Config::first_group + group);
      if (number % 4 == 3 || number == slice_groups - 1) add_groups(shares, sums + number / 4 * warp_size);
    }
  }
}

DEVICE void add_bias(const Params& p, int slot, const u32 (&gradients)[Config::rows][2]) {
  const u32 one = ptx::round_pair<Data>(1, 1), ones[4] = {one, one, one, one};
  f32 sums[4] = {};
#pragma unroll
  for (int r = 0; r < Config::rows; ++r) ptx::mma_chunks<Data>(sums, ones, gradients[r]);
  if (lane_index() < 4) ptx::shared_at<f32>(slot_address(p, slot) + 4 * (bias_sums + lane_index())) += sums[0] + sums[1];
}

DEVICE void add_channel(const Params& p, const Tile& tile, const Strip& strip, int slot) {
  const u32 strips = slot_address(p, slot) + p.strips_offset + lane_index() % tile_strips * chunk_bytes;
  u32 gradients[Config::rows][2];
#pragma unroll
  for (int r = 0; r < Config::rows; ++r) ptx::load_chunks<true>(gradients[r], strips + r * strips_row_bytes);
  if constexpr (Config::has_bias) add_bias(p, slot, gradients);
#pragma unroll 1
  for (int kd = 0; kd < Config::kernel_d; ++kd) add_slice(p, tile, strip, slot, kd, gradients);
}

template <int Pass> DEVICE void load_strips(const Params& p, const Tile& tile) {
  for_each_strip(p, tile, [&](const OutputColumn& column, s32 offset) {
    load_rows<Config::rows, strips_row_bytes, Config::output_vectors, Pass>(
        p, tile, &p.diff_dst[column.top], p.output_steps, column.rows * dilation(p.h), offset, Config::rows,
        [&](int r) { return r * dilation(p.h); });
  });
}

// This block's sum for one tap, without the zeros that fill a tile, which turn an infinity in src into a NaN.
DEVICE f32 sum_pixel_by_pixel(const Params& p, s32 channel_tile, s32 split, s32 channel, const Dhw& tap) {
  f32 sum = 0;
#pragma unroll 1
  for (s32 number = split; number < p.tiles; number += p.splits) {
    const Tile tile = tile_at(p, channel_tile, number);
#pragma unroll 1
    for (int i = 0; i < tile_strips * 8; ++i) {
      const OutputColumn column = output_column(p, tile, i / 8, channel, i % 8);
      Index<5> out = column.top;
      const auto source = [](const TileAxis& axis, s32 output, s32 k) { return source_of(axis, Span{output}, k); };
      const u32 z = source(p.d, out[2], tap.d), x = source(p.w, out[4], tap.w);
#pragma unroll 1
      for (int r = 0; r < column.rows; ++r, out[3] += dilation(p.h)) {
        const u32 y = source(p.h, out[3], tap.h);
        if (z >= p.d.input_size || y >= p.h.input_size || x >= p.w.input_size) continue;
        sum = fma(p.input.read<f32>({out[0], channel, z, y, x}), p.diff_dst.read<f32>(out), sum);
      }
    }
  }
  return sum;
}

DEVICE void store_sums(const Params& p, s32 channel_tile, s32 split, int slot) {
  const s32 channel = channel_tile * Config::channels + slot_channel(slot);
  if (channel >= p.channels) return;
  if (Config::has_bias && lane_index() == 0) {
    const f32* const sums = &ptx::shared_at<f32>(slot_address(p, slot)) + bias_sums;
    p.bias.write({split, channel}, sums[0] + sums[1] + sums[2] + sums[3]);
  }
#pragma unroll 1
  for (s32 number = lane_index(); number < Config::kernel_d * Config::kernel_h * Config::kernel_w; number += warp_size) {
    const Dhw tap = tap_at<Config::kernel_w>(number);
    const u32 diagonal = tap.w - p.skipped_columns - 8 * Config::first_group;  // other taps meet only padding
    const s32 at = tap.d * slice_sums + tap.h * 8 * Config::groups + diagonal;
    f32 sum = diagonal < 8 * Config::groups ? ptx::shared_at<f32>(slot_address(p, slot) + 4 * at) : 0;
    if (sum != sum) sum = sum_pixel_by_pixel(p, channel_tile, split, channel, tap);
    (&p.output[{split, channel}])[p.taps.offset(tap)] = narrow<decltype(p.output)::Type>(sum);
  }
}

extern "C" __global__ void __launch_bounds__(Config::threads, Config::resident_blocks)
conv_toeplitz_weights(const __grid_constant__ Params p) {
  s32 split = blockIdx.x;
  const s32 channel_tile = p.channel_tiles.take_digit(split);
  clear_zeros();
#pragma unroll
  for (int i = 0; i < warp_channels; ++i) {
    f32* const sums = &ptx::shared_at<f32>(slot_address(p, warp_slot(i)));
    for (int at = lane_index(); at < table_sums; at += warp_size) sums[at] = 0;
  }

#pragma unroll 1
  for (s32 number = split; number < p.tiles; number += p.splits) {
    const Tile tile = tile_at(p, channel_tile, number);
    load_planes<0>(p, tile);
    load_strips<0>(p, tile);
    if constexpr (Config::mode == 3) ptx::end_copy_group(), ptx::await_copy_groups<0>(), load_planes<1>(p, tile), load_strips<1>(p, tile);
    __syncthreads();
    if (Config::mode == 4 && number + p.splits < p.tiles) {
      const Tile next = tile_at(p, channel_tile, number + p.splits);
      load_planes<2>(p, next), load_strips<2>(p, next);
    }
    const Strip strip = strip_at(p, tile, lane_index() % tile_strips);
#pragma unroll 1
    for (int i = 0; i < warp_channels; ++i) add_channel(p, tile, strip, warp_slot(i));
    __syncthreads();
  }

#pragma unroll 1
  for (int i = 0; i < warp_channels; ++i) store_sums(p, channel_tile, split, warp_slot(i));
}
