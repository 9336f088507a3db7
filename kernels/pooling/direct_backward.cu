// Any backward pooling: one thread for each diff_src element gathers from every window that read it. No atomics.
#include "generated.cuh"

using Math = Config::Math;

extern "C" __global__ void __launch_bounds__(Config::threads, 2)
pooling_direct_backward(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each(p.walk, [&](const Index<5>& in) {
    if (p.walk.is_padding(in)) return p.src.write(in, Math(0));
    f64 sum = 0;
    p.window.d.for_each_reader<Border::zeros>(in[2], [&](s64 kd, s64 d) {
      p.window.h.for_each_reader<Border::zeros>(in[3], [&](s64 kh, s64 h) {
        p.window.w.for_each_reader<Border::zeros>(in[4], [&](s64 kw, s64 w) {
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
