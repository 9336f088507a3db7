// Any pooling, straight from the definition. Forward, a thread takes one dst element. Backward, it takes one of
// diff_src, and gathers from every window that read it, with no atomics.
//
// Where a few large windows would leave most of the GPU idle, a first launch cuts their taps into parts, in row-major
// order. A thread reduces one to its sum or its maximum, and to the tap that holds that, or -1 if the part is empty.
//
// Config  threads, Math, algorithm, backward, has_workspace, writes_parts, reads_parts
// Params  walk (over the output, and then the part), window, src and dst (backward, the gradients), workspace
//         lowest             the maximum of a window with no tap inside src
//         parts              how many a window has along d, h and w
//         partials, winners  the results of the parts, with the axes of `walk`
#include "generated.cuh"

using Math = Config::Math;
using Partial = decltype(Params::partials)::Type;  // f64 for a sum, as a global window can hold millions of values

constexpr bool is_max = Config::algorithm == Pooling::max;

DEVICE TapRange taps_inside(const WindowAxis& axis, s64 o) { return axis.taps_within(o, 0, axis.src_size); }

// The taps of a window inside src, or inside src and its padding, which only `ceil_mode` makes a window overhang.
DEVICE s64 divisor(const Window& window, s64 d, s64 h, s64 w) {
  const auto taps = [](const WindowAxis& axis, s64 o) {
    if (Config::algorithm == Pooling::avg_exclude_padding) return taps_inside(axis, o).count();
    return axis.taps_within(o, -axis.pad_begin, axis.src_size + axis.pad_end).count();
  };
  return taps(window.d, d) * taps(window.h, h) * taps(window.w, w);
}

// The taps of `o` inside src that this thread reads. It splits this axis's coordinate off the number of its `part`.
DEVICE TapRange taps_to_read(const WindowAxis& axis, s64 o, s32 parts, s32& part) {
  const TapRange all = taps_inside(axis, o);
  if (!Config::writes_parts) return all;
  const s64 length = ceil_div(all.count(), parts);
  const s64 first = min(all.first + part % parts * length, all.end);
  part /= parts;
  return {first, min(first + length, all.end)};
}

// Calls `visit(value, tap)` for each tap to read, or for each part that is not empty, in row-major order.
template <typename Visit> DEVICE void for_each_value(const Params& p, Index<6> at, Visit visit) {
  if constexpr (Config::reads_parts) {
#pragma unroll 4
    for (s32 part = 0; part < p.parts.d * p.parts.h * p.parts.w; ++part) {
      at[5] = part;
      if (p.winners[at] >= 0) visit(p.partials[at], p.winners[at]);
    }
    return;
  }
  const auto& [d, h, w] = p.window;
  s32 part = at[5];
  const TapRange ws = taps_to_read(w, at[4], p.parts.w, part);
  const TapRange hs = taps_to_read(h, at[3], p.parts.h, part);
  const TapRange ds = taps_to_read(d, at[2], p.parts.d, part);
  for (s32 kd = ds.first; kd < ds.end; ++kd)
    for (s32 kh = hs.first; kh < hs.end; ++kh)
      for (s32 kw = ws.first; kw < ws.end; ++kw) {
        const Index<5> in = {at[0], at[1], d.position(at[2], kd), h.position(at[3], kh), w.position(at[4], kw)};
        visit(p.src.read<Math>(in), is_max ? (kd * s32(h.kernel) + kh) * s32(w.kernel) + kw : 0);
      }
}

DEVICE void forward(const Params& p, const Index<6>& at, const Index<5>& out) {
  Partial result = is_max ? p.lowest : 0;
  s32 winner = -1;
  for_each_value(p, at, [&](Partial value, s32 tap) {
    if (is_max && winner >= 0 && !beats(value, result)) return;
    result = is_max ? value : result + value;
    winner = tap;
  });
  if constexpr (Config::writes_parts) {
    p.partials[at] = result;
    p.winners[at] = winner;
  } else {
    p.dst.write(out, evaluate(p, Math(is_max ? result : result / divisor(p.window, out[2], out[3], out[4])), out));
    if (Config::has_workspace) p.workspace[out] = max(winner, 0);
  }
}

// Calls `visit(k, o)` for each window `o` whose tap `k` is position `i`. Without dilation, it looks at no other tap.
template <typename Visit> DEVICE void for_each_window(const WindowAxis& axis, s64 i, Visit visit) {
  const bool is_dense = axis.dilation.value == 1;
  const s64 reach = i + axis.pad_begin;
  const s64 stride = axis.stride.value;
  const s64 first = is_dense ? max(axis.stride.remainder(reach), reach - (axis.dst_size - 1) * stride) : 0;
#pragma unroll 1
  for (s64 k = first; k < axis.kernel && k * axis.dilation.value <= reach; k += is_dense ? stride : 1) {
    const s64 start = reach - k * axis.dilation.value;
    const s64 o = axis.stride.quotient(start);
    if (o * stride == start && o < axis.dst_size) visit(k, o);
  }
}

DEVICE void backward(const Params& p, const Index<5>& in) {
  f64 sum = 0;
  for_each_window(p.window.d, in[2], [&](s64 kd, s64 d) {
    for_each_window(p.window.h, in[3], [&](s64 kh, s64 h) {
      for_each_window(p.window.w, in[4], [&](s64 kw, s64 w) {
        const Index<5> out = {in[0], in[1], d, h, w};
        const s64 tap = (kd * p.window.h.kernel + kh) * p.window.w.kernel + kw;
        if (!is_max) sum += p.dst.read<Math>(out) / Math(divisor(p.window, d, h, w));
        else if (p.workspace[out] == tap) sum += p.dst.read<Math>(out);
      });
    });
  });
  p.src.write(in, Math(sum));
}

extern "C" __global__ void __launch_bounds__(Config::threads, 2) pooling_direct(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each(p.walk, [&](const Index<6>& at) {
    const Index<5> index = {at[0], at[1], at[2], at[3], at[4]};
    if (!p.walk.is_padding(at)) return Config::backward ? backward(p, index) : forward(p, at, index);
    if (Config::backward) return p.src.write(index, Math(0));
    p.dst.write(index, Math(0));
    if (Config::has_workspace) p.workspace[index] = 0;
  });
}
