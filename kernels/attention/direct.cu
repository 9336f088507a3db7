// Any attention, by an online softmax. A warp takes a query, and goes through its keys 32 at a time: each lane scores
// one key, and then adds all 32 weighted values to its own columns. Values wider than 128 take several such passes.
//
// Config  threads, Math, rank, has_mask, mask_is_boolean
// Params  rows (a `Walk` over the output with the last axis held at 0), query, key, value, mask, output,
//         key_group and value_group (the query heads that share one of theirs), keys, width, value_width,
//         padded_value_width, scale, causal
#include "common/warp.cuh"
#include "generated.cuh"

using Math = Config::Math;
using At = Index<Config::rank>;

constexpr int head_axis = Config::rank - 3;
constexpr int row_axis = Config::rank - 2;
constexpr int column_axis = Config::rank - 1;
constexpr int columns_per_lane = 4;

DEVICE At with(At at, int axis, s64 index) {
  at[axis] = index;
  return at;
}

DEVICE Math score_of(const Params& p, const At& row, s64 key) {
  const At key_row = with(with(row, head_axis, p.key_group.quotient(row[head_axis])), row_axis, key);
  Math product = 0;
  for (s64 column = 0; column < p.width; ++column) {
    const Math x = p.query.read<Math>(with(row, column_axis, column));
    product += x * p.key.read<Math>(with(key_row, column_axis, column));
  }
  const Math score = product * p.scale;
  if (!Config::has_mask) return score;
  const Math term = p.mask.read<Math>(with(row, column_axis, key));
  return !Config::mask_is_boolean ? score + term : term ? score : Math(-infinity());
}

// Writes this lane's columns of one pass, which are `first_column` and those whole warps after it.
// A score of NaN or +inf makes the total NaN, and so the row. With no keys, or only scores of -inf, the total is 0.
DEVICE void attend(const Params& p, const At& row, s64 keys, s64 first_column) {
  const At value_head = with(row, head_axis, p.value_group.quotient(row[head_axis]));
  Math maximum = -infinity();
  f64 partial_total = 0;  // a row can have billions of keys
  f64 sums[columns_per_lane] = {};
  for (s64 first_key = 0; first_key < keys; first_key += warp_size) {
    const s64 own_key = first_key + lane_index();
    const Math score = own_key < keys ? score_of(p, row, own_key) : Math(-infinity());
    const Math previous = maximum;
    maximum = fmax(maximum, warp_max(score));
    const Math shift = maximum == -infinity() ? Math(0) : maximum;
    const Math own_weight = exp(score - shift);
    const Math rescale = exp(previous - shift);
    partial_total = partial_total * rescale + own_weight;
#pragma unroll
    for (int i = 0; i < columns_per_lane; ++i) sums[i] *= rescale;

    for (int lane = 0; lane < warp_size && first_key + lane < keys; ++lane) {
      const f64 weight = ptx::from_lane(own_weight, lane);
      const At value_row = with(value_head, row_axis, first_key + lane);
#pragma unroll
      for (int i = 0; i < columns_per_lane; ++i) {
        const s64 column = first_column + i * warp_size;
        if (column < p.value_width) sums[i] += weight * p.value.read<Math>(with(value_row, column_axis, column));
      }
    }
  }

  const f64 total = warp_sum(partial_total);
#pragma unroll
  for (int i = 0; i < columns_per_lane; ++i) {
    const s64 column = first_column + i * warp_size;
    const Math result = total == 0 || column >= p.value_width ? 0 : sums[i] / total;
    if (column < p.padded_value_width) p.output.write(with(row, column_axis, column), result);
  }
}

extern "C" __global__ void __launch_bounds__(Config::threads, 1) attention_direct(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each<warp_size>(p.rows, [&](const At& row) {
    const s64 visible = p.causal && row[row_axis] < p.keys ? row[row_axis] + 1 : p.keys;
    const s64 keys = p.rows.is_padding(row) ? 0 : visible;
    for (s64 column = 0; column < p.padded_value_width; column += columns_per_lane * warp_size) {
      attend(p, row, keys, column + lane_index());
    }
  });
}
