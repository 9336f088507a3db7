// One sum of a forward or backward-data convolution, straight from the definition.
//
// Forward, an element gathers the taps of its window. Backward, it gathers from every window that read it, so no
// zero is multiplied. It stops at a NaN, which no further term can change.
#pragma once

#include "common/vector.cuh"
#include "conv/filter.cuh"

// The sum for the output element `out`. `p` has `window`, `filter` and `weights`, and `read(index)` gives the input.
template <typename Sum, bool Backward, Border border, typename P, typename Read>
DEVICE Sum sum_by_definition(const P& p, const Index<5>& out, Read read) {
  const auto& outputs = Backward ? p.filter.group_ic : p.filter.group_oc;
  const s64 inputs = Backward ? p.filter.group_oc.value : p.filter.group_ic.value;
  const s64 group = outputs.quotient(out[1]);
  const s64 channel = outputs.remainder(out[1]);
  const auto for_each_term = [](const WindowAxis& axis, s64 position, auto visit) {
    if constexpr (Backward) axis.for_each_reader<border>(position, visit);
    else axis.for_each_tap<border>(position, visit);
  };

  Sum sum = 0;
  for_each_term(p.window.d, out[2], [&](s64 kd, s64 d) {
    if (is_nan(sum)) return;
    for_each_term(p.window.h, out[3], [&](s64 kh, s64 h) {
      if (is_nan(sum)) return;
      for_each_term(p.window.w, out[4], [&](s64 kw, s64 w) {
#pragma unroll 1
        for (s64 c = 0; c < inputs && !is_nan(sum); ++c) {
          const s64 oc = Backward ? c : channel;
          const s64 ic = Backward ? channel : c;
          const Sum weight = p.weights.template read<Sum>(p.filter.index(p.window, group, oc, ic, kd, kh, kw));
          sum = multiply_add<Sum>(read(Index<5>{out[0], group * inputs + c, d, h, w}), weight, sum);
        }
      });
    });
  });
  return sum;
}
