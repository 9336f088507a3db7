// The tile scheduler and the loads of B for a batch of products, on the mainloop of gemm/wgmma/mainloop.cuh. A kernel
// derives from `TileScheduler`, and adds `find` and `load`. primdesc/cuda/gemm/wgmma/schedules.py fills its members.
//
// K comes in runs of contiguous elements, and the last step of a run may be short. Each tile has several parts if K is
// split, over the blocks of a cluster or into lines of partial sums, or if the output has phases.
//
// Config  batched, phased, splits        whether there is more than one of each
// Params  b, last_b                      maps of (k, run, column, batch), or transposed of (column, run, k, batch).
//                                        The second has a smaller box, as TMA is slow to fill whole rows with zeros
//         run_length, run_steps          the elements and steps of a run
//         split_steps                    the steps of a split
//         tiles, column_tiles, batches   the tiles of all products, those across one, and the products
//         parts                          the phases or splits of a tile
//         whole_waves                    the waves in which each block takes all phases of its own tiles
//         last_tiles, has_last_tiles     the tiles that are left after those
#pragma once

#include "gemm/wgmma/mainloop.cuh"

struct TileScheduler {
  struct Work {
    s32 steps;
    s32 first_step;
    s32 row;
    s32 column;
    s32 batch;
    s32 line;
    bool loads_b;  // false once the block keeps it
  };

  // Finds this block's work for a wave, if it has any. `begin(part)` must set the `steps` of the whole sum, and the
  // `line` of the phase. The products of a batch take turns, as suits groups that lie side by side in memory. With
  // `InOrder`, each is finished before the next, so that its B is still in L2; that reads `P::row_tiles`.
  template <bool InOrder = false, typename P, typename Begin>
  static DEVICE bool schedule(const P& p, s32 wave, Work& work, Begin begin) {
    s32 tile;
    s32 part = wave * gridDim.x + blockIdx.x;
    if (Config::phased) {
      if (!find_phase(p, wave, tile, part)) return false;
    } else if (Config::cluster > 1) {
      if (wave > 0) return false;
      tile = blockIdx.x / Config::cluster;
      part = blockIdx.x % Config::cluster;
    } else {
      tile = p.tiles.divmod(part);
      if (part >= p.parts.value) return false;
    }
    // Columns vary fastest from tile to tile, so that SMs that run side by side share A in L2.
    work.column = p.column_tiles.divmod(tile) * tile_n;
    if constexpr (InOrder && Config::batched) {
      work.row = p.row_tiles.divmod(tile) * tile_m;
      work.batch = tile;
    } else {
      work.batch = Config::batched ? p.batches.divmod(tile) : 0;
      work.row = tile * tile_m;
    }
    begin(part);
    work.first_step = 0;
    if (Config::splits) {
      work.line = Config::cluster > 1 ? 0 : part;
      work.first_step = part * p.split_steps;
      work.steps = max(min(work.steps - work.first_step, p.split_steps), 0);
    }
    if (Config::batched) work.line = work.line * p.batches.value + work.batch;
    work.loads_b = !keeps_b || wave == 0;
    return true;
  }

  static DEVICE bool is_short(const Params& p, const Work& work, s32 step) {
    return p.run_steps.remainder(work.first_step + step) == p.run_steps.value - 1;
  }

  static DEVICE Corner corner(const Params&, const Work& work, int row, int column) {
    return {work.column + column, work.row + row, work.line};
  }

  // Loads B for `step` of the work, which is step `k` of `run`, from product `batch`. Run by one lane, which also
  // announces the `other_bytes` that TMA brings to the stage.
  static DEVICE void load_b(const Params& p, const Work& work, char* memory, const Stages& ring, s32 other_bytes,
                            s32 step, s32 batch, s32 run, s32 k) {
    const u32 to = ptx::shared_address(memory) + b_at(ring, step);
    const s32 columns = min(p.output.channels - work.column, tile_n);
    const s32 first = k * Config::tile_k;
    if (Config::b_transposed) {
      const bool is_last = short_k < whole_k && k == p.run_steps.value - 1;
      ring.expect(other_bytes + ceil_div(columns, 64) * 16 * Config::b_row_bytes * (is_last ? short_k : whole_k));
#pragma unroll
      for (int n = 0; n < tile_n; n += 64) {
        if (n > 0 && n >= columns) break;
        const TensorMap& map = is_last ? p.last_b : p.b;
        ptx::load_box(to + n * Config::k_bytes, map, ring.full(), work.column + n, run, first, batch);
      }
    } else {
      ring.expect(other_bytes + columns * Config::k_bytes);
      ptx::load_box(to, columns < tile_n ? p.last_b : p.b, ring.full(), first, run, work.column, batch);
    }
  }

 private:
  // Phases differ in cost. While every block has a tile, it takes all phases of it, which also finds A in L2. The last
  // tiles are dealt out longest phase first, to and fro.
  static DEVICE bool find_phase(const Params& p, s32 wave, s32& tile, s32& phase) {
    if (wave < p.whole_waves) {
      tile = p.parts.quotient(wave) * gridDim.x + blockIdx.x;
      phase = p.parts.remainder(wave + blockIdx.x);
      return true;
    }
    wave -= p.whole_waves;
    phase = wave * gridDim.x + (wave % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    tile = p.tiles.value - p.last_tiles.value + p.last_tiles.divmod(phase);
    return p.has_last_tiles && phase < p.parts.value;
  }
};
