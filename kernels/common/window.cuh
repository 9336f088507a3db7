// One axis of a sliding window: tap `k` of dst position `o` lies at src position o*stride + k*dilation - pad_begin.
#pragma once

#include "common/tensor.cuh"

// What a position outside src reads, with NumPy's meanings.
enum class Border { zeros, reflect, replicate, circular, symmetric };

struct TapRange {
  s64 first, end;
  DEVICE s64 count() const { return end > first ? end - first : 0; }
};

struct WindowAxis {
  s64 src_size, dst_size, kernel, pad_begin, pad_end;
  Divisor<s64> stride, dilation;

  DEVICE s64 position(s64 o, s64 k) const { return o * stride.value + k * dilation.value - pad_begin; }

  // The taps of `o` that lie from position `low` up to, and not including, `high`.
  DEVICE TapRange taps_within(s64 o, s64 low, s64 high) const {
    const auto taps_before = [&](s64 limit) {
      const s64 distance = limit - position(o, 0);
      const s64 taps = distance <= 0 ? 0 : dilation.quotient(distance - 1) + 1;
      return taps < kernel ? taps : kernel;
    };
    return {taps_before(low), taps_before(high)};
  }

  // The src position that `position` reads, or -1 for a zero.
  template <Border border> DEVICE s64 source(s64 position) const {
    if (position >= 0 && position < src_size) return position;
    if (border == Border::zeros) return -1;
    if (border == Border::replicate || src_size == 1) return position < 0 ? 0 : src_size - 1;
    const s64 period = border == Border::circular ? src_size : 2 * src_size - (border == Border::reflect ? 2 : 0);
    const s64 phase = (position % period + period) % period;
    return phase < src_size ? phase : period - phase - (border == Border::symmetric);
  }

  // Calls `visit(k, i)` for each tap `k` of dst position `o` that reads a src position `i`.
  template <Border border, typename Visit> DEVICE void for_each_tap(s64 o, Visit visit) const {
#pragma unroll 1
    for (s64 k = 0; k < kernel; ++k) {
      const s64 i = source<border>(position(o, k));
      if (i >= 0) visit(k, i);
    }
  }

  // The adjoint: calls `visit(k, o)` for each tap `k` of any dst position `o` that reads src position `i`.
  template <Border border, typename Visit> DEVICE void for_each_reader(s64 i, Visit visit) const {
    const s64 padding = border == Border::zeros ? 0 : pad_begin + (pad_end > 0 ? pad_end : 0);
#pragma unroll 1
    for (s64 copy = -1; copy < padding; ++copy) {  // `i` itself, then each position in the padding that repeats it
      const s64 at = copy < 0 ? i : copy < pad_begin ? copy - pad_begin : copy - pad_begin + src_size;
      if (copy >= 0 && source<border>(at) != i) continue;
#pragma unroll 1
      for (s64 k = 0, reach = at + pad_begin; k < kernel && reach >= 0; ++k, reach -= dilation.value) {
        if (stride.remainder(reach) == 0 && stride.quotient(reach) < dst_size) visit(k, stride.quotient(reach));
      }
    }
  }
};

struct Window { WindowAxis d, h, w; };
