// Weights that compute all phases of a strided backward-data convolution in one GEMM.
//
// With few src channels, a GEMM for each phase would load diff_dst again for each, to fill a few columns of a tile.
// So the phases go side by side: merged[phase * IC + ic, oc, offset] is the weight by which that phase takes diff_dst
// at that offset, or zero if it does not.
//
// Config  threads
// Params  merged, walk              the output, and the order of its elements
//         weights, window, filter   the convolution
//         lower                     the offset of the merged kernel's first tap
#include "generated.cuh"

// The tap by which `phase` reads `offset` along an axis, or -1.
DEVICE s64 tap_at(const WindowAxis& axis, s64 phase, s64 offset) {
  const s64 reach = phase + axis.pad_begin - offset * axis.stride.value;
  if (reach < 0 || axis.dilation.remainder(reach) != 0) return -1;
  return axis.dilation.quotient(reach) < axis.kernel ? axis.dilation.quotient(reach) : -1;
}

extern "C" __global__ void __launch_bounds__(Config::threads, 2)
conv_wgmma_merge_phases(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each(p.walk, [&](const Index<6>& at) {
    s64 phase = at[1];
    const s64 ic = p.filter.group_ic.divmod(phase);
    const s64 kw = tap_at(p.window.w, p.window.w.stride.divmod(phase), at[5] + p.lower.w);
    const s64 kh = tap_at(p.window.h, p.window.h.stride.divmod(phase), at[4] + p.lower.h);
    const s64 kd = tap_at(p.window.d, phase, at[3] + p.lower.d);
    p.merged[at] = {};
    if (kd >= 0 && kh >= 0 && kw >= 0) p.merged[at] = p.weights[p.filter.index(p.window, 0, at[2], ic, kd, kh, kw)];
  });
}
