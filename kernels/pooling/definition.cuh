// The rules of pooling that every kernel follows: which tap holds the maximum, and what an average divides by.
#pragma once

#include "common/window.cuh"

enum class Pooling { max, avg_include_padding, avg_exclude_padding };

// The maximum is the last NaN, else the first of the largest values.
template <typename T> DEVICE bool beats(T later, T earlier) { return (later > earlier) | (later != later); }

DEVICE TapRange taps_inside(const WindowAxis& axis, s64 o) { return axis.taps_within(o, 0, axis.src_size); }

// The taps of a window inside src, or inside src and its padding, which only `ceil_mode` makes a window overhang.
template <Pooling algorithm> DEVICE s64 divisor(const Window& window, s64 d, s64 h, s64 w) {
  const auto taps = [](const WindowAxis& axis, s64 o) {
    if (algorithm == Pooling::avg_exclude_padding) return taps_inside(axis, o).count();
    return axis.taps_within(o, -axis.pad_begin, axis.src_size + axis.pad_end).count();
  };
  return taps(window.d, d) * taps(window.h, h) * taps(window.w, w);
}
