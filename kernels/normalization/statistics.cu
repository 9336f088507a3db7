// The mean and the variance of each row. A second pass sums the squared distances from the mean, so that a large mean
// does not cancel the variance. With no mean, that is the mean of the squares. A row with no elements gets zeros.
//
// Config  that of normalization/rows.cuh
// Params  its own, and src, mean (or `Absent`) and variance, of which the last two are indexed by row
#include "normalization/rows.cuh"

extern "C" __global__ void __launch_bounds__(Config::threads, 2)
normalization_statistics(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  const f64 length = max(p.row.count, s64(1));
  for_each<Config::row_threads>(p.rows, [&](const At& row) {
    f64 mean = 0;
    if constexpr (is_present<decltype(Params::mean)>) {
      f64 sum = 0;
      for_each_in_row(p, row, [&](const At& at) { sum += p.src.read<Config::Math>(at); });
      mean = row_sum(sum) / length;
    }
    f64 squares = 0;
    for_each_in_row(p, row, [&](const At& at) {
      const f64 distance = p.src.read<Config::Math>(at) - mean;
      squares += distance * distance;
    });
    const f64 variance = row_sum(squares) / length;
    if (rank_in_row() == 0) {
      p.mean.write(row, mean);
      p.variance.write(row, variance);
    }
  });
}
