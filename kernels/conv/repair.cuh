// Repairs the sums of a forward or backward-data pass whose products hold zero weights that the problem does not have:
// between the groups of a pack, or where a phase lacks a tap. Such a zero turns an input that is not finite into NaN.
//
// So only a sum that is NaN can be wrong, and it is redone by the definition. That is slow, and loss scaling fills
// whole tensors with NaN. One input that is NaN, and is a term of an output, proves that the output is right as it is,
// in all channels of its group. So kernels first look for such a term, once for each pixel and group.
//
// Params   window, filter          the problem, as conv/filter.cuh has it
//          input_tensor, weights   the two factors, read by index
#pragma once

#include "common/warp.cuh"
#include "conv/filter.cuh"
#include "ptx/hints.cuh"

namespace repair {

constexpr s32 most_channels = 32;  // that are searched for a NaN, which is enough where half the values are infinities

// Two sums at a time, which takes one comparison.
template <int Count, typename Sum> DEVICE bool has_nan(const Sum* sums) {
  bool found = false;
#pragma unroll
  for (int i = 0; i < Count; i += 2) found |= is_nan(sums[i]) | is_nan(sums[i + 1]);
  return found;
}

// The same divisor for 32-bit numbers, which take half the instructions.
DEVICE Divisor<s32> narrowed(const Divisor<s64>& divisor) {
  return {s32(divisor.value), s32(u32((u64(divisor.multiplier) - 1) >> 32) + 1), s32(divisor.shift)};
}

// The channels of a group that the pass writes, and those that it sums over.
template <typename P> DEVICE Divisor<s32> group_outputs(const P& p) {
  return narrowed(decltype(P::window)::backward ? p.filter.group_ic : p.filter.group_oc);
}
template <typename P> DEVICE s32 group_inputs(const P& p) {
  return (decltype(P::window)::backward ? p.filter.group_oc : p.filter.group_ic).value;
}

// `output` and `input` count within the group.
template <typename Sum, typename P>
DEVICE Sum weight(const P& p, u32 group, u32 output, u32 input, u32 kd, u32 kh, u32 kw) {
  constexpr bool backward = decltype(P::window)::backward;
  const u32 oc = backward ? input : output;
  const u32 ic = backward ? output : input;
  return p.weights.template read<Sum>(p.filter.index(p.window, group, oc, ic, kd, kh, kw));
}

// A position of the input that output position `o` has a term for, or a negative number if it has none.
template <typename Pass> DEVICE s32 one_source(const WindowAxis& axis, s32 o) {
  const s32 stride = axis.stride.value;
  const s32 dilation = Pass::dilated ? axis.dilation.value : 1;
  const s32 last_tap = (s32(axis.kernel) - 1) * dilation;  // taps count in positions from the first
  if constexpr (Pass::backward) {
    const s32 padded = o + s32(axis.pad_begin);
    s32 source = min(narrowed(axis.stride).quotient(padded), s32(axis.dst_size) - 1);
    s32 tap = padded - source * stride;
    for (; Pass::dilated && tap <= last_tap && narrowed(axis.dilation).remainder(tap); tap += stride) --source;
    return tap <= last_tap ? source : -1;
  } else {
    const s32 start = o * stride - s32(axis.pad_begin);
    const s32 before = max(-start, 0);
    const s32 tap = Pass::dilated ? narrowed(axis.dilation).quotient(before + dilation - 1) * dilation : before;
    return (tap <= last_tap) & (start + tap < s32(axis.src_size)) ? start + tap : -1;
  }
}

// Calls `visit(tap, position of the input)` for each term that output position `o` has along an axis.
template <typename Pass, typename Visit> DEVICE void for_each_term(const WindowAxis& axis, s32 o, Visit visit) {
  static_assert(!Pass::backward || Pass::border == Border::zeros);
#pragma unroll 1
  for (s32 tap = 0; tap < s32(axis.kernel); ++tap) {
    const s32 shift = tap * s32(axis.dilation.value) - s32(axis.pad_begin);
    if constexpr (Pass::backward) {
      s32 source = o - shift;
      if (source >= 0 && !narrowed(axis.stride).divmod(source) && source < s32(axis.dst_size)) visit(tap, source);
    } else {
      const s32 source = axis.source<Pass::border>(o * s32(axis.stride.value) + shift);
      if (source >= 0) visit(tap, source);
    }
  }
}

// The sum of the output element `out` by the definition, which ends at a NaN. Sets `*met_nan` if that is an input.
// Unlike conv/definition.cuh it counts in 32 bits, as it has only the registers that a mainloop leaves.
template <typename Sum, typename P> DEVICE Sum redo(const P& p, const Index<5>& out, bool* met_nan = nullptr) {
  using Pass = decltype(P::window);
  s32 group = out[1];
  const u32 output = group_outputs(p).divmod(group);
  Sum sum = 0;
  for_each_term<Pass>(p.window.d, out[2], [&](u32 kd, u32 d) {
    if (is_nan(sum)) return;
    for_each_term<Pass>(p.window.h, out[3], [&](u32 kh, u32 h) {
      if (is_nan(sum)) return;
      for_each_term<Pass>(p.window.w, out[4], [&](u32 kw, u32 w) {
#pragma unroll 1
        for (u32 input = 0; input < group_inputs(p) && !is_nan(sum); ++input) {
          const Sum value = p.input_tensor.template read<Sum>({u32(out[0]), group * group_inputs(p) + input, d, h, w});
          sum = fma(value, weight<Sum>(p, group, output, input, kd, kh, kw), sum);
          if (met_nan) *met_nan |= is_nan(value);
        }
      });
    });
  });
  return sum;
}

// Whether each output channel from `first` up to `end` has a weight that is NaN in each phase. For a whole warp.
template <typename P> DEVICE bool weights_are_nan(const P& p, s32 first, s32 end) {
  constexpr bool backward = decltype(P::window)::backward;
  if (fabs(widen<f32>(*p.weights.data)) < infinity()) return false;
  const auto phases = [](const WindowAxis& axis) -> u32 { return backward ? min(axis.kernel, axis.stride.value) : 1; };
  const u32 width = phases(p.window.w);
  const u32 height = phases(p.window.h);
  const u32 taps = phases(p.window.d) * height * width;
  bool found = true;
#pragma unroll 1
  for (u32 number = lane_index(); number < (end - first) * taps && found; number += warp_size) {
    const u32 tap = number % taps;
    s32 group = first + number / taps;
    const s32 output = group_outputs(p).divmod(group);
    found = false;
#pragma unroll 1
    for (s32 input = 0; input < min(group_inputs(p), most_channels) && !found; ++input) {
      found = is_nan(weight<f32>(p, group, output, input, tap / width / height, tap / width % height, tap % width));
    }
  }
  return !ptx::in_any_lane(!found);
}

// A bit for each of a few pixels. The sums of a pixel that has neither bit are NaN by the definition.
struct Verdicts {
  u32 empty;    // its sums have no terms
  u32 unknown;  // no term was found to be NaN
};

// Judges one group of `Count` pixels, whose loads are all in flight together. `locate(i, out)` gives the index of one
// in the output, or false if there is none.
template <int Count, typename P, typename Locate>
DEVICE Verdicts judge(const P& p, s32 group, bool nan_weights, Locate locate) {
  using Pass = decltype(P::window);
  s64 offsets[Count];
  u32 empty = 0;
  u32 unknown = 0;
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    Index<5> out;
    const bool exists = locate(i, out);
    const s32 d = one_source<Pass>(p.window.d, out[2]);
    const s32 h = one_source<Pass>(p.window.h, out[3]);
    const s32 w = one_source<Pass>(p.window.w, out[4]);
    const bool has_term = exists & ((d | h | w) >= 0);
    offsets[i] = has_term ? &p.input_tensor[{u32(out[0]), 0, u32(d), u32(h), u32(w)}] - p.input_tensor.data : 0;
    empty |= u32(exists & !has_term) << i;
    unknown |= u32(has_term & !nan_weights) << i;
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
  const s32 size = group_outputs(p).value;
  const s32 first_group = group_outputs(p).quotient(first);
  const u32 batches = pixels / Count;
  const u32 lane = ptx::kept(lane_index());  // or the kernel's mainloop holds registers for what follows from it
  bool in_doubt = false;
#pragma unroll 1
  for (u32 item = lane; s32(first_group + item / batches) * size < end; item += warp_size) {
    const s32 group = first_group + item / batches;
    const s32 first_pixel = item % batches * Count;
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

  // A lane takes one pixel of a group after another. The loop is flat, so that few registers are live in `redo`.
#pragma unroll 1
  for (s32 number = lane * size;; ++number) {
    const u32 item = group_outputs(p).quotient(number);
    const s32 group_start = (first_group + item / pixels) * size;
    if (group_start >= end) break;
    const s32 channel = group_start + number - item * size;
    auto* const sum = channel >= first && channel < end ? sum_at(item % pixels, channel) : nullptr;
    bool is_done = channel + 1 == group_start + size;
    Index<5> out;
    if (sum && is_nan(widen<f32>(*sum)) && locate(item % pixels, out)) {
      out[1] = channel;
      set(*sum, redo<Sum>(p, out, &is_done));  // an input that is NaN proves the rest of the group
    }
    if (is_done) number = (group_outputs(p).quotient(number) + warp_size) * size - 1;
  }
}

}  // namespace repair
