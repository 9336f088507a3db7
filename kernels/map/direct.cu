// Any map: one thread for each output element, padding included, in the order of the output's memory.
//
// Config  threads, Math, input_rank, keeps_bits (no conversion)
// Params  walk (over the output), origin (of the output in its tensor), index_map (see map/index_maps.cuh), input,
//         output, fill (where the input has no element), and what `evaluate_prologue` and `evaluate` read
#include "generated.cuh"

using Out = decltype(Params::output)::Type;
using InputAt = Index<Config::input_rank>;
using OutputAt = decltype(Params::origin);

template <typename In> DEVICE Out converted(const Params& p, In value, const InputAt& in, const OutputAt& out) {
  if constexpr (Config::keeps_bits) return value;
  else return narrow<Out, false>(evaluate(p, evaluate_prologue(p, widen<Config::Math>(value), in), out));
}

template <int Rank> DEVICE Index<Rank> operator+(Index<Rank> a, const Index<Rank>& b) {
#pragma unroll
  for (int axis = 0; axis < Rank; ++axis) a[axis] += b[axis];
  return a;
}

extern "C" __global__ void __launch_bounds__(Config::threads, 2) map_direct(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each(p.walk, [&](const OutputAt& out) {
    Out& result = p.output[p.origin + out];
    if (p.walk.is_padding(out)) return void(result = Out{});
    InputAt in;
    if (p.index_map.find(out, in)) result = converted(p, p.input[in], in, out);
    else result = p.fill;
  });
}
