// Backward pooling of whole images: a team spreads one gradient over its part of a column. See pooling/whole.cuh.
// Expects aligned vectors.
#include "pooling/whole.cuh"

using DiffSrc = decltype(Params::src)::Type;
constexpr int lanes = Config::lanes;

extern "C" __global__ void __launch_bounds__(Config::threads) pooling_whole_backward(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  const Member member(p);
  if (member.is_idle) return;
  Vector<f32, lanes> gradients;
  Vector<s32, lanes> winners;
#pragma unroll
  for (int i = 0; i < lanes; ++i) {
    const Index<5> at = {member.image, s64(member.group) * p.vectors.value * lanes + member.inner + i};
    gradients.at[i] = p.dst.read<f32>(at);
    winners.at[i] = is_max ? p.workspace[at] : 0;
  }
  if (!is_max) gradients = Reciprocal(p.length).times(gradients);

  DiffSrc* const item = member.item_of(p.src);
  const s32 first = member.part * p.part_length, end = min(first + p.part_length, p.length);
#pragma unroll 2
  for (s32 position = first + member.rank; position < end; position += 1 << p.log2_team) {
    Vector<f32, lanes> values;
#pragma unroll
    for (int i = 0; i < lanes; ++i) values.at[i] = !is_max || winners.at[i] == position ? gradients.at[i] : 0.0f;
    store_vector(item + s64(position) * p.src.strides.w, narrow_all<DiffSrc>(values));
  }
}
