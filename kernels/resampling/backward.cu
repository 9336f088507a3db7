// Any backward resampling: one thread for each element of diff_src, padding included.
//
// It gathers from the elements of diff_dst that read it, in a fixed order, so there are no atomics.
//
// Config  threads, Math, linear
// Params  walk (over the output), input, output, and for each of d, h and w its taps_ and readers_
#include "generated.cuh"

using Math = Config::Math;
using At = Index<5>;

// Sums the shares of the input along the spatial axes from `Axis` on, on which `at` is still an index of diff_src.
template <int Axis> DEVICE Math gather(const Params& p, At at) {
  if constexpr (Axis == 5) {
    return p.input.read<Math>(at);
  } else {
    const Tap* const taps = Axis == 2 ? p.taps_d : Axis == 3 ? p.taps_h : p.taps_w;
    const s64 own = at[Axis];
    const Readers readers = (Axis == 2 ? p.readers_d : Axis == 3 ? p.readers_h : p.readers_w)[own];
    Math sum = 0;
#pragma unroll 1
    for (s64 reader = readers.begin; reader < readers.end; ++reader) {
      at[Axis] = reader;
      const Math weight = Config::linear ? taps[reader].weight_of<Math>(own) : 1;
      sum += weight * gather<Axis + 1>(p, at);
    }
    return sum;
  }
}

extern "C" __global__ void __launch_bounds__(Config::threads, 2) resampling_backward(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each(p.walk, [&](const At& at) { p.output.write(at, p.walk.is_padding(at) ? Math{} : gather<2>(p, at)); });
}
