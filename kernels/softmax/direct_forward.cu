// Any forward softmax or log-softmax: one warp reads each row three times, for its maximum, sum and result.
//
// A row that holds NaN or +inf, or only -inf, has a sum of NaN, and so comes out as NaN throughout.
#include "softmax/row.cuh"

extern "C" __global__ void __launch_bounds__(Config::threads, 2)
softmax_direct_forward(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each_row(p, [&](const At& row) {
    Math highest = -infinity();
    for_each_in_row(row, 0, p.length, [&](const At& at) { highest = fmax(highest, p.input.read<Math>(at)); });
    highest = warp_max(highest);

    f64 wide_sum = 0;  // a row can hold billions of values
    for_each_in_row(row, 0, p.length, [&](const At& at) { wide_sum += exp(p.input.read<Math>(at) - highest); });
    const Math sum = warp_sum(wide_sum), log_sum = log(sum);

    for_each_in_row(row, 0, p.length, [&](const At& at) {
      const Math shifted = p.input.read<Math>(at) - highest;
      p.output.write(at, evaluate(p, Config::log ? shifted - log_sum : exp(shifted) / sum, at));
    });
  });
}
