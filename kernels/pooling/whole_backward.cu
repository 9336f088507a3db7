// Backward pooling of whole images: a subwarp spreads one gradient over its part of a column.
// Expects aligned vectors. pooling/whole.cuh shows `Config` and `Params`, in which src and dst hold the gradients.
#include "pooling/whole.cuh"

constexpr int lanes = Config::lanes;

extern "C" __global__ void __launch_bounds__(Config::threads) pooling_whole_backward(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  const Assignment work(p);
  if (work.is_idle) return;
  Vector<Math, lanes> gradients;
  Vector<s32, lanes> winners;
#pragma unroll
  for (int i = 0; i < lanes; ++i) {
    const Index<5> at = {work.image, s64(work.group) * p.vectors.value * lanes + work.inner + i};
    gradients.at[i] = p.dst.read<Math>(at);
    winners.at[i] = is_max ? p.workspace[at] : 0;
  }
  if (!is_max) gradients = Reciprocal(p.length).times(gradients);

  Config::Src* const item = work.item_of(p.src);
  const s32 first = work.part * p.part_length;
  const s32 end = min(first + p.part_length, p.length);
#pragma unroll 2
  for (s32 position = first + work.rank; position < end; position += 1 << p.log2_subwarp) {
    Vector<Math, lanes> values;
#pragma unroll
    for (int i = 0; i < lanes; ++i) values.at[i] = !is_max || winners.at[i] == position ? gradients.at[i] : Math(0);
    store_vector(item + s64(position) * p.src.strides.w, narrow_all<Config::Src>(values));
  }
}
