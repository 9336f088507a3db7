// Any matmul, straight from the definition: one thread for each output element, padding included.
//
// Config  threads, Math, Accumulator, rank
// Params  output, walk    the output, and the order of its elements
//         src, weights    the factors, with a stride of 0 where they broadcast
//         terms           the length of a sum
//         and what `centre_src`, `centre_weights` (which subtract zero points) and `evaluate` read
#include "generated.cuh"

using Sum = Config::Accumulator;
using Math = Config::Math;

template <typename T>
DEVICE T multiply_add(T a, T b, T sum) {
  return a * b + sum;
}

// An integer sum wraps, as that of the tensor cores does.
DEVICE s32 multiply_add(s32 a, s32 b, s32 sum) { return s32(u32(a) * u32(b) + u32(sum)); }

extern "C" __global__ void __launch_bounds__(Config::threads) matmul_direct(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each(p.walk, [&](const Index<Config::rank>& at) {
    if (p.walk.is_padding(at)) return p.output.write(at, Math(0));
    Index<Config::rank> in_src = at;
    Index<Config::rank> in_weights = at;
    Sum sum = 0;
    for (s64 k = 0; k < p.terms; ++k) {
      in_src[Config::rank - 1] = k;
      in_weights[Config::rank - 2] = k;
      const Sum a = centre_src(p, p.src.read<Sum>(in_src), in_src);
      const Sum b = centre_weights(p, p.weights.read<Sum>(in_weights), in_weights);
      sum = multiply_add(a, b, sum);
    }
    p.output.write(at, evaluate(p, Math(sum), at));
  });
}
