// Pooling in either direction, straight from global memory: a thread takes one patch of a vector of channels.
//
// Neighbouring threads take the vectors of a group, then the patches along w, h and d, so a block finds most of what
// its patches share in the L1 cache. Expects every vector to be aligned; with one lane, any strides will do.
//
// Config  those of pooling/patch.cuh; threads, blocks_per_sm
// Params  those of pooling/patch.cuh, whose tensors are `View`s; count (of threads with work);
//         vectors (in a group), patches (along d, h and w) and groups (in an image), which number the threads
#include "pooling/patch.cuh"

extern "C" __global__ void __launch_bounds__(Config::threads, Config::blocks_per_sm)
pooling_vectors(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  s32 number = blockIdx.x * Config::threads + threadIdx.x;
  if (number >= p.count) return;
  const s32 inner = p.vectors.divmod(number) * lanes;
  const Dhw q = take_position<Config::has_depth>(p.patches, number);
  const s32 group = p.groups.divmod(number);
  const s32 image = number;

  const auto cursor = [&](auto view, Dhw first) {
    return Cursor<typename decltype(view)::Type>{view.at(image, group, first) + inner, view.strides, 1};
  };
  const auto input = cursor(p.input, first_input(q));
  const auto output = cursor(p.output, first_output(q));
  const auto workspace = cursor(p.workspace, first_window(q));
  const auto index_of = [&](int lane, Dhw o) {
    return Index<5>{image, s64(group) * p.vectors.value * lanes + inner + lane, o.d, o.h, o.w};
  };
  if constexpr (Config::backward) pool_backward(p, q, input, output, workspace);
  else pool_forward(p, q, input, output, workspace, index_of);
}
