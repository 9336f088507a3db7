// Wgrad on CUDA cores, for groups with one or a few input channels. conv/stencil/wgrad.cuh has `Config` and `Params`.
//
// A thread converts each element of a patch once, and multiplies it from registers for all the taps of its chunk.
#include "conv/stencil/wgrad.cuh"

DEVICE void add_patch(const Input& first_input, const Gradient& first_gradient, Sums& sums) {
  Row<W::outputs, set_size> gradients[D::outputs][H::outputs];
  for_each_row<D::chunk, H::chunk, W::chunk>(first_input, [&](const auto& row, int od, int oh, int kd, int kh) {
    auto& gradient = gradients[od][oh];
    const bool is_first_use = kd == 0 && kh == 0;
    if (is_first_use) gradient.template load<Config::gradient_load_width>(first_gradient + Dhw{od, oh, 0});
#pragma unroll
    for (int ow = 0; ow < W::outputs; ++ow) {
#pragma unroll
      for (int i = 0; i < W::chunk * set_size; ++i) {
        const int kw = i / set_size;
        const int c = i % set_size;
        Sum& sum = sums.at[(kd * H::chunk + kh) * W::chunk * set_size + i];
        sum = fma(row.at[W::input(ow, kw)][c % input_set_size], gradient.at[ow][c], sum);
        if (Config::has_bias && is_first_use && kw == 0) sums.at[bias_sums + c] += gradient.at[ow][c];
      }
    }
  });
}

struct Thread {
  static constexpr int threads = 1;
  static constexpr int channels = set_size;
  static DEVICE s32 own_channel() { return 0; }

  const Task task;
  const Patch first_patch;  // most threads have no other
  Sums held = {};

  DEVICE Thread(const Params& p, const Task& task) : task(task), first_patch(patch_at(p, task.worker)) {}

  DEVICE void add_tile(const Params& p, const Tile& tile, s32 stage) {
    const s32 first = task.exists ? task.worker : p.tile_patches;
#pragma unroll 1
    for (s32 i = first; i < p.tile_patches; i += p.parallel_patches.value) {
      Patch patch = first_patch;
      if (i > task.worker) patch = patch_at(p, i);
      if (!patch.exists(p, tile)) continue;
      add_patch(task.input_at(p, stage, patch), task.gradient_at(p, stage, patch), held);
    }
  }

  DEVICE Sums sums() const { return held; }
};

extern "C" __global__ void __launch_bounds__(Config::threads, Config::occupancy)
conv_stencil_weights(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  sum_weights<Thread>(p);
}
