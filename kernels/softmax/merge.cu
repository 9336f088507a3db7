// Merges the summaries of the parts of each row, which are [part][row], and leaves the totals in place of part 0's.
#include "softmax/team.cuh"

extern "C" __global__ void __launch_bounds__(Config::threads) softmax_merge(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  __shared__ Summary table[Config::threads];
  const Team team{p.log_across, p.log_depth};
  const s64 row = team.number(blockIdx.x) * team.across() + team.x();
  Summary* const parts = static_cast<Summary*>(p.summaries) + row;

  const int count = row < p.rows ? (p.parts - team.y() + (1 << team.log_depth) - 1) >> team.log_depth : 0;
  Summary total[1] = {merged(count, [&](int i) { return parts[((i << team.log_depth) + team.y()) * p.rows]; })};
  team.merge(total, table);
  if (row < p.rows && team.y() == 0) *parts = total[0];
}
