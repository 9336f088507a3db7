// Any forward resampling: one thread for each element of dst, padding included.
//
// Config  threads, Math, linear
// Params  walk (over the output), input, output, taps_d, taps_h, taps_w, and what `evaluate` reads
#include "generated.cuh"

using Math = Config::Math;
using At = Index<5>;

// Blends the input along the spatial axes from `Axis` on.
template <int Axis> DEVICE Math blend(const Params& p, const Tap (&taps)[3], At at) {
  if constexpr (Axis == 5) {
    return p.input.read<Math>(at);
  } else {
    const Tap tap = taps[Axis - 2];
    at[Axis] = tap.first;
    const Math low = blend<Axis + 1>(p, taps, at);
    if (!Config::linear || tap.weight == 0) return low;
    at[Axis] = tap.first + 1;
    const Math high = blend<Axis + 1>(p, taps, at);
    return Math(1 - tap.weight) * low + Math(tap.weight) * high;
  }
}

extern "C" __global__ void __launch_bounds__(Config::threads, 2) resampling_forward(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each(p.walk, [&](const At& at) {
    if (p.walk.is_padding(at)) return p.output.write(at, Math{});
    const Tap taps[3] = {p.taps_d[at[2]], p.taps_h[at[3]], p.taps_w[at[4]]};
    p.output.write(at, evaluate(p, blend<2>(p, taps, at), at));
  });
}
