// Merges the summaries of the parts of each row, which are [part][row], and writes the totals over part 0's.
//
// Config  that of reduce/summary.cuh
// Params  summaries, rows, parts, log_across and log_depth (of a `ThreadGroup`)
#include "reduce/summary.cuh"

extern "C" __global__ void __launch_bounds__(Config::threads) reduce_merge(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  __shared__ Summary table[Config::threads];
  const ThreadGroup group{p.log_across, p.log_depth};
  const s64 row = group.number(blockIdx.x) * group.across() + group.x();
  Summary* const parts = static_cast<Summary*>(p.summaries) + row;

  const int count = row < p.rows ? (p.parts - group.y() + (1 << group.log_depth) - 1) >> group.log_depth : 0;
  Summary total[1] = {merged(count, [&](int i) { return parts[((i << group.log_depth) + group.y()) * p.rows]; })};
  group.merge(total, table);
  if (row < p.rows && group.y() == 0) *parts = total[0];
}
