// The epilogue of conv/toeplitz/data.cu: from its sums, through the expression, to the output.
//
// The output is transposed by way of the strips in shared memory. Where the expression needs only the channel and
// the output has 16 bits, the strips hold finished results. Otherwise they hold the low halves of the sums, and a
// second set of strips has the high halves. Only pairs of columns are written straight from the sums.
#pragma once

#include "conv/toeplitz/loads.cuh"
#include "ptx/packed.cuh"
#include "ptx/shared.cuh"

using Dst = Config::Dst;
using Sums = f32[Config::rows][4];  // columns 2*(lane%4) and the next, of strips lane/4 and lane/4 + 8

constexpr int high_halves = Config::rows * strips_row_bytes;

DEVICE VectorElement row_of(const Params& p, const OutputColumn& column, int row) {
  VectorElement at = {column.top, 0};
  at.first[3] = u32(at.first[3] + row * dilation(p.h));
  return at;
}

DEVICE void write_strips(const Params& p, const Tile& tile, u32 turn, Sums& sums) {
  const u32 address = slot_address(p, turn, warp_index()) + p.strips_offset + 4 * lane_index();
  if constexpr (Config::finishes_early) {
    const VectorElement at = {{0, min(tile.channel + warp_channel(turn), u32(p.channels - 1)), 0, 0, 0}, 0};
#pragma unroll
    for (int i = 0; i < 4 * Config::rows; ++i) sums[i / 4][i % 4] = evaluate(p, sums[i / 4][i % 4], at);
  }
  __syncwarp();  // all lanes have read the plane
#pragma unroll
  for (int i = 0; i < 2 * Config::rows; ++i) {
    const f32 left = sums[i / 2][i % 2 * 2];
    const f32 right = sums[i / 2][i % 2 * 2 + 1];
    if constexpr (Config::finishes_early) {
      ptx::shared_at<u32>(address + 128 * i) = ptx::round_pair<Dst>(left, right);
    } else {
      const u32 a = __float_as_uint(left);
      const u32 b = __float_as_uint(right);
      ptx::shared_at<u32>(address + 128 * i) = ptx::join_halves<0>(a, b);
      ptx::shared_at<u32>(address + 128 * i + high_halves) = ptx::join_halves<1>(a, b);
    }
  }
}

// The results of one row's vector. Below the output, they are meaningless.
template <typename Result>
DEVICE Vector<Result, 8> read_results(const Params& p, u32 address, const OutputColumn& column, int row) {
  u32 low[4];
  ptx::load_matrices<true>(low, address + row * strips_row_bytes);
  if constexpr (Config::finishes_early) {
    return bit_cast<Vector<Result, 8>>(low);
  } else {
    u32 high[4];
    ptx::load_matrices<true>(high, address + row * strips_row_bytes + high_halves);
    VectorElement at = row_of(p, column, row < column.rows ? row : 0);
    Vector<f32, 8> values;
#pragma unroll
    for (int c = 0; c < 8; ++c) {
      const u32 sum = c % 2 ? ptx::join_halves<1>(low[c / 2], high[c / 2])
                            : ptx::join_halves<0>(low[c / 2], high[c / 2]);
      at.channel = Config::whole_vectors ? c : min(c, p.channels - 1 - s32(at.first[1]));
      values.at[c] = evaluate(p, __uint_as_float(sum), at);
    }
    return narrow_all<Result>(values);
  }
}

template <typename Result>
DEVICE void store_results(const Params& p, const Tile& tile, Result* first, const Vector<Result, 8>& results) {
  if constexpr (Config::output_mode == CopyMode::vectors) {
    store_vector(first, results);
  } else {
    for_each_channel<CopyMode::elements>(p, tile, first, p.output_steps.channel, [&](int c, Result* at, bool exists) {
      if (exists) *at = results.at[c];
    });
  }
}

// Here and below, the operands of many rows are read before the first store, which might change them for all the
// compiler knows. What lies outside the output reads those of a pixel inside, so that no load waits behind a branch.
DEVICE void store_strips(const Params& p, const Tile& tile) {
  constexpr int batch = Config::finishes_early ? Config::rows : Config::output_mode == CopyMode::vectors ? 8 : 4;
#pragma unroll 1
  for (s32 first = 0; first < tile_strips && takes_part(first, tile_strips); first += lane_groups) {
    OutputColumn column = group_column(p, tile, first);
    if (!Config::finishes_early && column.rows == 0) column.top = {};
    const u32 address = transposing_address(p, group_strip_offset(p, first));
    Dst* vector = &p.output[column.top];
#pragma unroll
    for (int top = 0; top < Config::rows; top += batch) {
      Vector<Dst, 8> results[batch];
#pragma unroll
      for (int i = 0; i < batch && top + i < Config::rows; ++i) {
        results[i] = read_results<Dst>(p, address, column, top + i);
      }
#pragma unroll
      for (int i = 0; i < batch && top + i < Config::rows; ++i, vector = next_row(p, vector)) {
        if (top + i < column.rows) store_results(p, tile, vector, results[i]);
      }
    }
  }
}

DEVICE void store_pairs(const Params& p, const Tile& tile, u32 turn, const Sums& sums) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const OutputColumn column =
        output_column(p, tile, lane_index() / 4 + half * 8, tile.channel + warp_channel(turn), lane_index() % 4 * 2);
    if (column.rows == 0) continue;
    Vector<f32, 2> results[Config::rows];
#pragma unroll
    for (int r = 0; r < Config::rows; ++r) {
      VectorElement at = row_of(p, column, r < column.rows ? r : 0);
#pragma unroll
      for (int x = 0; x < 2; ++x, ++at.first[4]) results[r].at[x] = evaluate(p, sums[r][2 * half + x], at);
    }
    Dst* pair = &p.output[column.top];
#pragma unroll
    for (int r = 0; r < Config::rows; ++r, pair = next_row(p, pair)) {
      if (r < column.rows) store_vector(pair, narrow_all<Dst>(results[r]));
    }
  }
}
