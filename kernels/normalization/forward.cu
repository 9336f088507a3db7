// dst from src and its statistics: one thread for each element, padding included.
//
// Config  threads, and that of normalization/element.cuh
// Params  its own, and walk (over the output), output, shift (or `Absent`), and what `evaluate` reads
#include "normalization/element.cuh"

extern "C" __global__ void __launch_bounds__(Config::threads, 2)
normalization_forward(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each(p.walk, [&](const At& at) {
    if (p.walk.is_padding(at)) return p.output.write(at, Math(0));
    const Math result = normalized(p, at) * p.scale.read<Math>(at) + p.shift.read<Math>(at);
    p.output.write(at, evaluate(p, result, at));
  });
}
