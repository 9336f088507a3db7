// Applies any mask and `causal` to stored scores, in place, with a warp for each query.
//
// A row has at least one spare column after its keys. The spare ones get -inf, or 0 if no key is visible: they then
// take the whole of the softmax, which leaves the keys weights of 0 instead of NaN. With no mask, a lane reads
// only as far as its first visible key.
//
// Config  threads, Math, rank, has_mask, mask_is_boolean
// Params  rows (a `Walk` over the scores with the last axis held at 0), scores, mask, keys, columns, causal,
//         first_query (of these rows)
#include "common/warp.cuh"
#include "generated.cuh"

using Math = Config::Math;

extern "C" __global__ void __launch_bounds__(Config::threads) attention_mask(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each<warp_size>(p.rows, [&](Index<Config::rank> at) {
    const Math hidden = -infinity();
    const s64 visible = p.causal ? min(p.first_query + at[Config::rank - 2] + 1, p.keys) : p.keys;
    Math* __restrict__ const scores = &p.scores[at];
    const auto* __restrict__ const mask = &p.mask[at];
    bool sees_a_key = false;
#pragma unroll 4
    for (s64 key = lane_index(); key < visible; key += warp_size) {
      Math score = scores[key];
      if constexpr (Config::has_mask) {
        const Math term = widen<Math>(mask[key * p.mask.strides[Config::rank - 1]]);
        score = !Config::mask_is_boolean ? score + term : term ? score : hidden;
        scores[key] = score;
      }
      sees_a_key |= score != hidden;
      if (sees_a_key && !Config::has_mask) break;
    }
    const Math spare = ptx::in_any_lane(sees_a_key) ? hidden : 0;
    for (s64 key = visible + lane_index(); key < p.columns; key += warp_size) {
      scores[key] = key < p.keys ? hidden : spare;
    }
  });
}
