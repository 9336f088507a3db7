// Copies a factor to the type of the sums, and subtracts its zero point. An integer wraps, as the sums do.
//
// Config  threads, Accumulator, rank
// Params  factor, copy, walk    the two tensors, and the order of the copy's elements
//         and what `centre` reads
#include "generated.cuh"

extern "C" __global__ void __launch_bounds__(Config::threads) matmul_centre(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each(p.walk, [&](const Index<Config::rank>& at) {
    p.copy[at] = centre(p, p.factor.read<Config::Accumulator>(at), at);
  });
}
