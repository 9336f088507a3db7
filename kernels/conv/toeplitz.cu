// Depthwise convolution on tensor cores, forward or backward data, for f16 and bf16 with strides of 1.
//
// For one channel and one row of taps, 8 neighbouring outputs are the inputs under them times a banded (Toeplitz)
// matrix of those taps. The 16 strips of a tile are the rows of that product, so a fragment of the input is loaded
// once, and serves every row of taps from registers.
//
// A block loads its tile's planes, each warp replaces those of its channels by their strips of results, and the block
// stores them. Several blocks share an SM, and one's arithmetic hides another's memory traffic.
#include "conv/toeplitz_moves.cuh"

using Dst = Config::Dst;
using Sums = f32[Config::rows][4];  // columns 2*(lane%4) and the next, of strips lane/4 and lane/4 + 8

// A row of the table has the words (tap k - 1, tap k) for k up to kernel_w, then a word of zeros.
constexpr int table_row = Config::kernel_w + 2, table_words = Config::kernel_d * Config::kernel_h * table_row;
constexpr int table_rounds = (table_words + warp_size - 1) / warp_size;
static_assert(Config::table_bytes >= 4 * table_words + 4);

template <int Rounds> struct Taps {
  u32 bits[warp_channels][Rounds];
};

template <int Rounds> DEVICE Taps<Rounds> fetch_taps(const Params& p, const Tile& tile, int first_round) {
  Taps<Rounds> taps = {};
#pragma unroll
  for (int i = 0; i < warp_channels; ++i) {
    const s32 channel = min(tile.channel + slot_channel(warp_slot(i)), p.channels - 1);
    const Data* const filter = &p.weights[{u32(channel)}];
#pragma unroll
    for (int round = 0; round < Rounds; ++round) {
      const u32 word = (first_round + round) * warp_size + lane_index();
      const Dhw tap = tap_at<table_row>(word);
      const bool wanted = word < table_words & tap.w < Config::kernel_w;
      ptx::load_half_if(wanted, taps.bits[i][round], ptx::advance(filter, p.taps.offset(tap), sizeof(Data)));
    }
  }
  return taps;
}

template <int Rounds> DEVICE void store_taps(const Params& p, const Taps<Rounds>& taps, int first_round) {
#pragma unroll
  for (int i = 0; i < warp_channels; ++i) {
    u16* const table = &ptx::shared_at<u16>(slot_address(p, warp_slot(i)));
    if (lane_index() == 0) table[0] = 0;
#pragma unroll
    for (int round = 0; round < Rounds; ++round) {
      const int word = (first_round + round) * warp_size + lane_index();
      if (word < table_words) table[2 * word + 1] = table[2 * word + 2] = taps.bits[i][round];
    }
  }
}

// A small filter waits for memory together with the planes.
DEVICE void load_tile(const Params& p, const Tile& tile) {
  if constexpr (table_rounds * warp_channels <= 8) {
    const auto taps = fetch_taps<table_rounds>(p, tile, 0);
    load_planes<0>(p, tile);
    store_taps(p, taps, 0);
  } else {
    constexpr int batches = (table_rounds * warp_channels + 15) / 16, rounds = (table_rounds + batches - 1) / batches;
    load_planes<0>(p, tile);
#pragma unroll 1
    for (int first = 0; first < table_rounds; first += rounds) store_taps(p, fetch_taps<rounds>(p, tile, first), first);
  }
}

// Adds the products of one or two columns of chunks, from the one that is `across` to the right of each strip.
template <int Chunks>
DEVICE void add_products(const Params& p, const Tile& tile, const Strip& strip, int slot, int kd, int across,
                         Sums& sums) {
  const Column column = column_of(p, tile, strip, slot, kd, across + lane_index() / 16 % Chunks);
  const u32* const table = &ptx::shared_at<u32>(slot_address(p, slot)) + kd * Config::kernel_h * table_row;
  u32 words[Chunks], bands[Config::kernel_h][Chunks];
#pragma unroll
  for (int i = 0; i < Chunks; ++i) {
    const s32 tap = p.skipped_columns + 8 * (across + i) + lane_index() % 4 * 2 - lane_index() / 4;
    words[i] = min(u32(tap + 1), u32(table_row - 1));
  }
#pragma unroll
  for (int row = 0; row < input_rows; ++row) {
#pragma unroll
    for (int i = 0; i < Chunks; ++i) {
      if (row < Config::kernel_h) bands[row][i] = table[row * table_row + words[i]];
    }
    if (skips_row(p, tile, row)) continue;
    u32 inputs[2 * Chunks];
    ptx::load_chunks<false>(inputs, column.chunk(row));
#pragma unroll
    for (int r = 0; r < Config::rows; ++r) {
      if (row >= r && row - r < Config::kernel_h) ptx::mma_chunks<Data>(sums[r], inputs, bands[row - r]);
    }
  }
}

// The same sums without the zeros of the bands, which spread a NaN or an infinity over a row of a strip.
DEVICE void sum_tap_by_tap(const Params& p, const Tile& tile, const Strip& own, int slot, Sums& sums) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const auto of_strip = [&](s32 value) { return ptx::from_lane(value, lane_index() / 4 + i / 2 * 8); };
    const Strip strip = {of_strip(own.image), of_strip(own.d), of_strip(own.h), of_strip(own.w)};
#pragma unroll
    for (int r = 0; r < Config::rows; ++r) sums[r][i] = 0;
#pragma unroll 1
    for (u32 word = 0; word < table_words; ++word) {
      const Dhw tap = tap_at<table_row>(word);
      const u32 x = lane_index() % 4 * 2 + i % 2 + tap.w - p.skipped_columns;
      if (tap.w >= Config::kernel_w || x >= 8 * Config::reach) continue;
      const Column column = column_of(p, tile, strip, slot, tap.d, x / 8);
      const f32 weight = widen<f32>(ptx::shared_at<Data>(slot_address(p, slot) + 4 * word + 2));
#pragma unroll
      for (int r = 0; r < Config::rows; ++r) {
        sums[r][i] = fma(widen<f32>(ptx::shared_at<Data>(column.chunk(r + tap.h) + x % 8 * 2)), weight, sums[r][i]);
      }
    }
  }
}

DEVICE void sum_channel(const Params& p, const Tile& tile, const Strip& strip, int slot, Sums& sums) {
#pragma unroll 1
  for (int kd = 0; kd < Config::kernel_d; ++kd) {
#pragma unroll 1
    for (int across = 0; across + 1 < Config::reach; across += 2) {
      add_products<2>(p, tile, strip, slot, kd, across, sums);
    }
    if constexpr (Config::reach % 2) add_products<1>(p, tile, strip, slot, kd, Config::reach - 1, sums);
  }
  f32 total = 0;  // an input that is not finite leaves no finite sum in its row
#pragma unroll
  for (int r = 0; r < Config::rows; ++r) total += sums[r][0] + sums[r][2];
  if (ptx::in_any_lane(!(fabs(total) < infinity()))) sum_tap_by_tap(p, tile, strip, slot, sums);
}

// Where the steps need only the channel and the output has 16 bits, the strips hold finished results. Otherwise they
// hold the low halves of the sums, and a second set of strips has the high halves.
constexpr int high_halves = Config::rows * strips_row_bytes;

DEVICE void write_strips(const Params& p, const Tile& tile, int slot, Sums& sums) {
  const u32 address = slot_address(p, slot) + p.strips_offset + 4 * lane_index();
  if constexpr (Config::finishes_early) {
    const OctetElement at = {{0, u32(min(tile.channel + slot_channel(slot), p.channels - 1)), 0, 0, 0}, 0};
#pragma unroll
    for (int i = 0; i < 4 * Config::rows; ++i) sums[i / 4][i % 4] = apply_steps(p, sums[i / 4][i % 4], at);
  }
#pragma unroll
  for (int i = 0; i < 2 * Config::rows; ++i) {
    const f32 left = sums[i / 2][i % 2 * 2], right = sums[i / 2][i % 2 * 2 + 1];
    if constexpr (Config::finishes_early) {
      ptx::shared_at<u32>(address + 128 * i) = ptx::round_pair<Dst>(left, right);
    } else {
      const u32 a = __float_as_uint(left), b = __float_as_uint(right);
      ptx::shared_at<u32>(address + 128 * i) = (a & 0xFFFF) | b << 16;
      ptx::shared_at<u32>(address + 128 * i + high_halves) = a >> 16 | (b & 0xFFFF0000);
    }
  }
}

// The results of the octet at `at`. Unless it is `inside` the output, they are meaningless.
template <typename Result>
DEVICE Vector<Result, 8> read_results(const Params& p, u32 address, const Index<5>& at, bool inside) {
  u32 low[4], high[4];
  ptx::load_chunks<true>(low, address);
  if constexpr (Config::finishes_early) {
    return bit_cast<Vector<Result, 8>>(low);
  } else {
    ptx::load_chunks<true>(high, address + high_halves);
    if (!inside) return {};
    Vector<f32, 8> values;
#pragma unroll
    for (int c = 0; c < 8; ++c) {
      const u32 a = low[c / 2], b = high[c / 2];
      const f32 sum = __uint_as_float(c % 2 ? a >> 16 | (b & 0xFFFF0000) : (a & 0xFFFF) | b << 16);
      const int lane = Config::whole_octets ? c : min(c, p.channels - 1 - s32(at[1]));
      values.at[c] = apply_steps(p, sum, OctetElement{at, lane});
    }
    return narrow_all<Result>(values);
  }
}

DEVICE void store_strips(const Params& p, const Tile& tile) {
  for_each_strip(p, tile, [&](const OutputColumn& column, s32 offset) {
    const u32 address = transposing_address(p, offset);
    Dst* const top = &p.output[column.top];
    const s32 row_step = dilation(p.h);
    const s32 channels = p.channels - s32(column.top[1]);
    // All operands of a batch are read before its first store, which might change them for all the compiler knows.
    constexpr int batch = Config::store_rows;
#pragma unroll
    for (int first = 0; first < Config::rows; first += batch) {
      Vector<Dst, 8> results[batch];
#pragma unroll
      for (int r = first; r < first + batch && r < Config::rows; ++r) {
        Index<5> at = column.top;
        at[3] += r * row_step;
        results[r - first] = read_results<Dst>(p, address + r * strips_row_bytes, at, r < column.rows);
      }
#pragma unroll
      for (int r = first; r < first + batch && r < Config::rows; ++r) {
        Dst* const octet = ptx::advance(top, r * row_step, p.output_steps.row);
        if (r >= column.rows) continue;
        if constexpr (Config::output_vectors) {
          store_vector(octet, results[r - first]);
        } else {
#pragma unroll
          for (int c = 0; c < 8; ++c) {
            Dst* const element = ptx::advance(octet, c, p.output_steps.channel);
            if (Config::whole_octets || c < channels) *element = results[r - first].at[c];
          }
        }
      }
    }
  });
}

extern "C" __global__ void __launch_bounds__(Config::threads, Config::resident_blocks)
conv_toeplitz(const __grid_constant__ Params p) {
  s32 split = blockIdx.x;
  const s32 channel_tile = p.channel_tiles.take_digit(split);
  load_tile(p, tile_at(p, channel_tile, split));
  clear_zeros();
#pragma unroll 1
  for (s32 number = split;;) {
    const Tile tile = tile_at(p, channel_tile, number);
    if constexpr (Config::mode == 3) ptx::end_copy_group(), ptx::await_copy_groups<0>(), load_planes<1>(p, tile);
    __syncthreads();
    if (Config::mode == 4 && number + p.wave < p.tiles) load_planes<2>(p, tile_at(p, channel_tile, number + p.wave));
    const Strip strip = strip_at(p, tile, lane_index() % tile_strips);
#pragma unroll 1
    for (int i = 0; i < warp_channels; ++i) {
      Sums sums = {};
      sum_channel(p, tile, strip, warp_slot(i), sums);
      __syncwarp();
      write_strips(p, tile, warp_slot(i), sums);
    }
    __syncthreads();
    store_strips(p, tile);
    if (number += p.splits; !Config::loops || number >= p.tiles) return;
    __syncthreads();
    load_planes<0>(p, tile_at(p, channel_tile, number));
  }
}
