// Any local response normalization, with one thread for each element. `base` is k + scale * sum(src^2) over a window.
//
//   forward           dst = src * base^-beta
//   backward, first   shares = diff_dst * src * base^(-beta - 1)
//   backward, second  diff_src = diff_dst * base^-beta - 2 * scale * beta * src * sum(shares)
//
// The last sum is over the elements whose windows hold this one, which are its own window's mirror image.
//
// Config  threads, Math, rank, first_axis, end_axis (the window spans the axes from the one up to the other), backward
// Params  walk (over what is written), src, output, diff_dst, shares (these two are unused forward), writes_shares,
//         before, after (the window's reach), scale, beta, k
#include "generated.cuh"

using Math = Config::Math;
using At = Index<Config::rank>;

// Sums `term(index)` over the window around `at`, on the window's axes from `Axis` on.
template <int Axis = Config::first_axis, typename Term>
DEVICE Math window_sum(const Params& p, At at, int before, int after, Term term) {
  if constexpr (Axis == Config::end_axis) {
    return term(at);
  } else {
    const s64 first = max(at[Axis] - before, s64(0));
    const s64 end = min(at[Axis] + after + 1, p.walk.axes[Axis].size);
    Math sum = 0;
#pragma unroll 1
    for (at[Axis] = first; at[Axis] < end; ++at[Axis]) sum += window_sum<Axis + 1>(p, at, before, after, term);
    return sum;
  }
}

extern "C" __global__ void __launch_bounds__(Config::threads, 2) lrn_direct(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each(p.walk, [&](const At& at) {
    if (p.walk.is_padding(at)) return p.output.write(at, Math(0));
    const Math squares = window_sum(p, at, p.before, p.after, [&](const At& tap) {
      const Math value = p.src.read<Math>(tap);
      return value * value;
    });
    const Math x = p.src.read<Math>(at);
    const Math factor = pow(p.k + p.scale * squares, p.writes_shares ? -p.beta - 1 : -p.beta);
    if constexpr (Config::backward) {
      const Math gradient = p.diff_dst.read<Math>(at);
      if (p.writes_shares) return p.shares.write(at, gradient * x * factor);
      const Math total = window_sum(p, at, p.after, p.before, [&](const At& tap) { return p.shares.read<Math>(tap); });
      p.output.write(at, gradient * factor - 2 * p.scale * p.beta * x * total);
    } else {
      p.output.write(at, x * factor);
    }
  });
}
