// From sums to the output, for any type and layout: the steps, the conversion and one store.
#pragma once

#include "common/vector.cuh"
#include "conv/output.cuh"

// `Config::store_width` neighbouring channels of one pixel. The planner makes them contiguous and aligned.
template <typename Sum> DEVICE void store_results(const Params& p, const Sum* sums, s32 line, s32 x, s32 channel) {
  Element at = {};
  if (!p.output.locate(line, x, channel, at.index)) return;
  auto* const address = &p.dst[at.index];
  Vector<Config::Math, Config::store_width> results;
#pragma unroll
  for (int i = 0; i < Config::store_width; ++i, ++at.index[1]) results.at[i] = result_of(p, sums[i], at);
  store_vector(address, narrow_all<Config::Dst>(results));
}
