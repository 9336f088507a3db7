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

// In f64, because a row can hold billions of values.
template <typename Term> DEVICE Math row_sum(const Params& p, const At& row, Term term) {
  f64 sum = 0;
  for_each_in_row(row, 0, p.length, [&](const At& at) { sum += term(at); });
  return warp_sum(sum);
}

// A row that holds NaN or +inf, or only -inf, has a sum of NaN, and so comes out as NaN throughout.
DEVICE void forward(const Params& p, const At& row) {
  Math maximum = -infinity();
  for_each_in_row(row, 0, p.length, [&](const At& at) { maximum = fmax(maximum, p.input.read<Math>(at)); });
  maximum = warp_max(maximum);
  const Math sum = row_sum(p, row, [&](const At& at) { return exp(p.input.read<Math>(at) - maximum); });
  const Math log_sum = log(sum);
  for_each_in_row(row, 0, p.length, [&](const At& at) {
    const Math shifted = p.input.read<Math>(at) - maximum;
    p.output.write(at, evaluate(p, Config::log ? shifted - log_sum : exp(shifted) / sum, at));
  });
}

DEVICE void backward(const Params& p, const At& row) {
  const Math sum = row_sum(p, row, [&](const At& at) {
    return p.input.read<Math>(at) * (Config::log ? Math(1) : p.forward_dst.read<Math>(at));
  });
  for_each_in_row(row, 0, p.length, [&](const At& at) {
    const Math diff_dst = p.input.read<Math>(at);
    const Math dst = p.forward_dst.read<Math>(at);
    p.output.write(at, Config::log ? diff_dst - exp(dst) * sum : dst * (diff_dst - sum));
  });
}

extern "C" __global__ void __launch_bounds__(Config::threads, 2) softmax_direct(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each<warp_size>(p.rows, [&](const At& row) {
    const bool is_padding = p.rows.is_padding(row);
    if (!is_padding) Config::backward ? backward(p, row) : forward(p, row);
    for_each_in_row(row, is_padding ? 0 : p.length, p.padded_length, [&](const At& at) {
      p.output.write(at, Math(0));
    });
  });
}
