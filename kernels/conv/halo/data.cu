// Forward and backward-data convolution on tensor cores, from a halo in shared memory: for groups, few channels, and
// dense layers whose weights fit there too.
//
// A block lays out the weights of its slice of the channels once. Then each of its teams works through tiles on its
// own, so that one's loads and stores run under another's products. A tile is runs of eight pixels along W. Its halo
// serves several parts: packs of groups, ranges of output channels, or the phases of strided backward data. A halo
// with too many channels comes in chunks instead.
//
// Tables from the planner say where each step of K lies in the halo, and which weights go with it. They hold zeros
// between the groups of a pack and after the last tap, so a sum that turns out NaN is redone by the definition.
//
// Takes f16 and bf16, in any layout.
#include "conv/halo/store.cuh"
#include "ptx/barrier.cuh"

using Loader = HaloLoader<team_threads, decltype(Params::input)>;

struct alignas(8) Part { s32 first_batch, batches; };

// One piece of B. Its values lie `Params::weight_steps` apart, and are zeros where `mask` has no bit.
struct alignas(8) WeightsPiece {
  s32 offset;
  u16 channel, mask;
};

constexpr int step_bytes = 2 * Config::columns * piece_bytes, batch_bytes = Config::batch_steps * step_bytes;

DEVICE void lay_out_weights(const Params& p, char* to, s64 first, s32 channels) {
  const u16* const weights = reinterpret_cast<const u16*>(p.weights.data) + first;
#pragma unroll(Config::copies_weights ? 8 : 3)
  for (s32 i = threadIdx.x; i < p.weights_pieces; i += Config::threads) {
    const auto piece = bit_cast<WeightsPiece>(__ldg(static_cast<const u64*>(p.weights_table) + i));
    const u32 mask = piece.channel < channels ? piece.mask : 0;
    if constexpr (Config::copies_weights) {
      ptx::copy_or_clear<piece_bytes>(to + i * piece_bytes, weights + piece.offset, mask);
    } else {
      Vector<u16, 8> values = {};
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        if (mask >> j & 1) values.at[j] = __ldg(weights + (piece.offset + p.weight_steps.at[j]));
      }
      store_vector(reinterpret_cast<u16*>(to + i * piece_bytes), values);
    }
  }
}

// Shared memory holds the tables, the weights, and a halo for each team.
extern "C" __global__ void __launch_bounds__(Config::threads, 1) conv_halo_data(const __grid_constant__ Params p) {
  const u32* const run_slots = reinterpret_cast<const u32*>(memory);
  const Run* const runs = reinterpret_cast<const Run*>(run_slots + 8 * Config::down);
  const Column* const columns = reinterpret_cast<const Column*>(runs + 8 * Config::down);
  const Batch* const batches = reinterpret_cast<const Batch*>(columns + p.parts * Store::columns);
  const Part* const parts = reinterpret_cast<const Part*>(batches + p.batches);
  const s32 team = ptx::from_lane(threadIdx.x / team_threads, 0);  // the shuffle puts it in a uniform register
  const u32 halo = p.halos_at + team * p.halo_bytes;

  s32 member = blockIdx.x, set = p.slices.count.take_digit(member);
  const s32 cut = p.slices.outputs.cuts.take_digit(set), members = p.slices.count.quotient(gridDim.x);
  const s32 chunks = Config::chunked ? p.slices.inputs.cuts.value : 1, stride = p.teams * members;
  const Channels outputs = p.slices.outputs.channels(set, cut);
  s32 tile = team < p.teams ? team * members + member : p.tiles.count;

  const auto load = [&](const char* tables, s32 which, s32 chunk) {
    if (which < p.tiles.count) {
      const Channels inputs = p.slices.inputs.channels(set, chunk);
      Loader(p.input, tables + p.input.table_at, p.tiles.origin(which), inputs).load(halo, threadIdx.x % team_threads);
    }
    ptx::end_copy_group();
  };
  const auto meet = [&] { ptx::barrier_wait(1 + team, team_threads); };

  // The first halo is awaited later, so that the first team can start while the others' are on their way.
  copy_tables(p.tables, p.table_bytes);
  if (Loader::asynchronous && !Config::copies_weights) ptx::end_copy_group(), load(p.tables, tile, 0);
  lay_out_weights(p, memory + p.weights_at, set * p.set_stride + cut * p.cut_stride, outputs.end - outputs.first);
  if (!Loader::asynchronous || Config::copies_weights) ptx::end_copy_group(), load(p.tables, tile, 0);
  await_loads<1>();
  __syncthreads();

  u32 rows[Config::down];
#pragma unroll
  for (int down = 0; down < Config::down; ++down) {
    rows[down] = halo + run_slots[8 * down + lane_eight()] + lane_index() % 8 * p.input.slot_bytes;
  }

  // Gathering needs the registers that hold the sums, so it waits until they are stored, if it can.
  constexpr bool loads_early = Loader::asynchronous || Config::chunked;
  for (; tile < p.tiles.count; tile += stride) {
    Store store(p, runs, columns, p.tiles.origin(tile), outputs);
    for (s32 number = 0; number < p.parts; ++number) {
      const Part part = parts[number];
      const bool is_last = number == p.parts - 1;
      Sums sums = {};
      for (s32 chunk = 0; chunk < chunks; ++chunk) {
        const s32 batch = part.first_batch + chunk * part.batches;
        const SharedMatrix weights = {u32(p.weights_at + batch * batch_bytes), step_bytes, step_bytes / 2};
        if (number == 0) ptx::await_copy_groups<0>(), meet();
        multiply(sums, rows, p.input.swizzle, batches + batch, part.batches, weights);
        if (is_last) meet();
        const bool goes_on = chunk + 1 < chunks;
        if (is_last && loads_early) load(memory, goes_on ? tile : tile + stride, goes_on ? chunk + 1 : 0);
      }
      store.finish(sums);
      if (is_last && !loads_early) load(memory, tile + stride, 0);
    }
  }
}
