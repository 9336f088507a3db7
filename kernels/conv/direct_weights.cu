// Any backward-weights convolution, straight from the definition: one warp for each weight.
//
// The lanes share out the dst pixels. The sum can have billions of terms, so it is kept in f64.
// With a `Scalar` of 1 for src, it gives the gradient of a bias.
//
// Config  Math, border
// Params  weights, walk                the output, and the order of its elements
//         src, dst, window, filter     the convolution
//         pixels                       the order of dst's pixels
#include "common/warp.cuh"
#include "generated.cuh"

using Math = Config::Math;

DEVICE f64 gradient(const Params& p, const Index<6>& weight) {
  // At most one of the three terms is not 0: the one whose axis spans the groups.
  const s64 group = weight[0] + p.filter.group_oc.quotient(weight[1]) + p.filter.group_ic.quotient(weight[2]);
  const s64 oc = group * p.filter.group_oc.value + p.filter.group_oc.remainder(weight[1]);
  const s64 ic = group * p.filter.group_ic.value + p.filter.group_ic.remainder(weight[2]);
  const auto source = [&](const WindowAxis& axis, s64 o, s64 tap) {
    return axis.source<Config::border>(axis.position(o, p.filter.stored_tap(axis, tap)));
  };

  f64 sum = 0;
  for (s64 number = lane_index(); number < p.pixels.count; number += warp_size) {
    Index<5> out = p.pixels[number];
    out[1] = oc;
    const Index<5> in = {out[0], ic, source(p.window.d, out[2], weight[3]), source(p.window.h, out[3], weight[4]),
                         source(p.window.w, out[4], weight[5])};
    if (in[2] >= 0 && in[3] >= 0 && in[4] >= 0) sum += p.src.read<Math>(in) * p.dst.read<Math>(out);
  }
  return warp_sum(sum);
}

extern "C" __global__ void __launch_bounds__(Config::threads, 2)
conv_direct_weights(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each<warp_size>(p.walk, [&](const Index<6>& weight) {
    const Math value = p.walk.is_padding(weight) ? 0 : gradient(p, weight);
    if (lane_index() == 0) p.weights.write(weight, value);
  });
}
