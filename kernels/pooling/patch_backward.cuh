// Backward pooling of one patch of diff_src, which gathers from every window that reaches it. No atomics.
#pragma once

#include "pooling/patch.cuh"

using Gradient = Sum<lanes>;

// Calls `visit(z, y, x)` for each output of a patch.
template <typename Visit> DEVICE void for_each_output(Visit visit) {
#pragma unroll
  for (int z = 0; z < D::outputs; ++z)
#pragma unroll
    for (int y = 0; y < H::outputs; ++y)
#pragma unroll
      for (int x = 0; x < W::outputs; ++x) visit(z, y, x);
}

DEVICE void pool_backward(const Params& p, Dhw q, Cursor<Input> diff_dst, Cursor<Output> diff_src,
                          Cursor<Tap> workspace) {
  const Dhw first = first_input(q);
  const Dhw sizes = p.input_sizes;
  Gradient sums[D::outputs][H::outputs][W::outputs] = {};

#pragma unroll(D::unroll)
  for (int d = 0; d < D::span; ++d) {
#pragma unroll(H::unroll)
    for (int h = 0; h < H::span; ++h) {
      const bool row_usable = (!Config::has_depth || is_usable(first.d + d, sizes.d)) & is_usable(first.h + h, sizes.h);
      // For an average, what this row of windows gives to each column. Adding to -0 compiles to nothing.
      auto row = repeated<W::outputs>(Gradient{repeated<lanes>(Math(-0.0f))});
#pragma unroll(W::unroll)
      for (int w = 0; w < W::span; ++w) {
        const Dhw o = first + Dhw{d, h, w};
        const bool inside = is_inside(o, sizes);
        const bool usable = is_usable(o.w, sizes.w);
        Gradient gradient = {widened(diff_dst.load({d, h, w}, inside, p.neutral))};
        if constexpr (is_max) {
          const auto winners = widen_all<s32>(workspace.load({d, h, w}, inside, p.neutral));
          for_each_output([&](int z, int y, int x) {
            const s32 kd = D::tap(q.d, d, z);
            const s32 kh = H::tap(q.h, h, y);
            const s32 kw = W::tap(q.w, w, x);
            if ((kd | kh | kw) < 0) return;
            const s32 tap = (kd * H::kernel + kh) * W::kernel + kw;
#pragma unroll
            for (int i = 0; i < lanes; ++i) {
              if (row_usable & usable & (winners.at[i] == tap)) sums[z][y][x].value.at[i] += gradient.value.at[i];
            }
          });
        } else {
          if (!Config::whole_windows) gradient.value = reciprocal_at(p, o, 1).times(gradient.value);
          const auto term = term_of<Config::whole_windows>(gradient);
#pragma unroll
          for (int x = 0; x < W::outputs; ++x) row.at[x].merge(term, 0, usable & (W::tap(q.w, w, x) >= 0));
        }
      }
      for_each_output([&](int z, int y, int x) {
        if (!is_max) sums[z][y][x].merge(row.at[x], 0, row_usable & ((D::tap(q.d, d, z) | H::tap(q.h, h, y)) >= 0));
      });
    }
  }

  for_each_output([&](int z, int y, int x) {
    if (!is_inside(first_output(q) + Dhw{z, y, x}, p.output_sizes)) return;
    const auto& sum = sums[z][y][x].value;
    const bool divides_last = !is_max && Config::whole_windows;
    diff_src.store({z, y, x}, narrow_all<Output>(divides_last ? reciprocal_at(p, {}, term_scale()).times(sum) : sum));
  });
}
