// Any forward pooling, straight from the definition: one thread for each dst element.
//
// Config  threads, Math, algorithm, has_workspace, has_parts (whether pooling/direct_parts.cu has run first)
// Params  walk (over dst), window, src, dst, workspace, lowest (the maximum of a window with no tap inside src);
//         with `has_parts`, that kernel's partials, winners and parts
#include "generated.cuh"

using Math = Config::Math;

// Calls `visit(value, tap)` for the taps of `out` that lie inside src, in row-major order. After
// pooling/direct_parts.cu, each call stands for a range of them.
template <typename P, typename Visit> DEVICE void for_each_value(const P& p, const Index<5>& out, Visit visit) {
  if constexpr (Config::has_parts) {
#pragma unroll 4
    for (s32 part = 0; part < p.parts; ++part) {
      const Index<6> at = {out[0], out[1], out[2], out[3], out[4], part};
      if (p.winners[at] >= 0) visit(p.partials[at], p.winners[at]);
    }
    return;
  }
  const auto& [d, h, w] = p.window;
  const TapRange ds = taps_inside(d, out[2]);
  const TapRange hs = taps_inside(h, out[3]);
  const TapRange ws = taps_inside(w, out[4]);
  for (s32 kd = ds.first; kd < ds.end; ++kd)
    for (s32 kh = hs.first; kh < hs.end; ++kh)
      for (s32 kw = ws.first; kw < ws.end; ++kw) {
        const Index<5> in = {out[0], out[1], d.position(out[2], kd), h.position(out[3], kh), w.position(out[4], kw)};
        visit(p.src.template read<Math>(in), (kd * s32(h.kernel) + kh) * s32(w.kernel) + kw);
      }
}

extern "C" __global__ void __launch_bounds__(Config::threads, 2)
pooling_direct_forward(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each(p.walk, [&](const Index<5>& out) {
    const bool is_padding = p.walk.is_padding(out);
    Math result = p.lowest;
    s32 winner = -1;
    if (!is_padding && Config::algorithm == Pooling::max) {
      for_each_value(p, out, [&](Math value, s32 tap) {
        if (winner >= 0 && !beats(value, result)) return;
        result = value;
        winner = tap;
      });
    } else if (!is_padding) {
      f64 sum = 0;  // a global window can hold millions of values
      for_each_value(p, out, [&](f64 value, s32) { sum += value; });
      result = sum / divisor<Config::algorithm>(p.window, out[2], out[3], out[4]);
    }
    p.dst.write(out, is_padding ? Math(0) : evaluate(p, result, out));
    if (Config::has_workspace) p.workspace[out] = winner < 0 ? 0 : winner;
  });
}
