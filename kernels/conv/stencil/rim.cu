// Dgrad with a border mode, for the rim of diff_src: the positions near both ends of one axis that the padding repeats.
//
// A thread sums one element: what the windows gave to its own position, and to each copy of that in the padding.
// conv/stencil/data.cu does the interior. Expects there to be one, so that no position is repeated at both ends.
//
// Config  threads; Accumulator, and Math for the expression; border; kernel, strides, dilations: Dhw
// Params  input: diff_dst; weights: Filters; output: diff_src; group_outputs, group_inputs; the expression's operands
//         walk: over a box of diff_src, whose positions from `first_skipped` on lie `skipped` further
//         sizes, dst_sizes, before, after: the extents of both tensors, and the padding
#include "conv/definition.cuh"
#include "generated.cuh"

using Sum = Config::Accumulator;

struct Extent { s32 size, dst_size, before, after; };

// Calls `visit(k, o)` for each tap `k` of any dst position `o` that reads position `i`, or a copy of it.
template <int Kernel, int Stride, int Dilation, typename Visit>
DEVICE void for_each_reader(Extent e, s32 i, Visit visit) {
  constexpr bool wraps = Config::border == Border::circular;
  constexpr bool repeats_edge = Config::border == Border::symmetric;
  s32 first_copy;
  s32 copies;
  if (Config::border == Border::replicate) {
    first_copy = i == 0 ? -e.before : e.size;
    copies = i == 0 ? e.before : i == e.size - 1 ? e.after : 0;
  } else {
    const s32 low = wraps ? i - e.size : -i - repeats_edge;
    const s32 high = wraps ? i + e.size : 2 * e.size - 2 - i + repeats_edge;
    const bool is_low = low < 0 && low >= -e.before;
    first_copy = is_low ? low : high;
    copies = is_low || (high >= e.size && high < e.size + e.after);
  }
#pragma unroll 1
  for (s32 copy = -1; copy < copies; ++copy) {
    const s32 padded = (copy < 0 ? i : first_copy + copy) + e.before;
    const s32 end = min(Kernel, padded / Dilation + 1);
    const s32 beyond = padded - (e.dst_size - 1) * Stride;  // of the last window's start
#pragma unroll 1
    for (s32 k = beyond > 0 ? (beyond - 1) / Dilation + 1 : 0; k < end; ++k) {
      const u32 start = padded - k * Dilation;
      if (start % Stride == 0) visit(k, start / Stride);
    }
  }
}

DEVICE Sum add_channel(const Params& p, const Index<5>& out, s32 input, Sum sum) {
  constexpr Dhw kernel = Config::kernel;
  constexpr Dhw stride = Config::strides;
  constexpr Dhw dilation = Config::dilations;
  const Extent depth = {p.sizes.d, p.dst_sizes.d, p.before.d, p.after.d};
  const Extent height = {p.sizes.h, p.dst_sizes.h, p.before.h, p.after.h};
  const Extent width = {p.sizes.w, p.dst_sizes.w, p.before.w, p.after.w};
  s32 group = out[1];
  const s32 output = p.group_outputs.divmod(group);
  const auto* const image = &p.input[{out[0], group * p.group_inputs + input, 0, 0, 0}];
  const auto* const filter = p.weights.at(group, output, input, {});
  for_each_reader<kernel.d, stride.d, dilation.d>(depth, out[2], [&](s32 kd, u32 d) {
    for_each_reader<kernel.h, stride.h, dilation.h>(height, out[3], [&](s32 kh, u32 h) {
      const auto* const row = image + d * p.input.strides[2] + h * p.input.strides[3];
      const auto* const taps = filter + p.weights.offset({kd, kh, 0});
      for_each_reader<kernel.w, stride.w, dilation.w>(width, out[4], [&](s32 kw, u32 w) {
        const Sum weight = widen<Sum>(taps[kw * p.weights.pitches.w]);
        sum = multiply_add(widen<Sum>(row[w * p.input.strides[4]]), weight, sum);
      });
    });
  });
  return sum;
}

extern "C" __global__ void __launch_bounds__(Config::threads, 4)
conv_stencil_rim(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each(p.walk, [&](Index<5> out) {
    const auto skip = [](s64& position, s32 first, s32 count) { position += position < first ? 0 : count; };
    skip(out[2], p.first_skipped.d, p.skipped.d);
    skip(out[3], p.first_skipped.h, p.skipped.h);
    skip(out[4], p.first_skipped.w, p.skipped.w);
    Sum sum = 0;
#pragma unroll 1
    for (s32 input = 0; input < p.group_inputs; ++input) sum = add_channel(p, out, input, sum);
    p.output.write(out, evaluate(p, Config::Math(sum), out));
  });
}
