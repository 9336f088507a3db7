// Forward and backward-data convolution as an implicit GEMM, on the pipeline of gemm/wgmma.cuh:
//
//   output[pixel, n] = sum over taps and channels c of  input[pixel + offset(tap), c] * weights[n, tap, c]
//
// A is the input, which is unfolded as it is loaded; B is the weights. A step along K is a run of channels of one tap.
// Each group has its own tiles. Strided backward data has a set of tiles for each phase, with only the taps that reach
// it. Otherwise K may be split, over the blocks of a cluster or else into lines of partial sums.
//
// TMA loads a channels-last input whose pixels are 16-byte aligned, and the producer warps copy any other. Expects
// weights with c, or if transposed n, innermost.
#include "gemm/wgmma.cuh"
#include "ptx/shared.cuh"
#include "ptx/tma.cuh"

struct ImplicitGemm {
  struct Work {
    s32 steps, first_step, pixel, channel, group, line;
    TapRun d, h, w;
    bool loads_weights;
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
    tile = p.tiles.value - p.last_tiles.value + p.last_tiles.divmod(phase);
    return p.has_last_tiles && phase < p.parts.value;
  }

  static DEVICE bool find(const Params& p, s32 turn, Work& work) {
    s32 tile, part = turn * gridDim.x + blockIdx.x;  // a phase or a split
    if (Config::phased) {
      if (!find_phase(p, turn, tile, part)) return false;
    } else if (Config::cluster > 1) {
      if (turn > 0) return false;
      tile = blockIdx.x / Config::cluster, part = blockIdx.x % Config::cluster;
    } else {
      tile = p.tiles.divmod(part);
      if (part >= p.parts.value) return false;
    }
    // Channels vary fastest from tile to tile, so that SMs that run side by side share their input in L2.
    work.channel = p.channel_tiles.divmod(tile) * tile_n;
    work.group = Config::grouped ? p.groups.divmod(tile) : 0, work.pixel = tile * tile_m;
    const Index<5> run = Config::phased ? p.output.phases.index(part) : Index<5>{};
    work.d = p.taps.d.runs[run[2]], work.h = p.taps.h.runs[run[3]], work.w = p.taps.w.runs[run[4]];
    work.steps = work.d.count * work.h.count * work.w.count * p.tap_steps.value, work.first_step = 0;
    work.line = (work.d.phase * p.output.phases.h.value + work.h.phase) * p.output.phases.w.value + work.w.phase;
    if (Config::splits) {
      work.line = Config::cluster > 1 ? 0 : part, work.first_step = part * p.split_steps;
      work.steps = max(min(work.steps - work.first_step, p.split_steps), 0);
    }
    if (Config::grouped) work.line = work.line * p.groups.value + work.group;
    work.loads_weights = !keeps_b || turn == 0;
    return true;
  }

  // The last step of each tap may have fewer channels.
  static DEVICE bool is_short(const Params& p, const Work& work, s32 step) {
    return p.tap_steps.remainder(work.first_step + step) == p.tap_steps.value - 1;
  }

  // Calls `load(offset, tap, slice)` for each step. A step can take under 200 cycles, so the inner loop only adds.
  template <typename Load> static DEVICE void for_each_step(const Params& p, const Work& work, Load load) {
    s32 d = work.first_step, h = 0, w = 0, slice = 0;
    if (Config::splits) slice = p.tap_steps.divmod(d), w = p.kernel.w.divmod(d), h = p.kernel.h.divmod(d);
    for (s32 left = work.steps; left > 0; w = 0, h = h + 1 < work.h.count ? h + 1 : 0, d += h == 0) {
      Dhw offset = {work.d.first_offset + d * p.taps.d.offset_step - p.lower.d,
                    work.h.first_offset + h * p.taps.h.offset_step - p.lower.h,
                    work.w.first_offset + w * p.taps.w.offset_step - p.lower.w};
      s32 tap = work.d.first_tap + d * p.taps.d.tap_step;
      tap = tap * p.kernel.h.value + work.h.first_tap + h * p.taps.h.tap_step;
      tap = tap * p.kernel.w.value + work.w.first_tap + w * p.taps.w.tap_step;
#pragma unroll 1
      do {
        load(offset, tap, slice), --left;
        if (++slice == p.tap_steps.value) slice = 0, ++w, offset.w += p.taps.w.offset_step, tap += p.taps.w.tap_step;
      } while (w < work.w.count && (!Config::splits || left > 0));
    }
  }

  // Run by one lane, which also announces the `other_bytes` that TMA brings to the stage. TMA is slow to fill whole
  // rows with zeros, so those beyond the last are left out by a map with a smaller box.
  template <bool WithWeights>
  static DEVICE void load_weights(const Params& p, const Work& work, char* memory, const Stages& ring, s32 other_bytes,
                                  s32 step, s32 tap, s32 slice) {
    if (!WithWeights) return ring.expect(other_bytes);
    const u32 to = ptx::shared_address(memory) + b_at(ring, step);
    const s32 columns = min(p.output.channels - work.channel, tile_n), c = slice * Config::tile_k;
    if (Config::b_transposed) {
      const bool is_last = short_k < whole_k && slice == p.tap_steps.value - 1;
      ring.expect(other_bytes + (columns + 63) / 64 * 16 * Config::b_row_bytes * (is_last ? short_k : whole_k));
#pragma unroll
      for (int n = 0; n < tile_n; n += 64) {
        if (n > 0 && n >= columns) break;
        const TensorMap& map = is_last ? p.last_b : p.b;
        ptx::load_box(to + n * Config::k_bytes, map, ring.full(), work.channel + n, tap, c, work.group);
      }
    } else {
      ring.expect(other_bytes + columns * Config::k_bytes);
      ptx::load_box(to, columns < tile_n ? p.last_b : p.b, ring.full(), c, tap, work.channel, work.group);
    }
  }

  static DEVICE Dhw base_pixel(const Params& p, const Index<5>& at, Dhw offset) {
    return {s32(at[2]) * p.taps.d.step + offset.d, s32(at[3]) * p.taps.h.step + offset.h,
            s32(at[4]) * p.taps.w.step + offset.w};
  }

  template <bool WithWeights>
  static DEVICE void load(const Params& p, const TensorMap& input, const Work& work, char* memory, Stages& ring) {
    const Index<5> first = p.grid.index(work.pixel, work.group * p.group_inputs);
    const Dhw base = base_pixel(p, first, p.lower);
    s32 step = 0;
    for_each_step(p, work, [&](Dhw offset, s32 tap, s32 slice) {
      const u32 stage = ptx::shared_address(memory) + ring.stage() * stage_bytes;
      const s32 channel = s32(first[1]) + slice * Config::tile_k;
      ring.wait_until_empty();
      if (ptx::elect_one()) {
        load_weights<WithWeights>(p, work, memory, ring, a_bytes, step, tap, slice);
        ptx::load_im2col<Config::spatial_rank>(stage, input, ring.full(), channel, first[0], base, offset);
      }
      ring.advance(), ++step;
    });
  }

  template <bool WithWeights, typename Input>
  static DEVICE void load(const Params& p, const Input& input, const Work& work, char* memory, Stages& ring) {
    const s32 first = work.group * p.group_inputs;
    s32 pixels[tile_m / 64], located_tap = -1, step = 0;
    for_each_step(p, work, [&](Dhw offset, s32 tap, s32 slice) {
      if (tap != located_tap) {
#pragma unroll
        for (int i = 0; i < tile_m / 64; ++i) {
          const Index<5> at = p.grid.index(work.pixel + 64 * i + input.own_pixel());
          pixels[i] = input.offset_of(at[0], base_pixel(p, at, offset));
        }
        located_tap = tap;
      }
      char* const stage = memory + ring.stage() * stage_bytes;
      ring.wait_until_empty();
      if (issues_tma()) load_weights<WithWeights>(p, work, memory, ring, 0, step, tap, slice);
#pragma unroll
      for (int i = 0; i < tile_m / 64; ++i) {
        input.template load<Config::tile_k, Config::k_bytes>(stage + i * slice_bytes, pixels[i],
                                                             first + slice * Config::tile_k, first + p.group_inputs);
      }
      ring.expect_copies(), ring.advance(), ++step;
    });
  }

  static DEVICE void load(const Params& p, const Work& work, char* memory, Stages& ring) {
    if (work.loads_weights) load<true>(p, p.a, work, memory, ring);  // a branch within the loop would slow each step
    else load<false>(p, p.a, work, memory, ring);
  }

  static DEVICE Corner corner(const Params&, const Work& work, int row, int column) {
    return {work.channel + column, work.pixel + row, work.line};
  }
};

extern "C" __global__ void __launch_bounds__(Config::threads, 1) CLUSTER_DIMS
conv_wgmma_data(const __grid_constant__ Params p) {
  run_gemm<ImplicitGemm>(p);
}
