// The end of gemm/split_k.cu for partial sums of weights, which are one row with the weights in any order.
//
// Params  walk             which weight each element of the row is
//         window, filter   how to find that weight
//         weights          the output, which lies in the row's order if `Config::store_width` is above 1
#pragma once

#include "common/vector.cuh"

template <typename Sums> DEVICE void store_totals(const Params& p, const Sums& totals, s32, s32 element) {
  if constexpr (Config::store_width > 1) {
    store_vector(p.weights.data + element, narrow_all<typename decltype(p.weights)::Type>(totals));
  } else {
    const Index<6> at = p.walk[element];
    p.weights.write(p.filter.index(p.window, at[0], at[1], at[2], at[3], at[4], at[5]), totals.at[0]);
  }
}
