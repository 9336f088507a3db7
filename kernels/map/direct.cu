// Any map: one thread for each output element, padding included, in the order of the output's memory.
//
// Config  threads, Math, rank, remaps, keeps_bits (no conversion)
// Params  walk (over the output), input, output, remap, and what `evaluate_prologue` and `evaluate` read
#include "generated.cuh"

using At = Index<Config::rank>;

// The input position that output position `at` holds. The remap table runs over the flattened axes from 2 on.
DEVICE At source(const Params& p, At at) {
  if constexpr (Config::remaps) {
    s64 position = 0;
#pragma unroll
    for (int axis = 2; axis < Config::rank; ++axis) position = position * p.walk.axes[axis].size + at[axis];
    position = p.remap[position];
#pragma unroll
    for (int axis = Config::rank - 1; axis >= 2; --axis) {
      at[axis] = position % p.walk.axes[axis].size;
      position /= p.walk.axes[axis].size;
    }
  }
  return at;
}

template <typename Out, typename In> DEVICE Out converted(const Params& p, In value, const At& in, const At& out) {
  if constexpr (Config::keeps_bits) return value;
  else return narrow<Out, false>(evaluate(p, evaluate_prologue(p, widen<Config::Math>(value), in), out));
}

extern "C" __global__ void __launch_bounds__(Config::threads, 2) map_direct(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  using Out = decltype(p.output)::Type;
  for_each(p.walk, [&](const At& out) {
    if (p.walk.is_padding(out)) return void(p.output[out] = Out{});
    const At in = source(p, out);
    p.output[out] = converted<Out>(p, p.input[in], in, out);
  });
}
