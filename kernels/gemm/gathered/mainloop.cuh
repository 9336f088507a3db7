// The mainloop of a GEMM with gathered loads: out[row, column] = sum over terms of A[row, term] * B[column, term].
// gemm/gathered/layout.cuh says how those map to tensors.
//
// A block computes one tile of one product of the batch, for one phase or one split of the terms. All its threads fill
// a ring of stages by cp.async, a step at a time, and all multiply. No index is divided for a copy: the offsets of
// rows, columns and terms are worked out once each, into tables in shared memory.
//
// Expects operands of one type in plain layouts, aligned as their vectors are, and reads zeros outside them.
//
// Config  Input, threads, occupancy                  the operands' type, the block, and the blocks of an SM
//         warps_down, warps_across                   how the warps stand
//         warp_rows, warp_columns, terms             the tile of a warp, and the terms of a step
//         stages, warp_bytes, shared_bytes           the ring, a warp's epilogue, and all shared memory
//         {a,b}_{width,along_terms,bounded}          each operand's `Side`
//         batched, phased                            whether there is more than one of each
//         first_phased_mode                          the first of the three modes of K that depend on the phase
// Params  a, b, rows, columns, terms                 each operand as a `Gathered`, and the three `Shape`s
//         row_tiles, column_tiles, batches, phases   the grid, whose slowest coordinate is the split
//         split_steps                                the steps of a split
//         phase_modes, channels                      with phases: the three modes of K that vary, and the other's size
// The epilogue adds its own members to both: see epilogue/rows.cuh.
#pragma once

#include "gemm/gathered/loader.cuh"
#include "generated.cuh"

using Input = Config::Input;
using Int = decltype(Params::a.limit);

constexpr int tile_rows = Config::warps_down * Config::warp_rows;
constexpr int tile_columns = Config::warps_across * Config::warp_columns;
using SideA = Side<tile_rows, Config::a_width, Config::a_along_terms, Config::a_bounded>;
using SideB = Side<tile_columns, Config::b_width, Config::b_along_terms, Config::b_bounded>;

DEVICE u32 warp_index() { return threadIdx.x % Config::threads / warp_size; }
DEVICE u32 first_warp_row() { return warp_index() / Config::warps_across * Config::warp_rows; }
DEVICE u32 first_warp_column() { return warp_index() % Config::warps_across * Config::warp_columns; }

// The terms that one block sums: those of its phase, from `first` on, in `steps` steps.
struct Terms {
  Shape shape;
  Offset<Int> a_shift = {};
  Offset<Int> b_shift = {};
  s32 first;
  s32 steps;

  template <typename P> DEVICE Terms(const P& p, s32 phase, s32 split) : shape(p.terms) {
    if constexpr (Config::phased) {
      const Index<5> at = p.output.phases.index(phase);
      shape.count = p.channels;
#pragma unroll
      for (int axis = 0; axis < 3; ++axis) {
        const auto& own = p.phase_modes.modes[axis][s32(at[2 + axis])];
        const int mode = Config::first_phased_mode + 2 - axis;
        if (mode < 3) shape.sizes[mode] = own.size;
        shape.count *= own.count;
        a_shift = a_shift + own.a;
        b_shift = b_shift + own.b;
      }
    }
    first = split * p.split_steps * Config::terms;
    steps = min(p.split_steps, s32(ceil_div(u32(shape.count - first), Config::terms)));
  }
};

// Only the first term of a vector needs an offset. The tables of terms are a ring of two halves, and the threads fill
// one half at a time, an entry each.
struct Tables {
  static constexpr int a_granule = SideA::along_terms ? SideA::width : 1;
  static constexpr int b_granule = SideB::along_terms ? SideB::width : 1;
  static constexpr int granule = a_granule < b_granule ? a_granule : b_granule;
  static constexpr u32 step_entries = Config::terms / granule;
  static constexpr u32 half_steps = Config::threads / step_entries;
  static_assert(2 * half_steps >= Config::stages);

  Offset<Int> rows[tile_rows];
  Offset<Int> columns[tile_columns];
  Offset<Int> a_terms[2 * Config::threads];
  Offset<Int> b_terms[2 * Config::threads];

  DEVICE void fill_outers(const Params& p, s32 batch, s32 row, s32 column) {
    const auto fill = [&](Offset<Int>* offsets, int count, s32 first, const Shape& shape, const auto& operand) {
      const Offset<Int> of_batch = {batch * operand.batch_offset, 0};
#pragma unroll 1
      for (s32 i = threadIdx.x; i < count; i += Config::threads) {
        offsets[i] = first + i < shape.count ? operand.outer(shape.coord(first + i)) + of_batch : Offset<Int>{};
      }
    };
    fill(rows, tile_rows, row, p.rows, p.a);
    fill(columns, tile_columns, column, p.columns, p.b);
  }

  // Fills the half that begins with `step`.
  DEVICE void fill_terms(const Params& p, const Terms& terms, u32 step) {
    const u32 term = terms.first + step * Config::terms + threadIdx.x * granule;
    const bool exists = term < terms.shape.count && step + threadIdx.x / step_entries < terms.steps;
    const Coord coord = terms.shape.coord(term);
    a_terms[entry(step) + threadIdx.x] = exists ? p.a.inner(coord) + terms.a_shift : Offset<Int>{};
    b_terms[entry(step) + threadIdx.x] = exists ? p.b.inner(coord) + terms.b_shift : Offset<Int>{};
  }

  static DEVICE u32 entry(u32 step) { return step % (2 * half_steps) * step_entries; }
};

// A `Multiplier` holds a warp's `sums`, lays out its tiles, and works through a step in an even number of `slices`:
// `read(slice, a, b)` brings one into registers, and `multiply(slice)` may come after the next `read`.
template <typename Multiplier> DEVICE void gathered_gemm(const Params& p, char* memory) {
  using TileA = typename Multiplier::TileA;
  using TileB = typename Multiplier::TileB;
  constexpr int stages = Config::stages;
  constexpr int slices = Multiplier::slices;
  constexpr int stage_bytes = TileA::bytes + TileB::bytes;
  static_assert(stages * stage_bytes + sizeof(Tables) <= Config::shared_bytes && slices % 2 == 0);
  Tables& tables = *reinterpret_cast<Tables*>(memory + stages * stage_bytes);

  // Blocks that run together share rows of A. Groups lie side by side in those rows, so they take turns. Any other
  // product of a batch is finished before the next, while its B is still in L2.
  constexpr bool interleaves = decltype(p.output)::has_groups;
  s32 split = blockIdx.x;
  const s32 column = p.column_tiles.divmod(split) * tile_columns;
  s32 batch = Config::batched && interleaves ? p.batches.divmod(split) : 0;
  const s32 phase = Config::phased ? p.phases.divmod(split) : 0;
  const s32 row = p.row_tiles.divmod(split) * tile_rows;
  if (Config::batched && !interleaves) batch = p.batches.divmod(split);
  const Terms terms(p, phase, split);

  tables.fill_outers(p, batch, row, column);
#pragma unroll
  for (int step = 0; step < stages; step += Tables::half_steps) tables.fill_terms(p, terms, step);
  __syncthreads();

  Loader<Input, Int, SideA, TileA, Config::threads, Config::terms> a;
  Loader<Input, Int, SideB, TileB, Config::threads, Config::terms> b;
  const auto start_a = [&](u32 step, char* stage) {
    a.template start<Tables::granule>(p.a, tables.rows, tables.a_terms + Tables::entry(step), stage);
  };
  const auto start_b = [&](u32 step, char* stage) {
    b.template start<Tables::granule>(p.b, tables.columns, tables.b_terms + Tables::entry(step), stage + TileA::bytes);
  };
  // Loads to registers start a round early, across the loop's end. Else the compiler moves them down to their use.
  const auto start_held = [&](u32 step) {
    if (!a.asynchronous) start_a(step, memory);
    if (!b.asynchronous) start_b(step, memory);
  };
  const auto finish = [&](char* stage) {
    a.finish(stage);
    b.finish(stage + TileA::bytes);
  };

#pragma unroll 1
  for (s32 step = 0; step < stages - 1; ++step) {
    char* const stage = memory + step * stage_bytes;
    if (step < terms.steps) {
      start_a(step, stage);
      start_b(step, stage);
      finish(stage);
    }
    ptx::end_copy_group();
  }
  start_held(stages - 1);
  ptx::await_copy_groups<stages - 2>();
  __syncthreads();

  // The copies of the last rounds are of terms that do not exist: they read nothing, and the loop needs no branch.
  Multiplier multiplier;
  u32 reading = 0;
  u32 writing = (stages - 1) * stage_bytes;
  multiplier.read(0, memory, memory + TileA::bytes);
#pragma unroll 1
  for (u32 step = stages - 1; step < terms.steps + stages - 1; ++step) {
#pragma unroll
    for (int slice = 0; slice < slices; ++slice) {
      if (slice == slices - 1) {
        finish(memory + writing);
        ptx::end_copy_group();
        if ((step + 1) % Tables::half_steps == 0) tables.fill_terms(p, terms, step + 1);
        ptx::await_copy_groups<stages - 2>();
        __syncthreads();
        writing = reading;
        reading = reading == (stages - 1) * stage_bytes ? 0 : reading + stage_bytes;
      }
      multiplier.read((slice + 1) % slices, memory + reading, memory + reading + TileA::bytes);
      if (slice == slices - 1) start_held(step + 1);
      if (a.asynchronous && slice == 0) start_a(step, memory + writing);
      if (b.asynchronous && slice == slices / 4) start_b(step, memory + writing);
      multiplier.multiply(slice);
    }
  }
  ptx::await_copy_groups<0>();
  __syncthreads();

  using Lanes = typename Multiplier::Lanes;
  Epilogue<Config::warp_rows / slab_pixels, 1, Lanes> epilogue(p, memory + warp_index() * Config::warp_bytes);
  const s32 line = Config::batched ? (phase + split) * p.batches.value + batch : phase + split;
  epilogue.finish(multiplier.sums, [&](int down, int) {
    return Corner{s32(column + first_warp_column()), s32(row + first_warp_row() + down * slab_pixels), line};
  });
}
