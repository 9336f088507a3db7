// Any pad or gather: one thread for each output element, padding included. It is an element of the input, or `fill`.
//
// Config  threads, Math, keeps_bits (no conversion), rule; for a gather, axis
// Params  walk (over the output), input, output, dims (of the input), fill; for a pad, before; for a gather, indices
#include "map/element.cuh"

// Sets `in` to the position that `out` holds, and returns whether that is inside the input.
// It is a template so that only the branch in use needs its members of Config and Params.
template <typename C, typename P, int OutRank, int InRank>
DEVICE bool find_source(const P& p, const Index<OutRank>& out, Index<InRank>& in) {
  if constexpr (C::rule == Rule::gather) {
    constexpr int index_rank = OutRank - InRank + 1;
    Index<index_rank> at;
#pragma unroll
    for (int axis = 0; axis < index_rank; ++axis) at[axis] = out[C::axis + axis];
#pragma unroll
    for (int axis = 0; axis < InRank; ++axis) in[axis] = out[axis < C::axis ? axis : axis + index_rank - 1];
    const s64 index = p.indices[at];
    const s64 length = p.dims[C::axis];
    in[C::axis] = index < 0 ? index + length : index;
    return index >= -length && index < length;
  } else {
#pragma unroll
    for (int axis = 0; axis < InRank; ++axis) {
      in[axis] = out[axis] - p.before[axis];
      if (in[axis] >= 0 && in[axis] < p.dims[axis]) continue;
      if (C::rule == Rule::constant) return false;
      in[axis] = border_source<C::rule>(in[axis], p.dims[axis]);
    }
    return true;
  }
}

extern "C" __global__ void __launch_bounds__(Config::threads, 2) indexing_direct(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  using Out = decltype(p.output)::Type;
  for_each(p.walk, [&](const auto& out) {
    if (p.walk.is_padding(out)) return void(p.output[out] = Out{});
    decltype(Params::dims) in;
    Out result = p.fill;
    if (find_source<Config>(p, out, in)) result = converted<Out>(p.input[in]);
    p.output[out] = result;
  });
}
