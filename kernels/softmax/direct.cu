// Any softmax or log-softmax, straight from the definition. A warp reads each row once for each reduction, and once
// more for the results. A lane gets the same elements in every pass, so the last pass may overwrite the input.
//
// Config  threads, Math, rank, axis, backward, log
// Params  rows (a `Walk` with the axis held at 0), length, padded_length, input, output, forward_dst (unused forward)
#include "common/warp.cuh"
#include "generated.cuh"

using Math = Config::Math;
using At = Index<Config::rank>;

template <typename Visit> DEVICE void for_each_in_row(At at, s64 first, s64 end, Visit visit) {
  for (at[Config::axis] = first + lane_index(); at[Config::axis] < end; at[Config::axis] += warp_size) visit(at);
}

// Forward, a row that holds NaN or +inf, or only -inf, has a sum of NaN, and so comes out as NaN throughout.
DEVICE void compute(const Params& p, const At& row) {
  Math maximum = -infinity();
  if constexpr (!Config::backward) {
    for_each_in_row(row, 0, p.length, [&](const At& at) { maximum = fmax(maximum, p.input.read<Math>(at)); });
    maximum = warp_max(maximum);
  }
  f64 partial = 0;  // a row can hold billions of values
  for_each_in_row(row, 0, p.length, [&](const At& at) {
    const Math x = p.input.read<Math>(at);
    partial += !Config::backward ? exp(x - maximum) : Config::log ? x : x * p.forward_dst.read<Math>(at);
  });
  const Math sum = warp_sum(partial);
  const Math log_sum = log(sum);
  for_each_in_row(row, 0, p.length, [&](const At& at) {
    const Math x = p.input.read<Math>(at);
    const Math dst = p.forward_dst.read<Math>(at);
    if (Config::backward) p.output.write(at, Config::log ? x - exp(dst) * sum : dst * (x - sum));
    else p.output.write(at, evaluate(p, Config::log ? x - maximum - log_sum : exp(x - maximum) / sum, at));
  });
}

extern "C" __global__ void __launch_bounds__(Config::threads, 2) softmax_direct(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each<warp_size>(p.rows, [&](const At& row) {
    const bool is_padding = p.rows.is_padding(row);
    if (!is_padding) compute(p, row);
    for_each_in_row(row, is_padding ? 0 : p.length, p.padded_length, [&](const At& at) {
      p.output.write(at, Math(0));
    });
  });
}
