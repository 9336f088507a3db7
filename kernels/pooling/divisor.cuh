// The divisor of average pooling.
#pragma once

#include "common/window.cuh"

enum class Pooling { max, avg_include_padding, avg_exclude_padding };

// The taps of a window inside src, or inside src and its padding, which only `ceil_mode` makes a window overhang.
template <Pooling algorithm> DEVICE s64 divisor(const Window& window, s64 d, s64 h, s64 w) {
  const auto taps = [](const WindowAxis& axis, s64 o) {
    if (algorithm == Pooling::avg_exclude_padding) return axis.taps_within(o, 0, axis.src_size).count();
    return axis.taps_within(o, -axis.pad_begin, axis.src_size + axis.pad_end).count();
  };
  return taps(window.d, d) * taps(window.h, h) * taps(window.w, w);
}
