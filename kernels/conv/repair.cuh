// Repairs the sums of a forward or backward-data pass whose products hold zero weights that the problem does not have:
// between the groups of a pack, or where a phase lacks a tap. Such a zero turns an input that is not finite into NaN.
//
// So only a sum that is NaN can be wrong, and it is redone by the definition. That is slow, and loss scaling fills
// whole tensors with NaN. One input that is NaN, and is a term of an output, proves that the output is right as it is.
// It does so for all channels of the group, and a thread looks at several pixels at once.
//
// primdesc/ops/convolution/cuda/repair.py has the members of `Params` that this reads.
#pragma once

#include "common/warp.cuh"
#include "conv/definition.cuh"
#include "ptx/hints.cuh"

namespace repair {

// Two sums at a time, which takes one comparison.
template <int Count, typename Sum> DEVICE bool has_nan(const Sum* sums) {
  bool found = false;
#pragma unroll
  for (int i = 0; i < Count; i += 2) found |= is_nan(sums[i]) | is_nan(sums[i + 1]);
  return found;
}

template <typename Sum, typename P> DEVICE Sum redo(const P& p, const Index<5>& out) {
  using Pass = decltype(P::window);
  const auto read = [&](const Index<5>& in) { return p.input_tensor.template read<Sum>(in); };
  return sum_by_definition<Sum, Pass::backward, Pass::border>(p, out, read);
}

// The channels of a group that the pass writes, and those that it sums over.
template <typename P> DEVICE const Divisor<s64>& group_outputs(const P& p) {
  return decltype(P::window)::backward ? p.filter.group_ic : p.filter.group_oc;
}
template <typename P> DEVICE s32 group_inputs(const P& p) {
  return (decltype(P::window)::backward ? p.filter.group_oc : p.filter.group_ic).value;
}

// A position of the input that output position `o` has a term for, or a negative number if it has none.
template <typename Pass> DEVICE s32 one_source(const WindowAxis& axis, s32 o) {
  const s32 stride = axis.stride.value, dilation = Pass::dilated ? axis.dilation.value : 1;
  const s32 last_tap = (s32(axis.kernel) - 1) * dilation;  // taps count in positions from the first
  if constexpr (Pass::backward) {
    const s32 padded = o + s32(axis.pad_begin);
    s32 source = min(s32(axis.stride.quotient(u32(padded))), s32(axis.dst_size) - 1), tap = padded - source * stride;
    while (Pass::dilated && tap <= last_tap && axis.dilation.remainder(u32(tap))) --source, tap += stride;
    return tap <= last_tap ? source : -1;
  } else {
    const s32 start = o * stride - s32(axis.pad_begin), before = max(-start, 0);
    const s32 tap = Pass::dilated ? s32(axis.dilation.quotient(u32(before + dilation - 1))) * dilation : before;
    return (tap <= last_tap) & (start + tap < s32(axis.src_size)) ? start + tap : -1;
  }
}

// Whether each output channel from `first` up to `end` has a weight that is NaN in each phase. For a whole warp.
template <typename P> DEVICE bool weights_are_nan(const P& p, s32 first, s32 end) {
  constexpr bool backward = decltype(P::window)::backward;
  if (!is_nan(widen<f32>(*p.weights.data))) return false;
  const auto phases = [](const WindowAxis& axis) -> u32 { return backward ? min(axis.kernel, axis.stride.value) : 1; };
  const u32 down = phases(p.window.h), across = phases(p.window.w), taps = phases(p.window.d) * down * across;
  const u32 count = (end - first) * taps;
  bool has_number = false;
#pragma unroll 1
  for (u32 number = lane_index(); number < count && !has_number; number += warp_size) {
    const u32 tap = number % taps;
    s64 group = first + number / taps;
    const s64 own = group_outputs(p).divmod(group), oc = backward ? 0 : own, ic = backward ? own : 0;
    const Index<6> at = p.filter.index(p.window, group, oc, ic, tap / across / down, tap / across % down, tap % across);
    has_number = !is_nan(p.weights.template read<f32>(at));
  }
  return !ptx::in_any_lane(has_number);
}

// A bit for each of a few pixels. The sums of a pixel that has neither bit are NaN by the definition.
struct Verdicts {
  u32 empty;    // its sums have no terms
  u32 unknown;  // no term was found to be NaN
};

// For one group of `Count` pixels. `locate(i, out)` gives the place of one in the output, or false if there is none.
template <int Count, typename P, typename Locate>
DEVICE Verdicts judge(const P& p, s32 group, bool nan_weights, Locate locate) {
  using Pass = decltype(P::window);
  constexpr s32 most_channels = 32;  // enough where half the values are infinities
  s64 offsets[Count];
  u32 empty = 0, unknown = 0;
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    Index<5> out;
    const bool exists = locate(i, out);
    const s32 d = one_source<Pass>(p.window.d, out[2]), h = one_source<Pass>(p.window.h, out[3]);
    const s32 w = one_source<Pass>(p.window.w, out[4]);
    const bool has_term = exists & ((d | h | w) >= 0);
    offsets[i] = has_term ? &p.input_tensor[{u32(out[0]), 0, u32(d), u32(h), u32(w)}] - p.input_tensor.data : 0;
    empty |= u32(exists & !has_term) << i, unknown |= u32(has_term & !nan_weights) << i;
  }
#pragma unroll 1
  for (s32 c = 0; unknown && c < min(group_inputs(p), most_channels); ++c) {
    const auto* const plane = &p.input_tensor[{0, u32(group * group_inputs(p) + c), 0, 0, 0}];
#pragma unroll
    for (int i = 0; i < Count; ++i) unknown &= ~(u32(is_nan(widen<f32>(plane[offsets[i]]))) << i);
  }
  // With a border, a window that lies outside the input has terms all the same.
  return Pass::border == Border::zeros ? Verdicts{empty, unknown} : Verdicts{0, empty | unknown};
}

// Repairs what a warp has put in shared memory: the channels from `first` up to `end` of `pixels` pixels, which is a
// multiple of `Count`. `locate(pixel, out)` is as above, and `sum_at(pixel, channel)` points to a sum, or is null.
template <typename Sum, int Count, typename P, typename Locate, typename SumAt>
DEVICE void staged_sums(const P& p, u32 pixels, s32 first, s32 end, Locate locate, SumAt sum_at) {
  __syncwarp();
  const bool nan_weights = weights_are_nan(p, first, end);
  const s32 size = group_outputs(p).value, first_group = group_outputs(p).quotient(u32(first));
  const u32 batches = pixels / Count;
  const u32 lane = ptx::kept(lane_index());  // or the kernel's main loop holds registers for what follows from it
  bool in_doubt = false;
#pragma unroll 1
  for (u32 item = lane; s32(first_group + item / batches) * size < end; item += warp_size) {
    const s32 group = first_group + item / batches, first_pixel = item % batches * Count;
    const auto locate_own = [&](int i, Index<5>& out) { return locate(first_pixel + i, out); };
    const Verdicts verdicts = judge<Count>(p, group, nan_weights, locate_own);
    in_doubt |= verdicts.unknown != 0;
#pragma unroll 1
    for (s32 channel = max(group * size, first); verdicts.empty && channel < min((group + 1) * size, end); ++channel) {
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        auto* const sum = sum_at(first_pixel + i, channel);
        if (sum && verdicts.empty >> i & 1) *sum = {};
      }
    }
  }
  __syncwarp();
  if (!ptx::in_any_lane(in_doubt)) return;
#pragma unroll 1
  for (u32 item = lane; s32(first + item / pixels) < end; item += warp_size) {
    auto* const sum = sum_at(item % pixels, first + item / pixels);
    Index<5> out;
    if (!sum || !is_nan(widen<f32>(*sum)) || !locate(item % pixels, out)) continue;
    out[1] = first + item / pixels;
    set(*sum, redo<Sum>(p, out));
  }
}

}  // namespace repair
