// Depthwise wgrad of f16 or bf16 with channels last. conv/stencil/wgrad.cuh has `Config` and `Params`.
//
// On CUDA cores, converting and multiplying would take longer than memory does. So a warp has 8 channels and 16 patches
// of one row each, which are the K of its products. The rows of a product are the channels of diff_dst at two
// neighbouring positions, and its columns those of src at one. Only the sums on the two diagonals are of any use.
// Expects the tile's rows to be an odd multiple of 16 bytes apart, or else meets bank conflicts.
#include "conv/stencil/wgrad.cuh"
#include "ptx/mma.cuh"
#include "ptx/warp.cuh"

using Half = decltype(Params::input)::Type;
static_assert(set_size == 1 && D::outputs == 1 && H::outputs == 1 && W::outputs % 2 == 0);

constexpr int reach = W::input(1, W::chunk - 1) + 1;  // the inputs that a pair of outputs reads
constexpr u32 two_ones = is_same<Half, f16> ? 0x3C003C00 : 0x3F803F80;

struct Warp {
  static constexpr int threads = warp_size;
  static constexpr int channels = 8;
  static DEVICE s32 lane() { return threadIdx.x % warp_size; }
  static DEVICE s32 own_channel() { return lane() % 4 == lane() / 8 ? lane() / 4 : -1; }

  bool has_work;
  s32 input_byte, gradient_byte;  // of the row that this lane gives to `load_fragment`
  f32 products[D::chunk * H::chunk][reach][4] = {};
  f32 totals[4] = {};  // of diff_dst

  DEVICE Warp(const Params& p, const Task& task) : has_work(task.exists) {
    const auto patch = [&](s32 k) {  // neighbours lie above each other
      s32 number = task.worker * 16 + k;
      const s32 h = p.h.patches.divmod(number);
      const s32 w = p.w.patches.divmod(number);
      const s32 d = Config::has_depth ? p.d.patches.divmod(number) : 0;
      return Patch{number, {d, h, w}};
    };
    input_byte = (task.input_at(p, 0, patch(lane() % 16)) + Dhw{0, 0, lane() / 16}).byte;
    gradient_byte = (task.gradient_at(p, 0, patch(lane() % 8 + lane() / 16 * 8)) + Dhw{0, 0, lane() / 8 % 2}).byte;
  }

  DEVICE void add_tile(const Params& p, const Tile&, s32 stage) {
    if (!has_work) return;
    u32 pairs[W::outputs / 2][4];
#pragma unroll
    for (int w = 0; w < W::outputs; w += 2) {
      ptx::load_fragment<true>(pairs[w / 2], memory + stage + gradient_byte + p.gradient.offset_of({0, 0, w}));
      const u32 ones[2] = {two_ones, two_ones};
      if (Config::has_bias) ptx::mma<Half>(totals, pairs[w / 2], ones);
    }
#pragma unroll
    for (int w = 0; w < W::span(W::chunk); w += 2) {
#pragma unroll
      for (int row = 0; row < D::chunk * H::chunk; ++row) {
        const Dhw x = {D::input(0, row / H::chunk), H::input(0, row % H::chunk), w};
        u32 inputs[4];
        ptx::load_fragment<true>(inputs, memory + stage + input_byte + p.input.offset_of(x));
#pragma unroll
        for (int i = 0; i < W::outputs; ++i) {
          const int distance = w + i % 2 - W::input(i / 2 * 2, 0);
          if (distance < 0 || distance >= reach) continue;
          ptx::mma<Half>(products[row][distance], pairs[i / 2], &inputs[i % 2 * 2]);
        }
      }
    }
  }

  DEVICE Sums sums() const {
    const auto diagonal = [](const f32* two) { return lane() / 4 % 2 ? two[1] : two[0]; };
    Sums result = {};
#pragma unroll
    for (int i = 0; i < chunk_taps; ++i) {
      const auto& row = products[i / W::chunk];
      result.at[i] = diagonal(row[W::input(0, i % W::chunk)]) + diagonal(row[W::input(1, i % W::chunk)] + 2);
    }
    if (Config::has_bias) result.at[bias_sums % sum_count] = totals[0] + totals[2];
    return result;
  }
};

extern "C" __global__ void __launch_bounds__(Config::threads, Config::occupancy)
conv_stencil_weights_mma(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  sum_weights<Warp>(p);
}
