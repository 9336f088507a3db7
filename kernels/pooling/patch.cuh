// Pooling of one patch, which is the few neighbouring outputs that one thread computes.
//
// A thread works on `lanes` channels at once. They lie side by side in global memory, or apart in a staged tile.
//
// Config  those of pooling/reductions.cuh; lanes, staged (whether the tensors are read from shared memory)
//         d, h, w        a `PatchAxis` each. Without `has_depth`, only position 0 comes up along d
//         paired         whether 16-bit floats are compared two to a register
//         whole_windows  whether every window has the same divisor
// Params  input, output, workspace; input_sizes, output_sizes
//         counted        the src positions before which a tap counts towards the divisor
//         neutral        a word of input elements that change no result
#pragma once

#include "pooling/reductions.cuh"

using D = decltype(Config::d);
using H = decltype(Config::h);
using W = decltype(Config::w);
using Input = decltype(Params::input)::Type;
using Output = decltype(Params::output)::Type;
using Tap = decltype(Params::workspace)::Type;

constexpr int lanes = Config::lanes;

DEVICE Dhw first_input(Dhw q) { return {D::first_input(q.d), H::first_input(q.h), W::first_input(q.w)}; }
DEVICE Dhw first_output(Dhw q) { return {q.d * D::outputs, q.h * H::outputs, q.w * W::outputs}; }
DEVICE Dhw first_window(Dhw q) { return Config::backward ? first_input(q) : first_output(q); }
DEVICE Dhw operator+(Dhw a, Dhw b) { return {a.d + b.d, a.h + b.h, a.w + b.w}; }

DEVICE bool is_inside(Dhw x, Dhw sizes) {
  return (!Config::has_depth || u32(x.d) < u32(sizes.d)) & (u32(x.h) < u32(sizes.h)) & (u32(x.w) < u32(sizes.w));
}

// Whether what was loaded from this position along an axis may be used.
DEVICE bool is_usable(s32 position, s32 size) { return !Config::staged || u32(position) < u32(size); }

// A tensor, seen from the first position of a patch.
template <typename T> struct Cursor {
  T* origin;
  Dhw strides;
  s32 lane_stride;

  // Shared memory is stepped through in bytes, which saves a shift for each address.
  DEVICE T* at(Dhw x, int lane = 0) const {
    if (!Config::staged) return origin + (x.d * strides.d + x.h * strides.h + x.w * strides.w);
    constexpr s32 size = sizeof(T);
    char* const row = reinterpret_cast<char*>(origin) + (x.d * (strides.d * size) + x.h * (strides.h * size));
    return reinterpret_cast<T*>(row + lane * (lane_stride * size) + x.w * (strides.w * size));
  }

  // Outside the tensor, global memory gives `neutral`. A tile gives what lies beside it, which must not be used.
  DEVICE Vector<T, lanes> load(Dhw x, bool inside, decltype(Params::neutral) neutral) const {
    if constexpr (Config::staged && Config::paired && is_same<T, Input>) {
      const auto pair = [&](int i) { return ptx::join_pair(at(x, 2 * i)->bits, at(x, 2 * i + 1)->bits); };
      return bit_cast<Vector<T, lanes>>(vector_of<ceil_div(lanes, 2)>(pair));
    } else if constexpr (Config::staged) {
      return vector_of<lanes>([&](int i) { return *at(x, i); });
    } else {
      return load_or<lanes>(at(x), inside, neutral);
    }
  }

  DEVICE void store(Dhw x, const Vector<T, lanes>& values) const {
    if constexpr (Config::staged) {
#pragma unroll
      for (int i = 0; i < lanes; ++i) *at(x, i) = values.at[i];
    } else {
      store_vector(at(x), values);
    }
  }
};

// Lanes that were loaded one by one are not worth packing first.
template <typename T> DEVICE Vector<Math, lanes> widened(const Vector<T, lanes>& x) {
  return Config::staged ? vector_of<lanes>([&](int i) { return widen<Math>(x.at[i]); }) : widen_all<Math>(x);
}

// What values are multiplied by as they are summed for an average.
DEVICE Math term_scale() { return scale_of_terms<Input>(D::kernel * H::kernel * W::kernel); }

// The reduction of one tap, as a row takes it in.
template <bool Scaled, typename Reduction> DEVICE auto term_of(const Reduction& x) {
  if constexpr (Scaled && may_overflow_sum<Input>) return typename Reduction::Terms{x.value, term_scale()};
  else return x;
}

// One over the divisor of the average at dst position `o`, for a sum of terms that were multiplied by `scale`.
// Where there is no such position, it is still finite.
DEVICE Reciprocal reciprocal_at(const Params& p, Dhw o, Math scale) {
  if (Config::whole_windows) return Reciprocal(D::kernel * H::kernel * W::kernel * scale);
  const auto taps = [](auto axis, s32 at, s32 end) {
    const s32 skipped = Config::algorithm == Pooling::avg_exclude_padding ? axis.taps_before(at, 0) : 0;
    return axis.kernel == 1 ? 1 : max(axis.taps_before(at, end) - skipped, 1);
  };
  return Reciprocal(taps(D{}, o.d, p.counted.d) * taps(H{}, o.h, p.counted.h) * taps(W{}, o.w, p.counted.w) * scale);
}

// Calls `visit(z, y, x)` for each output of a patch.
template <typename Visit> DEVICE void for_each_output(Visit visit) {
#pragma unroll
  for (int z = 0; z < D::outputs; ++z)
#pragma unroll
    for (int y = 0; y < H::outputs; ++y)
#pragma unroll
      for (int x = 0; x < W::outputs; ++x) visit(z, y, x);
}

template <typename T> DEVICE auto reduction_of(const Vector<T, lanes>& x) {
  if constexpr (!is_max) return Sum<lanes>{widened(x)};
  else if constexpr (Config::paired) return PairedMaximum<T, lanes>{bit_cast<Vector<u32, sizeof(x) / 4>>(x), {}};
  else return Maximum<lanes>{widened(x), {}};
}

template <typename T> DEVICE T either(bool first, T a, T b) { return first ? a : b; }

// Padding reads as the least value, so it wins only a window that holds nothing larger.
// Such a window gets its first tap inside src.
template <typename Reduction> DEVICE Vector<Tap, lanes> winning_taps(Reduction window, const Reduction& empty, Dhw o) {
  const auto padded = [](auto axis, s32 at) { return axis.pad ? axis.taps_before(at, 0) : 0; };
  const s32 first_tap = (padded(D{}, o.d) * H::kernel + padded(H{}, o.h)) * W::kernel + padded(W{}, o.w);
  if (D::pad || H::pad || W::pad) window.set_tap_where_equal(empty, first_tap);
  return vector_of<lanes>([&](int i) { return Tap(window.tap_of(i)); });
}

// Each row of src is reduced along w once, and merged into every window that holds it.
// `index_of(lane, o)` is the logical index of a lane at dst position `o`, for the operands of post-ops.
template <typename IndexOf>
DEVICE void pool_forward(const Params& p, Dhw q, Cursor<Input> src, Cursor<Output> dst, Cursor<Tap> workspace,
                         IndexOf index_of) {
  static_assert(Config::backward || D::outputs == 1);
  const Dhw first = first_input(q);
  const Dhw sizes = p.input_sizes;
  auto empty = reduction_of(Words<Input, lanes>(p.neutral).elements());
  using Reduction = decltype(empty);
  auto windows = repeated<H::outputs>(repeated<W::outputs>(empty));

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
          if (kd == 0 && kh == 0 && D::unrolled) windows.at[y].at[x] = either(usable, row.at[x], empty);
          else if (kh >= 0) windows.at[y].at[x].merge(row.at[x], (kd * H::kernel + kh) * W::kernel, usable);
        }
      }
    }
  }

  for_each_output([&](int z, int y, int x) {
    const Dhw o = first_output(q) + Dhw{z, y, x};
    if (!is_inside(o, p.output_sizes)) return;
    auto result = windows.at[y].at[x].values();
    if constexpr (!is_max) result = reciprocal_at(p, o, term_scale()).times(result);
    result = vector_of<lanes>([&](int i) { return evaluate(p, result.at[i], index_of(i, o)); });
    dst.store({z, y, x}, narrow_all<Output>(result));
    if constexpr (Config::has_workspace) workspace.store({z, y, x}, winning_taps(windows.at[y].at[x], empty, o));
  });
}

// A patch of diff_src gathers from every window that reaches it, with no atomics.
DEVICE void pool_backward(const Params& p, Dhw q, Cursor<Input> diff_dst, Cursor<Output> diff_src,
                          Cursor<Tap> workspace) {
  const Dhw first = first_input(q);
  const Dhw sizes = p.input_sizes;
  Sum<lanes> sums[D::outputs][H::outputs][W::outputs] = {};

#pragma unroll(D::unroll)
  for (int d = 0; d < D::span; ++d) {
#pragma unroll(H::unroll)
    for (int h = 0; h < H::span; ++h) {
      const bool row_usable = (!Config::has_depth || is_usable(first.d + d, sizes.d)) & is_usable(first.h + h, sizes.h);
      // For an average, what this row of windows gives to each column. Adding to -0 compiles to nothing.
      auto row = repeated<W::outputs>(Sum<lanes>{repeated<lanes>(Math(-0.0f))});
#pragma unroll(W::unroll)
      for (int w = 0; w < W::span; ++w) {
        const Dhw o = first + Dhw{d, h, w};
        const bool inside = is_inside(o, sizes);
        const bool usable = is_usable(o.w, sizes.w);
        Sum<lanes> gradient = {widened(diff_dst.load({d, h, w}, inside, p.neutral))};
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
