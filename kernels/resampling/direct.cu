// Any resampling, in either direction: one thread for each output element, padding included.
//
// Along each spatial axis, output `o` is the weighted sum of the inputs from `first[o]` on. The backward pass has the
// transposed tables, so it gathers too, in a fixed order and with no atomics.
//
// Config  threads, Math, picks (whether each output is one input, so that the weights are not read)
// Params  walk (over the output), input, output, and what `evaluate` reads
//         first_d, first_h, first_w, weights_d, weights_h, weights_w, and taps (the weights in a row of each table)
#include "generated.cuh"

using Math = Config::Math;
using At = Index<5>;

// Blends the input along the spatial axes from `Axis` on, on which `at` is still an index of the output.
template <int Axis> DEVICE Math blend(const Params& p, At at) {
  if constexpr (Axis == 5) {
    return p.input.read<Math>(at);
  } else {
    const s64 own = at[Axis];
    at[Axis] = (Axis == 2 ? p.first_d : Axis == 3 ? p.first_h : p.first_w)[own];
    if constexpr (Config::picks) {
      return blend<Axis + 1>(p, at);
    } else {
      const s64 taps = p.taps[Axis - 2];
      const Math* const weights = (Axis == 2 ? p.weights_d : Axis == 3 ? p.weights_h : p.weights_w) + own * taps;
      Math sum = 0;
#pragma unroll 1
      for (s64 tap = 0; tap < taps; ++tap, ++at[Axis]) sum = add_tap(sum, weights[tap], blend<Axis + 1>(p, at));
      return sum;
    }
  }
}

extern "C" __global__ void __launch_bounds__(Config::threads, 2) resampling_direct(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each(p.walk, [&](const At& at) {
    p.output.write(at, p.walk.is_padding(at) ? Math{} : evaluate(p, blend<2>(p, at), at));
  });
}
