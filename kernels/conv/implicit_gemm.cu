// Forward and backward-data convolution as an implicit GEMM, on the pipeline of conv/wgmma_gemm.cuh:
//
//   output[pixel, n] = sum over taps and channels c of  input[pixel + offset(tap), c] * weights[n, tap, c]
//
// A is the input, which TMA unfolds as it loads; B is the weights. A step along K is a run of channels of one tap.
// Strided backward data has a set of tiles for each phase, with only the taps that reach it. Otherwise K may be
// split, and each split then writes a line of partial sums.
//
// Expects a channels-last input whose pixels are 16-byte aligned, and weights with c, or if transposed n, innermost.
#include "conv/wgmma_gemm.cuh"

struct ImplicitGemm {
  struct Work {
    s32 steps, first_step, pixel, channel, line;
    TapRun d, h, w;
  };

  // Phases differ in cost. While every block has a tile, it takes all phases of it, which also finds the input in L2.
  // The last tiles are dealt out longest phase first, to and fro.
  static DEVICE bool find_phase(const Params& p, s32 turn, s32& tile, s32& phase) {
    if (turn < p.whole_turns) {
      tile = p.parts.quotient(turn) * gridDim.x + blockIdx.x, phase = p.parts.remainder(turn + blockIdx.x);
      return true;
    }
    turn -= p.whole_turns;
    phase = turn * gridDim.x + (turn % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    tile = p.tiles.value - p.last_tiles.value + p.last_tiles.take_digit(phase);
    return p.has_last_tiles && phase < p.parts.value;
  }

  static DEVICE bool find(const Params& p, s32 turn, Work& work) {
    s32 tile, part = turn * gridDim.x + blockIdx.x;  // a phase or a split
    if (Config::phased) {
      if (!find_phase(p, turn, tile, part)) return false;
    } else {
      tile = p.tiles.take_digit(part);
      if (part >= p.parts.value) return false;
    }
    // Channels vary fastest from tile to tile, so that SMs that run side by side share their input in L2.
    work.channel = p.channel_tiles.remainder(tile) * tile_n, work.pixel = p.channel_tiles.quotient(tile) * tile_m;
    const Index<5> run = Config::phased ? p.output.phases.index(part) : Index<5>{};
    work.d = p.taps.d.runs[run[2]], work.h = p.taps.h.runs[run[3]], work.w = p.taps.w.runs[run[4]];
    work.steps = work.d.count * work.h.count * work.w.count * p.tap_steps.value, work.first_step = 0;
    work.line = (work.d.phase * p.output.phases.h.value + work.h.phase) * p.output.phases.w.value + work.w.phase;
    if (Config::splits) {
      work.line = part, work.first_step = part * p.split_steps;
      work.steps = min(work.steps - work.first_step, p.split_steps);
    }
    return true;
  }

  static DEVICE void load(const Params& p, const Work& work, u32 shared, Stages& ring) {
    const Index<5> first = p.grid.index(work.pixel);
    const Dhw base = {s32(first[2]) * p.taps.d.step + p.lower.d, s32(first[3]) * p.taps.h.step + p.lower.h,
                      s32(first[4]) * p.taps.w.step + p.lower.w};
    // TMA is slow to fill whole rows with zeros, so columns beyond the last are not loaded at all.
    const s32 columns = min(p.output.channels - work.channel, tile_n);
    const s32 bytes = a_bytes + (Config::b_transposed ? (columns + 63) / 64 * 64 : columns) * Config::k_bytes;
    const TensorMap& b_map = columns < tile_n ? p.last_b_map : p.b_map;

    s32 d = work.first_step, h = 0, w = 0, slice = 0;
    if (Config::splits) slice = p.tap_steps.take_digit(d), w = p.kernel.w.take_digit(d), h = p.kernel.h.take_digit(d);
    s32 left = work.steps;
    const auto load_stage = [&](Dhw offset, s32 tap, s32 c) {
      const u32 stage = shared + ring.stage() * stage_bytes;
      ring.wait_until_empty();
      if (ptx::elect_one()) {
        ring.expect(bytes);
        ptx::load_im2col<Config::spatial_rank>(stage, p.a_map, ring.full(), c, first[0], base, offset);
        if (!Config::b_transposed) ptx::load_box(stage + a_bytes, b_map, ring.full(), c, tap, work.channel);
#pragma unroll
        for (int n = 0; Config::b_transposed && n < tile_n; n += 64) {
          if (n == 0 || n < columns) ptx::load_box(stage + a_bytes + n * Config::k_bytes, p.b_map, ring.full(), work.channel + n, tap, c);
        }
      }
      ring.advance(), --left;
    };

    // A step can take under 200 cycles, so the inner loops only add.
    for (; left > 0; w = 0, h = h + 1 < work.h.count ? h + 1 : 0, d += h == 0) {
      Dhw offset = {work.d.first_offset + d * p.taps.d.offset_step - p.lower.d,
                    work.h.first_offset + h * p.taps.h.offset_step - p.lower.h,
                    work.w.first_offset + w * p.taps.w.offset_step - p.lower.w};
      s32 tap = work.d.first_tap + d * p.taps.d.tap_step;
      tap = tap * p.kernel.h.value + work.h.first_tap + h * p.taps.h.tap_step;
      tap = tap * p.kernel.w.value + work.w.first_tap + w * p.taps.w.tap_step;
#pragma unroll 1
      do {
        load_stage(offset, tap, slice * Config::tile_k);
        if (++slice == p.tap_steps.value) slice = 0, ++w, offset.w += p.taps.w.offset_step, tap += p.taps.w.tap_step;
      } while (w < work.w.count && (!Config::splits || left > 0));
    }
  }

  static DEVICE Corner corner(const Params&, const Work& work, int row, int column) {
    return {work.channel + column, work.pixel + row, work.line};
  }
};

extern "C" __global__ void __launch_bounds__(Config::threads, 1) conv_implicit_gemm(const __grid_constant__ Params p) {
  run_gemm<ImplicitGemm>(p);
}
