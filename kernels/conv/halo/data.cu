// Forward and backward-data convolution on tensor cores, from a halo in shared memory: for groups, few channels, and
// dense layers whose weights fit there too. Takes f16 and bf16, in any layout.
//
// A block lays out the weights of its slice of the channels once. Then each of its warpgroups works through tiles on
// its own, so that one's loads and stores run under another's products. A tile is runs of eight pixels along W. Its
// halo serves several parts: packs of groups, ranges of output channels, or the phases of strided backward data. A halo
// that is too large comes in chunks instead, of its channels or of its taps along D.
//
// Tables from the planner say where each step of K lies in the halo, and which weights go with it. They hold zeros
// between the groups of a pack and after the last tap, so a sum that turns out NaN is repaired.
//
// Config   threads, and those of mma.cuh
//          Dst, store_width, spans_pixels     a stored vector, and whether it may go on into the next pixel
//          has_residual, repairs              whether `residual` is read, and whether the tables hold zeros
//          buffers, chunked                   the halos of a warpgroup, and whether a tile has several
//          weights_access                     how the weights are read
// Params   input, tiles, slices               the halo, and how pixels and channels are cut up
//          dst, residual, sizes, channels     the output, an operand that lies as it does, and its shape
//          grid, phases                       a pixel of the grid has one output for each phase
//          parts, part_count, a_tiles, a_steps, b           the products of a tile
//          warpgroups, chunks, chunk_planes   those that have a halo; a tile's chunks, and their distance along D
//          weights_table, weights_entries, weight_steps, set_stride, cut_stride     where B is in the weights
//          tables, table_bytes, weights_at, halos_at, halo_bytes      shared memory: tables, B, and the halos
//          and those of conv/repair.cuh and of the expression
#include "conv/halo/epilogue.cuh"
#include "ptx/barrier.cuh"
#include "ptx/copy.cuh"

using Loader = HaloLoader<warpgroup_threads, decltype(Params::input)>;

constexpr u32 first_warpgroup_barrier = 1;  // each warpgroup has its own, after that of __syncthreads

extern "C" __global__ void __launch_bounds__(Config::threads, 1) conv_halo_data(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  const Run* const runs = reinterpret_cast<const Run*>(memory);
  const Column* const columns = reinterpret_cast<const Column*>(runs + 8 * Config::m_tiles);
  const s32 warpgroup = warpgroup_index();
  u32 halo = p.halos_at + warpgroup * Config::buffers * p.halo_bytes;
  u32 next_halo = halo + (Config::buffers - 1) * p.halo_bytes;

  // The blocks of a slice, and then their warpgroups, take its tiles in turn.
  s32 block = blockIdx.x;
  s32 set = p.slices.count.divmod(block);
  const s32 cut = p.slices.outputs.cuts.divmod(set);
  const s32 blocks = p.slices.count.quotient(gridDim.x);
  const s32 chunks = Config::chunked ? p.chunks : 1;
  const s32 stride = p.warpgroups * blocks;
  const Channels outputs = p.slices.outputs.channels(set, cut);
  s32 tile = warpgroup < p.warpgroups ? warpgroup * blocks + block : p.tiles.count;

  const auto load = [&](u32 to, const char* tables, s32 which, s32 chunk) {
    if (which < p.tiles.count) {
      const Channels inputs = p.slices.inputs.channels(set, p.chunk_planes ? 0 : chunk);
      const Loader loader(p.input, tables + p.input.table_at, p.tiles.origin(which), inputs, chunk * p.chunk_planes);
      loader.load(to, threadIdx.x % warpgroup_threads);
    }
    ptx::end_copy_group();
  };
  const auto sync_warpgroup = [&] { ptx::barrier_wait(first_warpgroup_barrier + warpgroup, warpgroup_threads); };

  // Copies start before gathers. The first halo is awaited later, so that a warpgroup need not wait for the others'.
  const u16* const weights = reinterpret_cast<const u16*>(p.weights.data) + set * p.set_stride + cut * p.cut_stride;
  copy_tables(p.tables, p.table_bytes);
  if (Loader::asynchronous) load(halo, p.tables, tile, 0);
  lay_out_weights(p, weights, outputs.end - outputs.first);
  if (!Loader::asynchronous) load(halo, p.tables, tile, 0);
  await_operands<1>();
  __syncthreads();

  // With two buffers, the next chunk is on its way during the products. With one, it is during the stores, unless
  // gathering it needs the registers that hold the sums.
  constexpr bool loads_early = Loader::asynchronous || Config::chunked;
  bool nan_weights = false;
  for (; tile < p.tiles.count; tile += stride) {
    Epilogue epilogue(p, runs, columns, p.tiles.origin(tile), outputs);
    for (s32 number = 0; number < p.part_count; ++number) {
      const Part& part = p.parts.at[number];
      Sums sums = {};
      for (s32 chunk = 0; chunk < chunks; ++chunk) {
        const bool goes_on = chunk + 1 < chunks;
        const auto load_next = [&] { load(next_halo, memory, goes_on ? tile : tile + stride, goes_on * (chunk + 1)); };
        if (number == 0) {
          await_operands<0>();
          sync_warpgroup();
          if (Config::buffers == 2) load_next();
        }
        constexpr u32 b_step = 2 * Config::columns;
        const Descriptor a = halo / piece_bytes + part.a_start;
        const Descriptor b = p.b + part.b_start + chunk * part.steps * b_step;
        multiply(sums, {p.a_tiles.at, p.a_steps.at + part.first_step, a, b, b_step}, 0, part.steps);
        if (number < p.part_count - 1) continue;
        const u32 used = halo;
        halo = next_halo;
        next_halo = used;
        if (Config::buffers == 1) sync_warpgroup();
        if (Config::buffers == 1 && loads_early) load_next();
      }
      epilogue.finish(sums, nan_weights);
    }
    if (!loads_early) load(halo, memory, tile + stride, 0);
  }
}
