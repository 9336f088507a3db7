// The result of reducing some of the positions of one channel, in any order.
#pragma once

#include "pooling/reductions.cuh"
#include "ptx/warp.cuh"

struct alignas(2 * sizeof(Math)) Partial {
  Math value;
  u32 tap;

  // If nothing is larger than the least value, tap 0 is the winner indeed.
  static DEVICE Partial empty() {
    if constexpr (is_same<Math, s64>) return {Math(1ull << 63), 0};
    else return {Math(is_max ? -infinity() : 0), 0};
  }

  // An average sums its terms times `scale`, which is `scale_of_terms` of the image.
  DEVICE void take_later(Math x, u32 its_tap, Math scale) {
    if constexpr (!is_max) value = may_overflow_sum<Config::Src> ? multiply_add(x, scale, value) : value + x;
    else if (beats(x, value)) *this = {x, its_tap};
  }

  DEVICE void merge(Partial other) {
    if constexpr (!is_max) value += other.value;
    else if (other.tap < tap ? !beats(value, other.value) : beats(other.value, value)) *this = other;
  }

  DEVICE void merge_with_lane_xor(int mask) {
    merge({ptx::from_lane_xor(value, mask), is_max ? ptx::from_lane_xor(tap, mask) : 0});
  }

  DEVICE void write(const Params& p, s64 image, s64 channel) const {
    const Index<5> at = {image, channel};
    const Reciprocal reciprocal(p.length * scale_of_terms<Config::Src>(p.length));
    const Math result = is_max ? value : reciprocal.times(value);
    p.dst.write(at, evaluate(p, result, at));
    if (Config::has_workspace) p.workspace[at] = tap;
  }
};
