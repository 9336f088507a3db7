// Backward weights on CUDA cores, for groups with one or a few input channels: see conv/stencil/weight_sums.cuh.
//
// A thread converts each element of a patch once, and multiplies it from registers for all the taps of its chunk.
#include "conv/stencil/weight_sums.cuh"

DEVICE void add_patch(const Input& first_input, const Gradient& first_gradient, Sums& sums) {
  Row<W::outputs, lanes> gradients[D::outputs][H::outputs];
  for_each_row<D::chunk, H::chunk, W::chunk>(first_input, [&](const auto& row, int od, int oh, int kd, int kh) {
    auto& gradient = gradients[od][oh];
    const bool is_first_use = kd == 0 && kh == 0;
    if (is_first_use) gradient.template load<Config::gradient_run>(first_gradient + Dhw{od, oh, 0});
#pragma unroll
    for (int ow = 0; ow < W::outputs; ++ow) {
#pragma unroll
      for (int i = 0; i < W::chunk * lanes; ++i) {
        const int kw = i / lanes, lane = i % lanes;
        Sum& sum = sums.at[(kd * H::chunk + kh) * W::chunk * lanes + i];
        sum = fma(row.at[W::input(ow, kw)][lane % input_lanes], gradient.at[ow][lane], sum);
        if (Config::has_bias && is_first_use && kw == 0) sums.at[bias_sums + lane] += gradient.at[ow][lane];
      }
    }
  });
}

struct Thread {
  static constexpr int threads = 1, channels = lanes;
  static DEVICE s32 own_channel() { return 0; }

  const Share share;
  const Patch first_patch;  // most threads have no other
  Sums held = {};

  DEVICE Thread(const Params& p, const Share& share) : share(share), first_patch(patch_at(p, share.team)) {}

  DEVICE void add_tile(const Params& p, const Tile& tile, s32 buffer) {
#pragma unroll 1
    for (s32 i = share.has_work ? share.team : p.tile_patches; i < p.tile_patches; i += p.teams.value) {
      Patch patch = first_patch;
      if (i > share.team) patch = patch_at(p, i);
      if (!patch.exists(p, tile)) continue;
      add_patch(share.input_at(p, buffer, patch), share.gradient_at(p, buffer, patch), held);
    }
  }

  DEVICE Sums sums() const { return held; }
};

extern "C" __global__ void __launch_bounds__(Config::threads, Config::blocks_per_sm)
conv_stencil_weights(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  sum_weights<Thread>(p);
}
