// What both directions need to pool a patch, which is the few neighbouring outputs that one thread computes.
//
// A thread works on `lanes` channels at once. They lie side by side in global memory, or apart in a staged tile.
//
// Config  those of pooling/reductions.cuh; backward, lanes, staged (whether the tensors are read from shared memory)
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
    Vector<T, lanes> values;
    if constexpr (Config::staged && Config::paired && is_same<T, Input>) {
      Vector<u32, (lanes + 1) / 2> pairs;
#pragma unroll
      for (int i = 0; i < lanes; i += 2) pairs.at[i / 2] = ptx::join_pair(at(x, i)->bits, at(x, i + 1)->bits);
      values = bit_cast<Vector<T, lanes>>(pairs);
    } else if constexpr (Config::staged) {
#pragma unroll
      for (int i = 0; i < lanes; ++i) values.at[i] = *at(x, i);
    } else {
      values = load_or<lanes>(at(x), inside, neutral);
    }
    return values;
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

template <typename T> DEVICE Cursor<T> cursor_at(T* origin, Dhw strides) { return {origin, strides, 1}; }

// Lanes that were loaded one by one are not worth packing first.
template <typename T> DEVICE Vector<Math, lanes> widened(const Vector<T, lanes>& x) {
  Vector<Math, lanes> result;
#pragma unroll
  for (int i = 0; i < lanes; ++i) result.at[i] = widen<Math>(x.at[i]);
  return Config::staged ? result : widen_all<Math>(x);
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
