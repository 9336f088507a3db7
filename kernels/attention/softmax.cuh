// The online softmax of the fused kernels, and the stores of their results, for a slab as in attention/masks.cuh.
//
// Config  Element, tile_value_width   the type of the products' factors, and the columns of the sums
//         stores_vectors              whether the output can be written 8 bytes at a time
// Params  exponent_scale              takes a score to a power of two, and is positive
//         output, value_width
//         partials, partial_pitch     with `is_split`, the input of attention/combine.cu
#pragma once

#include "attention/masks.cuh"
#include "ptx/hints.cuh"

using Weights = u32[Config::tile_keys / 16][4];  // operand A of the second product, for each 16 keys
using Sums = f32[Config::tile_value_width / 2];

// The running maximum of a lane's two rows, and its share of their totals. A score of NaN or +inf makes the total NaN.
struct OnlineSoftmax {
  f32 maximum[2] = {-infinity(), -infinity()};
  f32 total[2] = {};
  f32 correction[2] = {};  // takes the sums of earlier steps to the latest maximum

  // Turns the products of one step into weights, in place.
  DEVICE void weigh(const Params& p, const Tile& tile, s32 first_row, const StepMask& mask, Scores& scores) {
    mask.apply(p, scores);
    hide_keys(p, tile, first_row, scores);

    f32 origin[2];
    raise_maximum(p, scores, origin);
    subtract_if_large(p, scores, origin);
    f32 step_total[2];
#pragma unroll
    for (int i = 0; i < Config::tile_keys / 2; ++i) {
      const int half = i / 2 % 2;
      scores[i] = ptx::power_of_two(fma(scores[i], p.exponent_scale, -origin[half] * p.exponent_scale));
      step_total[half] = i == 2 * half ? scores[i] : step_total[half] + scores[i];
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) total[half] = fma(total[half], correction[half], step_total[half]);
  }

  DEVICE void correct(Sums& sums) const {
#pragma unroll
    for (int i = 0; i < Config::tile_value_width / 2; ++i) sums[i] *= correction[i / 2 % 2];
  }

 private:
  // `origin` is the score whose weight is 1. In a row with no visible key yet it is 0, so that all weights are 0.
  DEVICE void raise_maximum(const Params& p, const Scores& scores, f32 (&origin)[2]) {
    f32 largest[4] = {scores[0], scores[1], scores[2], scores[3]};  // four chains hide the latency
#pragma unroll
    for (int i = 4; i < Config::tile_keys / 2; ++i) largest[i % 4] = fmax(largest[i % 4], scores[i]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      f32 raised = fmax(maximum[half], fmax(largest[2 * half], largest[2 * half + 1]));
      raised = fmax(raised, ptx::from_lane_xor(raised, 1));
      raised = fmax(raised, ptx::from_lane_xor(raised, 2));
      origin[half] = raised == -infinity() ? 0 : raised;
      correction[half] = ptx::power_of_two((maximum[half] - origin[half]) * p.exponent_scale);
      maximum[half] = raised;
    }
  }

  // One multiply-add scales a score and subtracts the scaled origin, whose rounding error thus enters the exponent.
  // Where that would show, as under a mask of the lowest float, this subtracts the origin beforehand.
  static DEVICE void subtract_if_large(const Params& p, Scores& scores, f32 (&origin)[2]) {
    const auto is_large = [&](int half) { return fabs(origin[half] * p.exponent_scale) > 512.0f; };
    if (!ptx::in_any_lane(is_large(0) || is_large(1))) return;
    const f32 part[2] = {is_large(0) ? origin[0] : 0, is_large(1) ? origin[1] : 0};
#pragma unroll
    for (int i = 0; i < Config::tile_keys / 2; ++i) scores[i] -= part[i / 2 % 2];
    origin[0] -= part[0];
    origin[1] -= part[1];
  }
};

DEVICE void round_weights(const Scores& scores, Weights& weights) {
#pragma unroll
  for (int i = 0; i < Config::tile_keys / 4; ++i) {
    weights[i / 4][i % 4] = ptx::round_pair<Config::Element>(scores[2 * i], scores[2 * i + 1]);
  }
}

// Writes a lane's part of 16 columns, which is two pairs 8 columns apart. `count` or more of the 16 exist.
template <typename T> DEVICE void store_columns(const Params& p, T* to, s32 count, const Vector<f32, 4>& x) {
  if constexpr (!Config::stores_vectors) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int column = i / 2 * 8 + own_column() + i % 2;
      if (column < count) to[column * p.output.strides[column_axis]] = narrow<T>(x.at[i]);
    }
  } else if constexpr (sizeof(T) == 4) {
    if (count > 0) store_vector(to + own_column(), Vector<T, 2>{x.at[0], x.at[1]});
    if (count > 8) store_vector(to + own_column() + 8, Vector<T, 2>{x.at[2], x.at[3]});
  } else {  // neighbouring lanes trade a pair, so that one store fills a sector of each row
    const auto pairs = bit_cast<Vector<u32, 2>>(narrow_all<T>(x));
    const bool is_odd = lane_index() % 2;
    const u32 traded = ptx::from_lane_xor(is_odd ? pairs.at[0] : pairs.at[1], 1);
    const Vector<u32, 2> four = {is_odd ? traded : pairs.at[0], is_odd ? pairs.at[1] : traded};
    const int column = 8 * is_odd + (lane_index() & 2) * 2;
    if (column < count) store_vector(to + column, bit_cast<Vector<T, 4>>(four));
  }
}

// Writes a slab's results. A query that saw no key has a total of 0, and gives zeros whatever the values hold.
DEVICE void store_slab(const Params& p, const Tile& tile, s32 first_row, const OnlineSoftmax& softmax,
                       const Sums& sums) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const s32 row = first_row + own_row(half);
    f32 total = softmax.total[half];
    total += ptx::from_lane_xor(total, 1);
    total += ptx::from_lane_xor(total, 2);
    if constexpr (Config::is_split) {
      if (row >= p.queries) continue;
      f32* const to = p.partials + ((tile.matrix * p.queries + row) * p.splits.value + tile.split) * p.partial_pitch;
#pragma unroll
      for (int i = 2 * half; i < Config::tile_value_width / 2; i += 4) {
        store_vector(to + i / 4 * 8 + own_column(), Vector<f32, 2>{sums[i], sums[i + 1]});
      }
      if (own_column() == 0) store_vector(to + Config::tile_value_width, Vector<f32, 2>{softmax.maximum[half], total});
    } else {
      auto* const to = ptx::settled(head_of(p, tile.matrix).start_of(p.output) + row * p.output.strides[row_axis]);
      const s64 column_stride = Config::stores_vectors ? 1 : p.output.strides[column_axis];
      const s32 width = row < p.queries ? p.value_width : 0;
      const f32 inverse = ptx::reciprocal(total);
#pragma unroll
      for (int column = 0; column < Config::tile_value_width; column += 16) {
        const f32* const own = &sums[column / 2 + 2 * half];
        const auto results = vector_of<4>([&](int i) { return total == 0 ? 0 : own[i / 2 * 4 + i % 2] * inverse; });
        store_columns(p, to + column * column_stride, width - column, results);
      }
    }
  }
}
