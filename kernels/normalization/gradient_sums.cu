// The sums of g and of g * normalized over each row, where g = diff_dst * scale.
//
// With no scale, and the elements that share a parameter as a row, these are diff_shift and diff_scale. Over the rows
// of the statistics, and divided by their length, they are the offset and the slope of normalization/backward.cu.
//
// Config  those of normalization/element.cuh and normalization/rows.cuh
// Params  theirs, and divisor, gradient_sum and product_sum, of which the last two are indexed by row or `Absent`
#include "normalization/element.cuh"
#include "normalization/rows.cuh"

extern "C" __global__ void __launch_bounds__(Config::threads, 2)
normalization_gradient_sums(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each<Config::row_threads>(p.rows, [&](const At& row) {
    f64 gradients = 0;
    f64 products = 0;
    for_each_in_row(p, row, [&](const At& at) {
      const Math gradient = masked_diff_dst(p, at) * p.scale.read<Math>(at);
      gradients += gradient;
      products += gradient * normalized(p, at);
    });
    gradients = row_sum(gradients);
    products = row_sum(products);
    if (rank_in_row() == 0) {
      p.gradient_sum.write(row, gradients / p.divisor);
      p.product_sum.write(row, products / p.divisor);
    }
  });
}
