// Any backward pooling: one thread for each diff_src element gathers from every window that read it. No atomics.
//
// Config  threads, Math, algorithm
// Params  walk (over diff_src), window, src and dst (which hold the gradients), workspace
#include "generated.cuh"

using Math = Config::Math;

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

extern "C" __global__ void __launch_bounds__(Config::threads, 2)
pooling_direct_backward(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each(p.walk, [&](const Index<5>& in) {
    if (p.walk.is_padding(in)) return p.src.write(in, Math(0));
    f64 sum = 0;
    for_each_window(p.window.d, in[2], [&](s64 kd, s64 d) {
      for_each_window(p.window.h, in[3], [&](s64 kh, s64 h) {
        for_each_window(p.window.w, in[4], [&](s64 kw, s64 w) {
          const Index<5> out = {in[0], in[1], d, h, w};
          if (Config::algorithm != Pooling::max) {
            sum += p.dst.read<Math>(out) / Math(divisor<Config::algorithm>(p.window, d, h, w));
          } else if (p.workspace[out] == (kd * p.window.h.kernel + kh) * p.window.w.kernel + kw) {
            sum += p.dst.read<Math>(out);
          }
        });
      });
    });
    p.src.write(in, Math(sum));
  });
}
