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
#include "conv/definition.cuh"
#include "conv/halo/multiply.cuh"
#include "ptx/barrier.cuh"

using Loader = HaloLoader<team_threads, decltype(Params::input)>;

struct alignas(16) Run {
  u32 halo_at, pixel;  // from the tile's first
  u16 n, d, h, w;
};

struct alignas(16) Part { s32 first_batch, batches, channel, line; };

// One piece of B. Its values lie `Params::weight_steps` apart, and are zeros where `mask` has no bit.
struct alignas(8) WeightsPiece {
  s32 offset;
  u16 channel, mask;
};

constexpr int batch_bytes = Config::batch_steps * 2 * Config::columns * piece_bytes;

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

// The way from a lane's sums to the output. The columns of B are in such an order that a lane holds whole vectors of
// neighbouring channels, so results need not pass through shared memory.
struct Store {
  static constexpr int width = Config::store_width, held = width < 2 ? 2 : width;
  static constexpr int vectors = Config::columns / 4 / width;

  const Params& p;
  const Run* runs;  // this warp's first
  Spot origin;
  Channels channels;
  s32 line;

  // Of the lane's two rows in each tile of 64. Beyond the output, these two are where nothing is stored.
  DEVICE s32 pixel_of(int row) const {
    const auto run = bit_cast<Run>(*reinterpret_cast<const uint4*>(runs + row / 2 * 8 + row % 2));
    const auto [d, h, w] = p.output.grid;
    const s32 along = lane_index() / 4, first = ((origin.n * d.value + origin.d) * h.value + origin.h) * w.value + origin.w;
    const bool inside = (run.n < min(p.input.images - origin.n, p.tiles.size.n)) & (run.d < d.value - origin.d) &
                        (run.h < h.value - origin.h) & (run.w < w.value - origin.w - along);
    return inside ? first + along + s32(run.pixel) : p.output.width;
  }
  DEVICE s32 channel_of(int vector) const {
    const s32 value = vector * width, channel = channels.first + (value / held * 4 + lane_index() % 4) * held + value % held;
    return channel < channels.end ? channel : p.output.channels;
  }

  // An operand may be the output, so no load passes a store. A whole row therefore loads before it stores.
  DEVICE void from(const Sums& sums) const {
#pragma unroll
    for (int row = 0; row < 2 * Config::down; ++row) {
      const s32 pixel = pixel_of(row);
      Results results[vectors];
#pragma unroll
      for (int vector = 0; vector < vectors; ++vector) {
        f32 values[width];
#pragma unroll
        for (int i = 0, value = vector * width; i < width; ++i, ++value) {
          values[i] = sums[row / 2][value / 2 * 4 + row % 2 * 2 + value % 2];
        }
        results[vector] = results_at(p, values, line, pixel, channel_of(vector));
        if (width < 4) results[vector].store();
      }
#pragma unroll
      for (const Results& each : results) {
        if (width >= 4) each.store();
      }
    }
  }

  DEVICE void by_definition() const {
#pragma unroll 1
    for (int number = 0; number < 2 * Config::down * vectors; ++number) {
      const s32 pixel = pixel_of(number / vectors), channel = channel_of(number % vectors);
      Index<5> at;
      if (!p.places.locate(line, pixel, channel, at)) continue;
      f32 values[width] = {};
#pragma unroll 1
      for (int i = 0; i < width; ++i, ++at[1]) {
#pragma unroll
        for (int j = 1; j < width; ++j) values[j - 1] = values[j];  // registers can be indexed only by constants
        const auto read = [&](const Index<5>& in) { return p.input_tensor.read<f32>(in); };
        values[width - 1] = sum_by_definition<f32, Config::backward, Config::border>(p, at, read);
      }
      results_at(p, values, line, pixel, channel).store();
    }
  }
};

DEVICE bool has_nan(const Sums& sums) {
  f32 largest = 0;
#pragma unroll
  for (const auto& tile : sums) {
#pragma unroll
    for (const f32 sum : tile) largest = ptx::max_or_nan(largest, sum);
  }
  return largest != largest;
}

extern "C" __global__ void __launch_bounds__(Config::threads, 1) conv_halo_data(const __grid_constant__ Params p) {
  extern __shared__ __align__(1024) char memory[];  // the tables, the weights, and a halo for each team
  const Run* const runs = reinterpret_cast<const Run*>(memory);
  const Part* const parts = reinterpret_cast<const Part*>(runs + 8 * Config::down);
  const Batch* const batches = reinterpret_cast<const Batch*>(parts + p.parts);
  const s32 team = ptx::from_lane(threadIdx.x / team_threads, 0);  // the shuffle puts it in a uniform register
  char* const halo = memory + p.halos_at + team * p.halo_bytes;

  s32 member = blockIdx.x, set = p.slices.count.take_digit(member);
  const s32 cut = p.slices.outputs.cuts.take_digit(set), members = p.slices.count.quotient(gridDim.x);
  const s32 chunks = Config::chunked ? p.slices.inputs.cuts.value : 1, stride = p.teams * members;
  const Channels outputs = p.slices.outputs.channels(set, cut);
  s32 tile = team < p.teams ? team * members + member : p.tiles.count;

  const auto load = [&](s32 which, s32 chunk) {
    if (which < p.tiles.count) {
      Loader::load(p.input, halo, p.tiles.origin(which), p.slices.inputs.channels(set, chunk), threadIdx.x % team_threads);
    }
    ptx::end_copy_group();
  };
  const auto meet = [&] { ptx::barrier_wait(1 + team, team_threads); };

  copy_tables(memory, p.tables, p.table_bytes);
  if (Loader::asynchronous) load(tile, 0);
  lay_out_weights(p, memory + p.weights_at, set * p.set_stride + cut * p.cut_stride, outputs.end - outputs.first);
  Loader::asynchronous ? ptx::end_copy_group() : load(tile, 0);
  await_loads();
  __syncthreads();

  u32 rows[Config::down];
#pragma unroll
  for (int down = 0; down < Config::down; ++down) rows[down] = runs[8 * down + lane_eight()].halo_at;

  // Gathering needs the registers that hold the sums, so it waits until they are stored, if it can.
  constexpr bool loads_early = Loader::asynchronous || Config::chunked;
  for (; tile < p.tiles.count; tile += stride) {
    for (s32 number = 0; number < p.parts; ++number) {
      const Part part = parts[number];
      const bool is_last = number == p.parts - 1;
      Sums sums = {};
      for (s32 chunk = 0; chunk < chunks; ++chunk) {
        const s32 batch = ptx::from_lane(part.first_batch + chunk * part.batches, 0);
        const SharedMatrix weights = {memory + p.weights_at + batch * batch_bytes, Config::columns * piece_bytes, 128};
        if (number == 0) await_loads(), meet();
        multiply(sums, halo, rows, batches + batch, ptx::from_lane(part.batches, 0), weights);
        if (is_last) meet();
        if (is_last && loads_early) load(chunk + 1 < chunks ? tile : tile + stride, chunk + 1 < chunks ? chunk + 1 : 0);
      }
      const s32 first = outputs.first + part.channel;
      const Store store = {p, runs + lane_eight() / 2 * 2, p.tiles.origin(tile),
                           {first, min(first + p.part_channels, outputs.end)}, part.line};
      Config::repairs && has_nan(sums) ? store.by_definition() : store.from(sums);
      __syncwarp();
      if (is_last && !loads_early) load(tile + stride, 0);
    }
  }
}
