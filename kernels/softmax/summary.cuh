// The arithmetic of softmax. Any part of a row has a summary, summaries merge, and that of the whole row turns each
// element into its result. `x` is an element of src or diff_dst, and `y` one of the forward dst.
//
// No maximum is below the lowest finite number, so a part that holds only -inf, or nothing, has the sum 0 and merges
// like any other. A whole row like that, or one that holds NaN or +inf, comes out as NaN.
#pragma once

#include "common/vector.cuh"
#include "generated.cuh"
#include "ptx/scalar.cuh"
#include "ptx/warp.cuh"

using Math = Config::Math;

constexpr Math lowest = is_same<Math, f32> ? -0x1.fffffep127 : -0x1.fffffffffffffp1023;

// Forward, the maximum and the sum of exp(x - maximum). Backward, only a sum.
struct alignas(2 * sizeof(Math)) Summary {
  Math highest, sum;
};

// exp(x / 2). Squaring it keeps the subnormal results that the special-function unit would flush.
DEVICE f32 root_of_exp(f32 x) { return ptx::power_of_two(x * 0.72134752044448170368f); }
DEVICE f64 root_of_exp(f64 x) { return exp(x / 2); }

// A sum is 0, NaN, or from 1 to the length of its row, where the special-function unit is good to an ulp.
DEVICE f32 inverse(f32 sum) { return ptx::reciprocal(sum); }
DEVICE f64 inverse(f64 sum) { return 1 / sum; }

// The `x` that changes no summary, with 0 for `y`.
DEVICE Math neutral() { return Config::backward ? 0 : -infinity(); }

// Forward, `highest` must already cover `x`, and it returns the root of what it has added.
DEVICE Math add(Summary& summary, Math x, Math y) {
  if constexpr (Config::backward) {
    summary.sum = Config::log ? summary.sum + x : fma(x, y, summary.sum);
    return 0;
  } else {
    const Math root = root_of_exp(x - summary.highest);
    summary.sum = fma(root, root, summary.sum);
    return root;
  }
}

// The sum as it would be with a higher maximum.
DEVICE Math rescaled(const Summary& summary, Math highest) {
  if constexpr (Config::backward) return summary.sum;
  const Math root = root_of_exp(summary.highest - highest);
  return summary.sum * root * root;
}

// Merges `part(0)` to `part(count - 1)`, in that order.
template <typename Part> DEVICE Summary merged(int count, Part part) {
  Summary total{lowest, 0};
  for (int i = 0; i < count; ++i) total.highest = fmax(total.highest, part(i).highest);
  for (int i = 0; i < count; ++i) total.sum += rescaled(part(i), total.highest);
  return total;
}

// Merges over each run of `lanes` lanes of a warp, taking every `apart`-th. Both are powers of two.
template <int N> DEVICE void merge_lanes(Summary (&summaries)[N], int apart, int lanes) {
  if (apart == lanes) return;
  if constexpr (!Config::backward) {
    Math highest[N];
#pragma unroll
    for (int i = 0; i < N; ++i) highest[i] = summaries[i].highest;
    for (int mask = apart; mask < lanes; mask *= 2) {
#pragma unroll
      for (int i = 0; i < N; ++i) highest[i] = fmax(highest[i], ptx::from_lane_xor(highest[i], mask));
    }
#pragma unroll
    for (int i = 0; i < N; ++i) summaries[i] = {highest[i], rescaled(summaries[i], highest[i])};
  }
  for (int mask = apart; mask < lanes; mask *= 2) {
#pragma unroll
    for (int i = 0; i < N; ++i) summaries[i].sum += ptx::from_lane_xor(summaries[i].sum, mask);
  }
}

// The results of a row, from its summary.
struct Results {
  Math highest, factor;

  Results() = default;
  DEVICE explicit Results(const Summary& row)
      : highest(row.highest), factor(Config::backward ? row.sum : Config::log ? log(row.sum) : inverse(row.sum)) {}

  DEVICE Math of_root(Math root) const { return root * factor * root; }

  DEVICE Math of(Math x, Math y) const {
    if constexpr (Config::backward && !Config::log) return y * (x - factor);
    if constexpr (!Config::backward && Config::log) return x - highest - factor;
    const Math root = root_of_exp(Config::backward ? y : x - highest);
    return Config::backward ? fma(root * -factor, root, x) : of_root(root);
  }
};

// The results of a row that `lanes` neighbouring lanes hold in registers. The row's maximum comes first, so that
// each exponential is needed only once.
template <int N>
DEVICE Vector<Math, N> results_in_lanes(const Vector<Math, N>& x, const Vector<Math, N>& y, int lanes) {
  Summary row{lowest, 0};
  if constexpr (!Config::backward) {
#pragma unroll
    for (int i = 0; i < N; ++i) row.highest = fmax(row.highest, x.at[i]);
#pragma unroll 1
    for (int mask = 1; mask < lanes; mask *= 2) row.highest = fmax(row.highest, ptx::from_lane_xor(row.highest, mask));
  }
  Vector<Math, N> roots, result;
#pragma unroll
  for (int i = 0; i < N; ++i) roots.at[i] = add(row, x.at[i], y.at[i]);
#pragma unroll 1
  for (int mask = 1; mask < lanes; mask *= 2) row.sum += ptx::from_lane_xor(row.sum, mask);

  const Results results(row);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    result.at[i] = Config::backward || Config::log ? results.of(x.at[i], y.at[i]) : results.of_root(roots.at[i]);
  }
  return result;
}
