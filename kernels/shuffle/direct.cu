// Any shuffle: one thread for each output element, padding included.
// Along the axis, output[group + member * groups] = input[group * group_size + member].
//
// Config  threads, Math, rank, axis, keeps_bits (no conversion)
// Params  walk (over the output), groups, group_size, input, output
#include "map/element.cuh"

extern "C" __global__ void __launch_bounds__(Config::threads, 2) shuffle_direct(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  using Out = decltype(p.output)::Type;
  for_each(p.walk, [&](const Index<Config::rank>& out) {
    const s64 group = p.groups.remainder(out[Config::axis]);
    const s64 member = p.groups.quotient(out[Config::axis]);
    Index<Config::rank> in = out;
    in[Config::axis] = group * p.group_size + member;
    p.output[out] = p.walk.is_padding(out) ? Out{} : converted<Out>(p.input[in]);
  });
}
