// One row of a softmax, shared out over the lanes of a warp.
//
// A lane gets the same elements in every pass, so the last pass may overwrite the input.
#pragma once

#include "common/warp.cuh"
#include "generated.cuh"

using Math = Config::Math;
using At = Index<Config::rank>;

template <typename Visit> DEVICE void for_each_in_row(At at, s64 first, s64 end, Visit visit) {
  for (at[Config::axis] = first + lane_index(); at[Config::axis] < end; at[Config::axis] += warp_size) visit(at);
}

// Calls `compute(row)` for each row that holds data, and writes zeros to the padding of the output.
template <typename Compute> DEVICE void for_each_row(const Params& p, Compute compute) {
  for_each<warp_size>(p.rows, [&](const At& row) {
    const bool is_padding = p.rows.is_padding(row);
    if (!is_padding) compute(row);
    for_each_in_row(row, is_padding ? 0 : p.length, p.padded_length, [&](const At& at) {
      p.output.write(at, Math(0));
    });
  });
}
