// Any forward or backward-data convolution, straight from the definition: one thread for each output element.
//
// Takes every layout, type, border and expression.
//
// Config  Accumulator, Math, backward, border
// Params  output, walk                      the output, and the order of its elements
//         input, weights, window, filter    the convolution
#include "conv/definition.cuh"
#include "generated.cuh"

using Sum = Config::Accumulator;
using Math = Config::Math;

extern "C" __global__ void __launch_bounds__(Config::threads, 2)
conv_direct(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each(p.walk, [&](const Index<5>& out) {
    if (p.walk.is_padding(out)) return p.output.write(out, Math(0));
    const auto read = [&](const Index<5>& in) { return evaluate_prologue(p, p.input.read<Sum>(in), in); };
    const Sum sum = sum_by_definition<Sum, Config::backward, Config::border>(p, out, read);
    p.output.write(out, evaluate(p, Math(sum), out));
  });
}
