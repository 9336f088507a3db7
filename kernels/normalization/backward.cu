// diff_src = (diff_dst * scale - offset - normalized * slope) / deviation: one thread for each element, padding
// included. Global statistics have neither offset nor slope, and RMS normalization has no offset.
//
// Config  threads, and that of normalization/element.cuh
// Params  its own, and walk (over the output), output, and, unless they are `Absent`, offset, slope and diff_addend
#include "normalization/element.cuh"

extern "C" __global__ void __launch_bounds__(Config::threads, 2)
normalization_backward(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each(p.walk, [&](const At& at) {
    if (p.walk.is_padding(at)) {
      p.diff_addend.write(at, Math(0));
      p.output.write(at, Math(0));
      return;
    }
    const Math diff_dst = masked_diff_dst(p, at);
    Math gradient = diff_dst * p.scale.read<Math>(at);
    if constexpr (is_present<decltype(Params::slope)>) {
      gradient = gradient - p.offset.read<Math>(at) - normalized(p, at) * p.slope.read<Math>(at);
    }
    p.diff_addend.write(at, diff_dst);
    p.output.write(at, gradient * reciprocal_deviation(p, at));
  });
}
