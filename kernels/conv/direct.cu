// Any forward or backward-data convolution, straight from the definition: one thread for each output element.
//
// Forward, an element gathers the taps of its window. Backward, it gathers from every window that read it, so
// nothing is scattered and no zero is multiplied. Takes every layout, type, border and chain of steps.
#include "generated.cuh"

using Sum = Config::Accumulator;
using Math = Config::Math;

template <typename Visit> DEVICE void for_each_term(const WindowAxis& axis, s64 position, Visit visit) {
  if constexpr (Config::backward) axis.for_each_reader<Config::border>(position, visit);
  else axis.for_each_tap<Config::border>(position, visit);
}

DEVICE Sum multiply_add(Sum a, Sum b, Sum sum) {
  if constexpr (is_same<Sum, s32>) return u32(a) * u32(b) + u32(sum);  // wraps
  else return fma(Math(a), Math(b), Math(sum));
}

extern "C" __global__ void __launch_bounds__(Config::threads, 2)
conv_direct(const __grid_constant__ Params p) {
  const auto& outputs = Config::backward ? p.filter.group_ic : p.filter.group_oc;
  const s64 inputs = Config::backward ? p.filter.group_oc.value : p.filter.group_ic.value;

  for_each(p.walk, [&](const Index<5>& out) {
    if (p.walk.is_padding(out)) return p.output.write(out, Math(0));
    const s64 group = outputs.quotient(out[1]), channel = outputs.remainder(out[1]);

    Sum sum = 0;
    for_each_term(p.window.d, out[2], [&](s64 kd, s64 d) {
      for_each_term(p.window.h, out[3], [&](s64 kh, s64 h) {
        for_each_term(p.window.w, out[4], [&](s64 kw, s64 w) {
          for (s64 c = 0; c < inputs; ++c) {
            const Index<5> in = {out[0], group * inputs + c, d, h, w};
            const s64 oc = Config::backward ? c : channel, ic = Config::backward ? channel : c;
            const Sum weight = p.weights.read<Sum>(p.filter.index(p.window, group, oc, ic, kd, kh, kw));
            sum = multiply_add(apply_input_steps(p, p.input.read<Sum>(in), in), weight, sum);
          }
        });
      });
    });
    p.output.write(out, apply_steps(p, Math(sum), out));
  });
}
