// Forward pooling of one patch. Each row of src is reduced along w once, and merged into every window that holds it.
#pragma once

#include "pooling/patch.cuh"

template <typename T> DEVICE auto reduction_of(const Vector<T, lanes>& x) {
  if constexpr (!is_max) return Sum<lanes>{widened(x)};
  else if constexpr (Config::paired) return PairedMaximum<T, lanes>{bit_cast<Vector<u32, sizeof(x) / 4>>(x), {}};
  else return Maximum<lanes>{widened(x), {}};
}

template <typename T> DEVICE T either(bool first, T a, T b) { return first ? a : b; }

// Padding reads as the least value, so it wins only a window that holds nothing larger.
// Such a window gets its first tap inside src.
template <typename Reduction>
DEVICE Vector<Tap, lanes> winning_taps(Reduction window, const Reduction& empty, Dhw o) {
  Vector<Tap, lanes> taps = {};
  if constexpr (is_max) {
    const auto padded = [](auto axis, s32 at) { return axis.pad ? axis.taps_before(at, 0) : 0; };
    const s32 first_tap = (padded(D{}, o.d) * H::kernel + padded(H{}, o.h)) * W::kernel + padded(W{}, o.w);
    if (D::pad || H::pad || W::pad) window.set_tap_where_equal(empty, first_tap);
#pragma unroll
    for (int i = 0; i < lanes; ++i) taps.at[i] = window.tap_of(i);
  }
  return taps;
}

// `index_of(lane, o)` is the logical index of a lane at dst position `o`, for the operands of post-ops.
template <typename IndexOf>
DEVICE void pool_forward(const Params& p, Dhw q, Cursor<Input> src, Cursor<Output> dst, Cursor<Tap> workspace,
                         IndexOf index_of) {
  static_assert(Config::backward || D::outputs == 1);
  const Dhw first = first_input(q);
  const Dhw sizes = p.input_sizes;
  auto empty = reduction_of(Words<Input, lanes>(p.neutral).elements());
  using Reduction = decltype(empty);

  Vector<Reduction, W::outputs> windows[H::outputs];
#pragma unroll
  for (int y = 0; y < H::outputs; ++y) windows[y] = repeated<W::outputs>(empty);

#pragma unroll(D::unroll)
  for (int d = 0; d < D::span; d += D::step) {
#pragma unroll(H::unroll)
    for (int h = 0; h < H::span; h += H::step) {
      auto row = repeated<W::outputs>(empty);
#pragma unroll(W::unroll)
      for (int w = 0; w < W::span; w += W::step) {
        const bool inside = is_inside(first + Dhw{d, h, w}, sizes);
        const auto value = term_of<!is_max>(reduction_of(src.load({d, h, w}, inside, p.neutral)));
#pragma unroll
        for (int x = 0; x < W::outputs; ++x) {
          const s32 kw = W::tap(q.w, w, x);
          const bool usable = W::is_always_inside(kw) || is_usable(first.w + w, sizes.w);
          if (kw == 0 && W::unrolled) row.at[x] = either<Reduction>(usable, value, empty);
          else if (kw >= 0) row.at[x].merge(value, kw, usable);
        }
      }
#pragma unroll
      for (int y = 0; y < H::outputs; ++y) {
        const s32 kd = D::tap(q.d, d, 0);
        const s32 kh = H::tap(q.h, h, y);
        const bool usable = (D::is_always_inside(kd) || is_usable(first.d + d, sizes.d)) &
                            (H::is_always_inside(kh) || is_usable(first.h + h, sizes.h));
#pragma unroll
        for (int x = 0; x < W::outputs; ++x) {
          if (kd == 0 && kh == 0 && D::unrolled) windows[y].at[x] = either(usable, row.at[x], empty);
          else if (kh >= 0) windows[y].at[x].merge(row.at[x], (kd * H::kernel + kh) * W::kernel, usable);
        }
      }
    }
  }

#pragma unroll
  for (int y = 0; y < H::outputs; ++y) {
#pragma unroll
    for (int x = 0; x < W::outputs; ++x) {
      const Dhw o = first_output(q) + Dhw{0, y, x};
      if (!is_inside(o, p.output_sizes)) continue;
      auto result = windows[y].at[x].values();
      if constexpr (!is_max) result = reciprocal_at(p, o, term_scale()).times(result);
#pragma unroll
      for (int i = 0; i < lanes; ++i) result.at[i] = evaluate(p, result.at[i], index_of(i, o));
      dst.store({0, y, x}, narrow_all<Output>(result));
      if constexpr (Config::has_workspace) workspace.store({0, y, x}, winning_taps(windows[y].at[x], empty, o));
    }
  }
}
