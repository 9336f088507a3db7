// Neighbouring threads of a block that reduce some rows together: a few lanes, some warps, or the whole block. They
// form a grid, `across` threads wide and `depth` deep. The threads in a column of it hold parts of the same rows.
#pragma once

#include "ptx/cluster.cuh"
#include "reduce/summary.cuh"

struct ThreadGroup {
  int log_across, log_depth;  // at most a warp across, and a block in all

  DEVICE int across() const { return 1 << log_across; }
  DEVICE int size() const { return 1 << (log_across + log_depth); }
  DEVICE int rank() const { return threadIdx.x & (size() - 1); }
  DEVICE int x() const { return rank() & (across() - 1); }
  DEVICE int y() const { return rank() >> log_across; }

  // Groups are numbered through the blocks.
  DEVICE s64 number(u32 block) const {
    return (s64(block) * Config::threads + threadIdx.x) >> (log_across + log_depth);
  }

  // Turns each thread's summaries into those of its column, over the same group of each of `Cluster` blocks.
  //
  // The whole block calls it. A group of several warps needs `across * N` summaries of shared memory for each warp.
  // A group in a cluster has several warps, and its threads call `ptx::cluster_wait` before they exit.
  template <int Cluster = 1, int N> DEVICE void merge(Summary (&summaries)[N], Summary* shared) const {
    merge_lanes(summaries, across(), min(size(), warp_size));
    if (size() <= warp_size) return;

    const int rows = across() * N;
    const int warps = size() / warp_size;
    Summary* const table = shared + (threadIdx.x - rank()) / warp_size * rows;  // [warp][row]
    if (threadIdx.x % warp_size < across()) {
#pragma unroll
      for (int i = 0; i < N; ++i) table[rank() / warp_size * rows + i * across() + x()] = summaries[i];
    }
    __syncthreads();
    for (int row = rank(); row < rows; row += size()) {
      table[row] = merged(warps, [&](int warp) { return table[warp * rows + row]; });
    }
    const Summary* totals = table;
    if constexpr (Cluster > 1) {
      ptx::cluster_arrive();
      ptx::cluster_wait();
      for (int row = rank(); row < rows; row += size()) {
        Summary parts[Cluster];
#pragma unroll
        for (int block = 0; block < Cluster; ++block) parts[block] = *ptx::in_block(table + row, block);
        table[rows + row] = merged(Cluster, [&](int block) { return parts[block]; });
      }
      ptx::cluster_arrive();
      totals += rows;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < N; ++i) summaries[i] = totals[i * across() + x()];
  }
};
