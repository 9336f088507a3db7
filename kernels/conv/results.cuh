// From sums to the output, for any type and layout: the steps, the conversion and one store.
#pragma once

#include "common/vector.cuh"
#include "conv/output.cuh"
#include "ptx/store.cuh"

// `Config::store_width` neighbouring channels of one pixel. The planner makes them contiguous and aligned.
template <typename Sum> DEVICE void store_results(const Params& p, const Sum* sums, s32 line, s32 x, s32 channel) {
  using Results = Vector<Config::Dst, Config::store_width>;
  Element at = {};
  const bool inside = p.output.locate(line, x, channel, at.index);
  const auto results = [&] {
    Vector<Config::Math, Config::store_width> values;
#pragma unroll
    for (int i = 0; i < Config::store_width; ++i, ++at.index[1]) values.at[i] = result_of(p, sums[i], at);
    return narrow_all<Config::Dst>(values);
  };

  if constexpr (sizeof(Results) == 16) {
    // The pixel's address comes first and needs no branch, so that neighbouring stores share and overlap the work.
    const Index<5> pixel = {u32(at.index[0]), 0, u32(at.index[2]), u32(at.index[3]), u32(at.index[4])};
    Config::Dst* const address = &p.dst[pixel] + u32(at.index[1]);
    Results stored = {};
    if (inside || !Config::reads_operands) stored = results();
    ptx::store_if(inside, address, bit_cast<uint4>(stored));
  } else if (inside) {
    Config::Dst* const address = &p.dst[at.index];
    store_vector(address, results());
  }
}
