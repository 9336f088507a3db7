// Sums over rows, which are equal boxes of a tensor. A warp or a block takes a row, and adds in f64 in a fixed order.
//
// Config  threads, rank, row_threads (a warp's or a block's)
// Params  rows (a `Walk` that counts them along each axis), row (a `Walk` over one)
#pragma once

#include "common/warp.cuh"
#include "generated.cuh"

using At = Index<Config::rank>;

static_assert(Config::row_threads == warp_size || Config::row_threads == Config::threads);

DEVICE int rank_in_row() { return threadIdx.x % Config::row_threads; }

// Calls `visit(at)` for this thread's share of a row.
template <typename Visit> DEVICE void for_each_in_row(const Params& p, const At& row, Visit visit) {
  for (s64 number = rank_in_row(); number < p.row.count; number += Config::row_threads) {
    At at = p.row[number];
#pragma unroll
    for (int axis = 0; axis < Config::rank; ++axis) at[axis] += row[axis] * p.row.axes[axis].size;
    visit(at);
  }
}

// Returns the sum over a row's threads, all of which call it.
DEVICE f64 row_sum(f64 partial) {
  const f64 of_warp = warp_sum(partial);
  if constexpr (Config::row_threads == warp_size) {
    return of_warp;
  } else {
    __shared__ f64 of_warps[Config::threads / warp_size];
    __syncthreads();  // the previous sum has been read
    if (lane_index() == 0) of_warps[threadIdx.x / warp_size] = of_warp;
    __syncthreads();
    f64 total = 0;
    for (const f64 each : of_warps) total += each;
    return total;
  }
}
