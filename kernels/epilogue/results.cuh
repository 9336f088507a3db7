// From sums to the output, for any type and layout: the expression, the conversion and one store.
//
// Config  store_width      the channels of a vector
//         reads_operands   whether `result_of` loads anything
//         repairs          see epilogue/output.cuh
// Params  dst              the output, as a `Tensor`
#pragma once

#include "common/vector.cuh"
#include "epilogue/output.cuh"
#include "ptx/global.cuh"

// `Config::store_width` neighbouring channels of one pixel. The planner makes them contiguous and aligned.
struct Results {
  Vector<Config::Dst, Config::store_width> values;
  Config::Dst* address;
  bool inside;

  template <int Bytes = sizeof(values)> DEVICE void store() const {
    if constexpr (Bytes == 16) ptx::store_if(inside, address, bit_cast<typename Access<Bytes>::Type>(values));
    else if (inside) store_vector(address, values);
  }
};

// It has no branch, so that neighbouring calls share their arithmetic and wait for their operands together. A vector
// outside the output reads the operands of the first element, and stores nothing.
template <typename Sum> DEVICE Results results_at(const Params& p, const Sum* sums, s32 line, s32 x, s32 channel) {
  Element at = {};
  const bool inside = p.output.locate(line, x, channel, at.index);
#pragma unroll
  for (s64& position : at.index.at) position = u32(inside || !Config::reads_operands ? position : 0);

  const Index<5> pixel = {at.index[0], 0, at.index[2], at.index[3], at.index[4]};
  Config::Dst* const address = Config::store_width > 1 ? &p.dst[pixel] + at.index[1] : &p.dst[at.index];
  Vector<Config::Math, Config::store_width> values;
#pragma unroll
  for (int i = 0; i < Config::store_width; ++i) {
    values.at[i] = result_of(p, sums[i], at);
    ++at.index[1];
  }
  return {narrow_all<Config::Dst>(values), address, inside};
}

// The end of gemm/split_k.cu for a GEMM's target. `P::line_width` divides the rows into the output's lines.
template <typename P, typename Sums> DEVICE void store_totals(const P& p, Sums& totals, s32 row, s32 channel) {
  const s32 x = p.line_width.divmod(row);
  if constexpr (Config::repairs) {
#pragma unroll
    for (int i = 0; i < Config::store_width; ++i) repair_sum(p, totals.at[i], row, x, channel + i);
  }
  results_at(p, totals.at, row, x, channel).store();
}
