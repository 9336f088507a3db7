// The end of gemm/split_k.cu for a GEMM's target. `Params::line_width` divides the rows into the output's lines.
#pragma once

#include "epilogue/results.cuh"

template <typename Sums> DEVICE void store_totals(const Params& p, Sums& totals, s32 row, s32 channel) {
  const s32 x = p.line_width.divmod(row);
  if constexpr (Config::repairs) {
#pragma unroll
    for (int i = 0; i < Config::store_width; ++i) repair_sum(p, totals.at[i], row, x, channel + i);
  }
  results_at(p, totals.at, row, x, channel).store();
}
