// Backward-weights convolution as a GEMM, on the pipeline of conv/wgmma_gemm.cuh:
//
//   diff_weights[oc, tap, ic] = sum over pixels of  diff_dst[pixel, oc] * src[pixel + offset(tap), ic]
//
// A is diff_dst, and B is src, which TMA unfolds as it loads. Both have K, the pixels, outermost. B's columns come in
// slices of 64 channels of one tap, so a tile may span several taps. There are few tiles and K is long, so K is
// split, and each split writes its own lines of partial sums.
//
// Assistant warps add up diff_bias from the stages of diff_dst, which spares a second pass over it.
//
// Expects 16-bit, channels-last src and diff_dst whose pixels are 16-byte aligned.
#include "conv/wgmma_gemm.cuh"

constexpr int a_slices = tile_m / 64, b_slices = tile_n / 64;

struct WeightsGemm {
  struct Work { s32 steps, pixel, oc, slice, split; };

  // Splits vary slowest, so that SMs that run side by side read the same pixels.
  static DEVICE bool find(const Params& p, s32 turn, Work& work) {
    work.split = turn * gridDim.x + blockIdx.x;
    work.slice = p.tiles_across.take_digit(work.split) * b_slices;
    work.oc = p.tiles_down.take_digit(work.split) * tile_m;
    if (work.split >= p.splits) return false;
    work.pixel = work.split * p.split_steps * Config::tile_k;
    work.steps = min(p.steps - work.split * p.split_steps, p.split_steps);
    return true;
  }

  // Slices beyond the weights are left out: their sums are never stored.
  static DEVICE void load(const Params& p, const Work& work, u32 shared, Stages& ring) {
    const s32 a_count = min((p.output.width - work.oc + 63) / 64, a_slices), b_count = min(p.slices - work.slice, b_slices);
    s32 ic[b_slices];
    Dhw offsets[b_slices];
#pragma unroll
    for (int i = 0; i < b_slices; ++i) {
      s32 tap = min(work.slice + i, p.slices - 1);
      ic[i] = p.tap_slices.take_digit(tap) * 64;
      const Index<5> k = p.kernel.index(p.flip ? p.tap_count - 1 - tap : tap);
      offsets[i] = {s32(k[2]) * p.dilations.d, s32(k[3]) * p.dilations.h, s32(k[4]) * p.dilations.w};
    }

#pragma unroll 1
    for (s32 step = 0, pixel = work.pixel; step < work.steps; ++step, pixel += Config::tile_k, ring.advance()) {
      const Index<5> first = p.grid.index(pixel);
      const Dhw base = {s32(first[2]) * p.strides.d + p.lower.d, s32(first[3]) * p.strides.h + p.lower.h,
                        s32(first[4]) * p.strides.w + p.lower.w};
      const u32 a = shared + ring.stage() * stage_bytes, b = a + a_bytes;
      ring.wait_until_empty();
      if (!ptx::elect_one()) continue;
      ring.expect((a_count + b_count) * slice_bytes);
#pragma unroll
      for (int i = 0; i < a_slices; ++i) {
        if (i == 0 || i < a_count) ptx::load_box(a + i * slice_bytes, p.a_map, ring.full(), work.oc + 64 * i, pixel, 0);
      }
#pragma unroll
      for (int i = 0; i < b_slices; ++i) {
        if (i > 0 && i >= b_count) break;
        ptx::load_im2col<Config::spatial_rank>(b + i * slice_bytes, p.b_map, ring.full(), ic[i], first[0], base, offsets[i]);
      }
    }
  }

  static DEVICE Corner corner(const Params& p, const Work& work, int row, int column) {
    s32 tap = work.slice + column / 64;
    if (tap >= p.slices) return {0, p.output.width, 0};
    const s32 ic = p.tap_slices.take_digit(tap) * 64;
    return {ic, work.oc + row, work.split * p.tap_count + tap};
  }

  // The tiles of a row take turns with the steps, so that none falls behind; each writes a partial sum of its own.
  // An assistant takes one slice of A, and a lane adds up 8 channels of every fourth pixel.
  static DEVICE void assist(const Params& p, const Work& work, const char* memory, Stages& ring, int index) {
    const int lane = lane_index(), across = work.slice / b_slices;
    f32 sums[8] = {};
    for (s32 step = 0; step < work.steps; ++step) {
      ring.wait_until_full();
      const char* const mine = memory + ring.stage() * stage_bytes + index * slice_bytes;
      if (p.tiles_across.remainder(step) == across) {
#pragma unroll 2
        for (int pixel = lane / 8; pixel < Config::tile_k; pixel += 4) {
          const auto* const piece = reinterpret_cast<const Config::Operand*>(mine + swizzled<128>(pixel, lane % 8));
          const Vector<f32, 8> values = widen_all<f32>(load_vector<8>(piece));
#pragma unroll
          for (int i = 0; i < 8; ++i) sums[i] += values.at[i];
        }
      }
      __syncwarp();
      ring.advance();
      if (lane == 0) ring.release_previous();
    }

    f32* const partial = p.bias_partials + s64(work.split * p.tiles_across.value + across) * p.bias_stride;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      f32 sum = sums[i];
      sum += ptx::from_lane_xor(sum, 8), sum += ptx::from_lane_xor(sum, 16);
      const s32 oc = work.oc + index * 64 + lane * 8 + i;
      if (lane < 8 && oc < p.output.width) partial[oc] = sum;
    }
  }
};

extern "C" __global__ void __launch_bounds__(Config::threads, 1) conv_weights_gemm(const __grid_constant__ Params p) {
  run_gemm<WeightsGemm>(p);
}
