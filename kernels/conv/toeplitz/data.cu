// Depthwise fprop or dgrad on tensor cores, for f16 and bf16 with strides of 1.
//
// For one channel and one row of taps, 8 neighbouring outputs are the inputs under them times a banded (Toeplitz)
// matrix of those taps. The 16 strips of a tile are the rows of that product, so a fragment of the input is loaded
// once, and serves every row of taps from registers.
//
// A block takes one tile: it loads the planes, each warp multiplies those of its channels, and the results are
// stored. Blocks share an SM, and one's arithmetic hides another's memory traffic.
//
// The zeros of a band would spread a NaN or an infinity, so a channel that meets one is redone tap by tap.
//
// Beside what conv/toeplitz/tile.cuh lists:
// Config  Dst; finishes_early: whether the expression comes before the results are transposed
// Params  weights, by channel, and taps: TapSteps; output; input_prefetch; the operands of the expression
#include "conv/toeplitz/epilogue.cuh"
#include "ptx/global.cuh"
#include "ptx/hints.cuh"
#include "ptx/mma.cuh"
#include "ptx/shared.cuh"
#include "ptx/warp.cuh"

// The table is [kd][entry][kh]. Entry k is the word (tap k - 1, tap k) of a row, with zeros beyond its ends.
constexpr u32 entries = Config::kernel_w + 1;
constexpr u32 entry_bytes = 4 * (Config::kernel_h | 1);
constexpr u32 tap_columns = Config::channels * Config::kernel_d * entries;
static_assert(Config::table_bytes >= Config::kernel_d * entries * entry_bytes);

// The taps of one channel that share their kd and kw.
struct TapColumn {
  u32 channel, kd, kw, bits[Config::kernel_h];

  DEVICE void fetch(const Params& p, s32 first_channel, u32 number) {
    *this = {number / entries / Config::kernel_d, number / entries % Config::kernel_d, number % entries};
    const Data* tap = ptx::advance(&p.weights[{first_channel + channel}], p.taps.offset(kd, kw), 1);
    const bool wanted = number < tap_columns & first_channel + channel < p.channels & kw < Config::kernel_w;
#pragma unroll
    for (int kh = 0; kh < Config::kernel_h; ++kh, tap = ptx::advance(tap, 1, p.taps.steps.h)) {
      ptx::load_half_if(wanted, bits[kh], tap);
    }
  }

  DEVICE void store(const Params& p) const {
    const u32 slice = channel_address(p, channel) + kd * entries * entry_bytes;
#pragma unroll
    for (int kh = 0; kh < Config::kernel_h; ++kh) {
      ptx::shared_at<u16>(slice + kw * entry_bytes + 4 * kh + 2) = bits[kh];
      ptx::shared_at<u16>(slice + (kw + 1) % entries * entry_bytes + 4 * kh) = bits[kh];
    }
  }
};

// In the first turn, the address of this lane's part of the bands for the chunks `across` to the right of a strip.
// A lane outside the band reads zeros, from the bank after the last entry's.
DEVICE u32 band_address(const Params& p, int kd, int across) {
  const u32 entry = p.skipped_columns + 8 * across + lane_index() % 4 * 2 - lane_index() / 4 + 1;
  const u32 slice = slot_address(p, 0, warp_index()) + kd * entries * entry_bytes;
  return entry < entries ? slice + entry * entry_bytes : zeros_address(p, 0) + (slice + entries * entry_bytes) % 128;
}

// Adds the products of one or two columns of chunks, from the one that is `across` to the right of each strip.
template <int Chunks>
DEVICE void add_products(const Params& p, const Reader& reader, const u32 (&first_bands)[2], u32 turn, int kd,
                         int across, Sums& sums) {
  u32 words[Chunks];
  u32 bands[Config::kernel_h][Chunks];
#pragma unroll
  for (int i = 0; i < Chunks; ++i) {
    words[i] = (Config::keeps_addresses ? first_bands[i] : band_address(p, kd, across + i)) + turn * p.turn_bytes;
  }
#pragma unroll
  for (int row = 0; row < Config::end_row; ++row) {
#pragma unroll
    for (int i = 0; i < Chunks; ++i) {
      if (row < Config::kernel_h) bands[row][i] = ptx::shared_at<u32>(words[i] + 4 * row);
    }
    if (row < Config::first_row) continue;
    u32 inputs[2 * Chunks];
    ptx::load_matrices<false>(inputs, reader.chunk(turn, kd, across, row));
#pragma unroll
    for (int r = 0; r < Config::rows; ++r) {
      if (row >= r && row - r < Config::kernel_h) ptx::mma_chunks<Data>(sums[r], inputs, bands[row - r]);
    }
  }
}

// The first tap by which the output at `index` reads the input, and not the padding before it. It may be past the last.
DEVICE s32 first_inside(const TileAxis& axis, const Span& span, s32 index) {
  const s32 before = max(-span.input_position(axis, index), 0);
  return Config::dilated ? axis.phases.quotient(before + axis.phases.value - 1) : before;
}

// The tap `count` after `first`, going round.
DEVICE u32 rotated(u32 first, u32 count, u32 taps) {
  const u32 tap = min(first, taps - 1) + count;
  return min(tap, tap - taps);
}

// The same sums without the zeros of the bands, which spread a NaN or an infinity over a row of a strip.
//
// Each goes round its taps from the first that reads the input, and the warp stops once all are NaN. So a tensor
// that is full of NaN takes one tap.
DEVICE void sum_tap_by_tap(const Params& p, const Tile& tile, u32 turn, Sums& sums) {
  constexpr u32 depth = Config::kernel_d;
  constexpr u32 height = Config::kernel_h;
  constexpr u32 width = Config::kernel_w;
#pragma unroll 1
  for (u32 i = 0; i < 4; ++i) {
    const u32 lane = ptx::kept(lane_index());  // or all of this is worked out ahead, for finite inputs too
    const s32 number = lane / 4 + i / 2 * 8;
    const s32 own_column = lane % 4 * 2 + i % 2;
    const Strip strip = strip_at(p, tile, number);
    const s32 rows = output_column(p, tile, number, tile.channel + warp_channel(turn), own_column).rows;
    const s32 first_d = first_inside(p.d, tile.d, strip.d);
    const s32 first_h = first_inside(p.h, tile.h, strip.h);
    const s32 first_w = first_inside(p.w, tile.w, 8 * strip.w + own_column);
#pragma unroll
    for (int j = 0; j < 4 * Config::rows; ++j) {  // registers have no index, so the sums shift through element 3
      sums[j / 4][j % 4] = j % 4 < 3 ? sums[j / 4][(j + 1) % 4] : 0;
    }
    bool is_open = rows > 0;
#pragma unroll 1
    for (u32 tap = 0; tap < depth * height * width && ptx::in_any_lane(is_open); ++tap) {
      const u32 kd = rotated(first_d, tap / width / height, depth);
      const u32 kw = rotated(first_w, tap % width, width);
      const u32 x = own_column + kw - p.skipped_columns;
      if (x >= 8 * Config::reach) continue;
      const Column column = column_of(p, tile, strip, turn, kd, x / 8);
      const u32 taps = slot_address(p, turn, warp_index()) + (kd * entries + kw) * entry_bytes + 2;
      const s32 top = ptx::kept(first_h);
      is_open = false;
#pragma unroll
      for (int r = 0; r < Config::rows; ++r) {
        const u32 kh = rotated(max(top - r, 0), tap / width % height, height);
        const Data input = ptx::shared_at<Data>(column.chunk(r + kh) + x % 8 * 2);
        sums[r][3] = fma(widen<f32>(input), widen<f32>(ptx::shared_at<Data>(taps + 4 * kh)), sums[r][3]);
        is_open |= (r < rows) & !is_nan(sums[r][3]);
      }
    }
  }
}

DEVICE void sum_channel(const Params& p, const Reader& reader, const u32 (&first_bands)[2], u32 turn, Sums& sums) {
#pragma unroll 1
  for (int kd = 0; kd < Config::kernel_d; ++kd) {
#pragma unroll 1
    for (int across = 0; across + 1 < Config::reach; across += 2) {
      add_products<2>(p, reader, first_bands, turn, kd, across, sums);
    }
    if constexpr (Config::reach % 2) add_products<1>(p, reader, first_bands, turn, kd, Config::reach - 1, sums);
  }
  // An input that is not finite leaves no finite sum in the rows that read it, and these rows read every input.
  f32 total = sums[Config::rows - 1][0] + sums[Config::rows - 1][2];
#pragma unroll
  for (int r = 0; r < Config::rows - 1; r += Config::kernel_h) total += sums[r][0] + sums[r][2];
  if (ptx::in_any_lane(!(fabs(total) < infinity()))) sum_tap_by_tap(p, reader.tile, turn, sums);
}

// A small filter waits in registers for the planes, so that the two cost one trip to memory.
DEVICE void load_tile(const Params& p, const Tile& tile) {
  TapColumn taps;
  if constexpr (tap_columns <= Config::threads && Config::kernel_h <= 9) {
    taps.fetch(p, tile.channel, threadIdx.x);
    load_planes(p, tile);
    if (threadIdx.x < tap_columns) taps.store(p);
  } else {
    load_planes(p, tile);
    for_each_thread<tap_columns>([&](u32 number) {
      taps.fetch(p, tile.channel, number);
      taps.store(p);
    });
  }
  clear_zeros(p);
}

extern "C" __global__ void __launch_bounds__(Config::threads, Config::occupancy)
conv_toeplitz_data(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  s32 number = blockIdx.x;
  const s32 channel = p.channel_tiles.divmod(number) * Config::channels;
  const Tile tile = tile_at(p, channel, number);
  load_tile(p, tile);
  const u32 first_bands[2] = {ptx::kept(band_address(p, 0, 0)), ptx::kept(band_address(p, 0, 1))};
  const Reader reader(p, tile, lane_index() % tile_strips, lane_index() / tile_strips);
  await_tile();
  if (threadIdx.x == 0) prefetch_next_wave(p.input.data, p.input_prefetch, blockIdx.x);

#pragma unroll 1
  for (u32 turn = 0; turn < turns; ++turn) {
    Sums sums = {};
    sum_channel(p, reader, first_bands, turn, sums);
    if constexpr (Config::output_mode == CopyMode::pairs) store_pairs(p, tile, turn, sums);
    else write_strips(p, tile, turn, sums);
  }
  if constexpr (Config::output_mode != CopyMode::pairs) {
    __syncthreads();
    store_strips(p, tile);
  }
}
