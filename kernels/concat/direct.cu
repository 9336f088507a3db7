// One source of any concat: one thread for each element of its slice of the output, padding included.
//
// Config  threads, Math, rank, axis, keeps_bits (no conversion)
// Params  walk (over the slice), start (of the slice, on the axis), input, output, and what `evaluate` reads
#include "generated.cuh"

using At = Index<Config::rank>;

template <typename Out, typename In> DEVICE Out converted(const Params& p, In value, const At& at) {
  if constexpr (Config::keeps_bits) return value;
  else return narrow<Out, false>(evaluate(p, widen<Config::Math>(value), at));
}

extern "C" __global__ void __launch_bounds__(Config::threads, 2) concat_direct(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  using Out = decltype(p.output)::Type;
  for_each(p.walk, [&](const At& in) {
    At out = in;
    out[Config::axis] += p.start;
    p.output[out] = p.walk.is_padding(in) ? Out{} : converted<Out>(p, p.input[in], in);
  });
}
