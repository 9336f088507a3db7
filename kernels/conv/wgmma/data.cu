// Fprop and dgrad as an implicit GEMM, on the tile scheduler of gemm/wgmma/scheduler.cuh:
//
//   output[pixel, n] = sum over taps and channels c of  input[pixel + offset(tap), c] * weights[n, tap, c]
//
// A is the input, which is unfolded as it is loaded; B is the weights. K has a run of channels for each tap, and each
// group is a product of the batch. Strided dgrad has a phase for each position modulo the strides, with only the taps
// that reach it.
//
// TMA loads a channels-last input whose pixels are 16-byte aligned, and the producer warps copy any other. Expects
// weights with c, or if transposed n, innermost.
//
// Config  spatial_rank    the spatial axes of the input's im2col map
// Params  taps            the taps of each phase: see conv/wgmma/taps.cuh
//         grid, kernel    the sizes of a phase of the output, and of the weights
//         lower           the first base pixel of the map
#include "gemm/wgmma/scheduler.cuh"

struct ImplicitGemm : TileScheduler {
  struct Work : TileScheduler::Work {
    TapRun d;
    TapRun h;
    TapRun w;
  };

  static DEVICE bool find(const Params& p, s32 wave, Work& work) {
    return schedule(p, wave, work, [&](s32 part) {
      const Index<5> run = Config::phased ? p.output.phases.index(part) : Index<5>{};
      work.d = p.taps.d.runs[run[2]];
      work.h = p.taps.h.runs[run[3]];
      work.w = p.taps.w.runs[run[4]];
      work.steps = work.d.count * work.h.count * work.w.count * p.run_steps.value;
      work.line = (work.d.phase * p.output.phases.h.value + work.h.phase) * p.output.phases.w.value + work.w.phase;
    });
  }

  // Calls `load(offset, tap, slice)` for each step. A step can take under 200 cycles, so the inner loop only adds.
  template <typename Load> static DEVICE void for_each_step(const Params& p, const Work& work, Load load) {
    s32 d = work.first_step;
    s32 h = 0;
    s32 w = 0;
    s32 slice = 0;
    if (Config::splits) {
      slice = p.run_steps.divmod(d);
      w = p.kernel.w.divmod(d);
      h = p.kernel.h.divmod(d);
    }
    for (s32 left = work.steps; left > 0;) {
      Dhw offset = {work.d.first_offset + d * p.taps.d.offset_step - p.lower.d,
                    work.h.first_offset + h * p.taps.h.offset_step - p.lower.h,
                    work.w.first_offset + w * p.taps.w.offset_step - p.lower.w};
      s32 tap = work.d.first_tap + d * p.taps.d.tap_step;
      tap = tap * p.kernel.h.value + work.h.first_tap + h * p.taps.h.tap_step;
      tap = tap * p.kernel.w.value + work.w.first_tap + w * p.taps.w.tap_step;
#pragma unroll 1
      do {
        load(offset, tap, slice);
        --left;
        if (++slice == p.run_steps.value) {
          slice = 0;
          ++w;
          offset.w += p.taps.w.offset_step;
          tap += p.taps.w.tap_step;
        }
      } while (w < work.w.count && (!Config::splits || left > 0));
      w = 0;
      h = h + 1 < work.h.count ? h + 1 : 0;
      d += h == 0;
    }
  }

  static DEVICE Dhw base_pixel(const Params& p, const Index<5>& at, Dhw offset) {
    return {s32(at[2]) * p.taps.d.step + offset.d, s32(at[3]) * p.taps.h.step + offset.h,
            s32(at[4]) * p.taps.w.step + offset.w};
  }

  template <bool WithWeights>
  static DEVICE void load(const Params& p, const TensorMap& input, const Work& work, char* memory, Stages& ring) {
    const Index<5> first = p.grid.index(work.row, work.batch * p.run_length);
    const Dhw base = base_pixel(p, first, p.lower);
    s32 step = 0;
    for_each_step(p, work, [&](Dhw offset, s32 tap, s32 slice) {
      const u32 stage = ptx::shared_address(memory) + ring.stage() * stage_bytes;
      const s32 channel = s32(first[1]) + slice * Config::tile_k;
      ring.wait_until_empty();
      if (ptx::elect_one()) {
        if (WithWeights) load_b(p, work, memory, ring, a_bytes, step, work.batch, tap, slice);
        else ring.expect(a_bytes);
        ptx::load_im2col<Config::spatial_rank>(stage, input, ring.full(), channel, first[0], base, offset);
      }
      ring.advance();
      ++step;
    });
  }

  template <bool WithWeights, typename Input>
  static DEVICE void load(const Params& p, const Input& input, const Work& work, char* memory, Stages& ring) {
    const s32 first = work.batch * p.run_length;
    s32 pixels[tile_m / 64];
    s32 located_tap = -1;
    s32 step = 0;
    for_each_step(p, work, [&](Dhw offset, s32 tap, s32 slice) {
      if (tap != located_tap) {
#pragma unroll
        for (int i = 0; i < tile_m / 64; ++i) {
          const Index<5> at = p.grid.index(work.row + 64 * i + input.own_pixel());
          pixels[i] = input.offset_of(at[0], base_pixel(p, at, offset));
        }
        located_tap = tap;
      }
      char* const stage = memory + ring.stage() * stage_bytes;
      ring.wait_until_empty();
      if (issues_tma()) {
        if (WithWeights) load_b(p, work, memory, ring, 0, step, work.batch, tap, slice);
        else ring.expect(0);
      }
#pragma unroll
      for (int i = 0; i < tile_m / 64; ++i) {
        input.template load<Config::tile_k, Config::k_bytes>(stage + i * slice_bytes, pixels[i],
                                                             first + slice * Config::tile_k, first + p.run_length);
      }
      ring.expect_copies();
      ring.advance();
      ++step;
    });
  }

  static DEVICE void load(const Params& p, const Work& work, char* memory, Stages& ring) {
    if (work.loads_b) load<true>(p, p.a, work, memory, ring);  // a branch within the loop would slow each step
    else load<false>(p, p.a, work, memory, ring);
  }
};

extern "C" __global__ void __launch_bounds__(Config::threads, 1) CLUSTER_DIMS
conv_wgmma_data(const __grid_constant__ Params p) {
  run_gemm<ImplicitGemm>(p);
}
