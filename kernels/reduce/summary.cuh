// The reduce pipeline summarises each row of a tensor, and then computes each element's result from that summary.
// It decides which threads take a row, moves the data, and merges summaries in a fixed order. It knows no formula.
//
// An operation plugs in as the type of `Config::reduction`; softmax/reduction.cuh is an example. Any part of a row is
// summarised in two passes over data that is on chip. The first finds a pivot, such as the maximum, and the second a
// sum of terms that are relative to it. `x` is an element of the first input, and `y` one of the second, or else 0.
//
//   Summary                  a struct of `pivot` and `sum`. The pivot of one element is `x` itself, and sums add by +=
//   has_pivot                whether there is a first pass
//   pivot_is_maximum         whether that pass may compare 16-bit floats two at a time, in place of `combine`
//   empty()                  the summary of no element
//   neutral()                the `x` that changes no summary if `y` is 0, which fills vectors beyond the end of a row
//   combine(pivot, pivot)    the pivot of two parts together
//   add(summary, x, y)       adds a term to a summary whose pivot covers `x`, and returns a value that may be reused
//   rebased(summary, pivot)  the sum as it would be with the pivot of a larger part
//   Epilogue(summary)        the results of a row: `of(x, y)`, or `of(x, y, value from add)` where that is at hand
//
// The kernels of the pipeline read these:
// Config  reduction, summary_bytes, threads, has_y; the types Math, X, Y and Output
// Params  x, y, output (`Tensor`s with the axis first), row_starts, length (of a row), and what `evaluate` reads
#pragma once

#include "common/vector.cuh"
#include "generated.cuh"
#include "ptx/cluster.cuh"
#include "ptx/warp.cuh"

using Math = Config::Math;
using X = Config::X;
using Y = Config::Y;
using Output = Config::Output;
using Reduction = decltype(Config::reduction);
using Summary = Reduction::Summary;
using Pivot = decltype(Summary::pivot);

static_assert(sizeof(Summary) == Config::summary_bytes);

// Merges `part(0)` to `part(count - 1)`, in that order.
template <typename Part> DEVICE Summary merged(int count, Part part) {
  Summary total = Reduction::empty();
  for (int i = 0; i < count; ++i) total.pivot = Reduction::combine(total.pivot, part(i).pivot);
  for (int i = 0; i < count; ++i) total.sum += Reduction::rebased(part(i), total.pivot);
  return total;
}

// Merges over each run of `lanes` lanes of a warp, taking every `apart`-th. Both are powers of two.
template <int N> DEVICE void merge_lanes(Summary (&summaries)[N], int apart, int lanes) {
  if (apart == lanes) return;
  if constexpr (Reduction::has_pivot) {
    auto pivots = vector_of<N>([&](int i) { return summaries[i].pivot; });
    for (int mask = apart; mask < lanes; mask *= 2) {
#pragma unroll
      for (Pivot& pivot : pivots.at) pivot = Reduction::combine(pivot, ptx::from_lane_xor(pivot, mask));
    }
#pragma unroll
    for (int i = 0; i < N; ++i) summaries[i] = {pivots.at[i], Reduction::rebased(summaries[i], pivots.at[i])};
  }
  for (int mask = apart; mask < lanes; mask *= 2) {
#pragma unroll
    for (int i = 0; i < N; ++i) summaries[i].sum += ptx::from_lane_xor(summaries[i].sum, mask);
  }
}

// The results of a row that `lanes` neighbouring lanes hold in registers. The pivot of the whole row comes first, so
// no sum is rebased, and each term is computed only once.
template <int N>
DEVICE Vector<Math, N> results_in_lanes(const Vector<Math, N>& x, const Vector<Math, N>& y, int lanes) {
  Summary row = Reduction::empty();
  if constexpr (Reduction::has_pivot) {
#pragma unroll
    for (int i = 0; i < N; ++i) row.pivot = Reduction::combine(row.pivot, x.at[i]);
#pragma unroll 1
    for (int mask = 1; mask < lanes; mask *= 2) {
      row.pivot = Reduction::combine(row.pivot, ptx::from_lane_xor(row.pivot, mask));
    }
  }
  const auto reused = vector_of<N>([&](int i) { return Reduction::add(row, x.at[i], y.at[i]); });
#pragma unroll 1
  for (int mask = 1; mask < lanes; mask *= 2) row.sum += ptx::from_lane_xor(row.sum, mask);

  const Reduction::Epilogue epilogue(row);
  return vector_of<N>([&](int i) { return epilogue.of(x.at[i], y.at[i], reused.at[i]); });
}

// Neighbouring threads of a block that reduce some rows together: a few lanes, some warps, or the whole block. They
// form a grid, `across` threads wide and `depth` deep. The threads in a column of it hold parts of the same rows.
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
        const auto parts = vector_of<Cluster>([&](int block) { return *ptx::in_block(table + row, block); });
        table[rows + row] = merged(Cluster, [&](int block) { return parts.at[block]; });
      }
      ptx::cluster_arrive();
      totals += rows;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < N; ++i) summaries[i] = totals[i * across() + x()];
  }
};
