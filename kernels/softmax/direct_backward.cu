// Any backward softmax or log-softmax: one warp reads each row twice, for its sum and its result.
#include "softmax/row.cuh"

extern "C" __global__ void __launch_bounds__(Config::threads, 2)
softmax_direct_backward(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each_row(p, [&](const At& row) {
    f64 wide_sum = 0;
    for_each_in_row(row, 0, p.length, [&](const At& at) {
      wide_sum += p.input.read<Math>(at) * (Config::log ? Math(1) : p.forward_dst.read<Math>(at));
    });
    const Math sum = warp_sum(wide_sum);

    for_each_in_row(row, 0, p.length, [&](const At& at) {
      const Math diff_dst = p.input.read<Math>(at), dst = p.forward_dst.read<Math>(at);
      p.output.write(at, Config::log ? diff_dst - exp(dst) * sum : dst * (diff_dst - sum));
    });
  });
}
