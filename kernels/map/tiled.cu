// A map, one tile to a block: read the tile in the input's order, and write it in the output's.
//
// The tile lies in shared memory in the input's order. Each thread gathers a vector of the output from it, element by
// element, so the two orders may differ in any way, and a vector may span several narrow axes. No thread divides for
// each element: the block first tabulates where the rows and the columns of both thread maps lie.
// A block reads all of its tile before it writes, so it can work in place.
//
// Expects each tensor's vectors to be contiguous and aligned, and a vector's first and last elements to have its
// lowest and highest limit counters. An input vector is read whole if its first element exists.
//
// Config  that of map/convert.cuh; threads, blocks_per_sm, in_width and out_width (of a vector), remaps
// Params  those of map/convert.cuh; remap, limits, tile_bytes, swizzle_shift
//         grid             the `Layout` of the tiles' origins
//         thread_maps      the input's and the output's
//         tables, entries  the `Layout`s of their columns and rows, and the total length of the tables made from those
//         iteration_bytes  the input rows that a block takes at once, in bytes
#include "map/convert.cuh"
#include "ptx/copy.cuh"

constexpr int in_width = Config::in_width;
constexpr int out_width = Config::out_width;
constexpr int sums = first_operand + Config::operands;
constexpr int origins = first_operand_origin + Config::operands;

extern __shared__ __align__(128) char memory[];

// Shared memory: the tile, its origins, then an array of table entries for each sum.
struct Shared {
  const Params& p;

  // Swaps the 16-byte pieces of each 128-byte line about, so that a gather with a long stride spreads over the banks.
  DEVICE In* tile(u32 byte) const { return reinterpret_cast<In*>(memory + (byte ^ (byte >> p.swizzle_shift & 0x70))); }
  DEVICE s64* origin() const { return reinterpret_cast<s64*>(memory + p.tile_bytes); }
  DEVICE u32* table(int sum) const {
    return reinterpret_cast<u32*>(origin() + origins + origins % 2) + sum * p.entries;
  }
};

// One thread for each origin. A limit's origin is stored as the start of its counter.
DEVICE void find_origins(const Params& p, Shared shared) {
  const int which = Config::threads - 1 - threadIdx.x;  // the first threads are the busiest with the tables
  if (which >= origins) return;
  s64 origin = 0;
  p.grid.for_each_mode(blockIdx.x, [&](const auto& mode, s32 at) { origin += at * mode.strides[which]; });
  const bool is_limit = which >= first_limit_origin && which < first_operand_origin;
  shared.origin()[which] = is_limit ? p.limits.at[which - first_limit_origin].counter_at(origin) : origin;
}

// The four tables follow one another: the input's columns and rows, then the output's.
DEVICE void fill_tables(const Params& p, Shared shared) {
#pragma unroll 1
  for (s32 entry = threadIdx.x; entry < p.entries; entry += Config::threads) {
    const bool is_output = entry >= p.thread_maps.at[1].first_column;
    const ThreadMap& map = p.thread_maps.at[is_output];
    const bool is_row = entry >= map.first_row;
    const auto& table = p.tables.at[2 * is_output + is_row];
    s32 position = entry - (is_row ? map.first_row : map.first_column);
    if (entry < p.thread_maps.at[0].first_row) position *= in_width;  // the input needs only vectors' starts
    u32 totals[sums] = {};
    table.for_each_mode(position, [&](const auto& mode, u32 coordinate) {
      const u32 source = Config::remaps && mode.is_remapped ? p.remap[coordinate] : coordinate;
#pragma unroll
      for (int i = 0; i < sums; ++i) totals[i] += (i == shared_byte ? source : coordinate) * mode.strides[i];
    });
#pragma unroll
    for (int sum = 0; sum < sums; ++sum) shared.table(sum)[entry] = totals[sum];
  }
}

// Calls `visit(column, first row)` for each of this thread's columns, which are `Entries` apart in the table.
template <int Entries, typename Visit> DEVICE void for_each_column(const ThreadMap& map, Visit visit) {
  s32 row = threadIdx.x;
  const s32 first = map.first_column + map.width.divmod(row) * Entries;
  if (row >= map.height) return;
#pragma unroll 1
  for (s32 column = first; column < map.end_column; column += map.width.value * Entries) {
    visit(column, map.first_row + row);
  }
}

// Only a tile at an `Edge` has positions that reach a limit.
template <bool Edge> DEVICE void read_tile(const Params& p, Shared shared, u32 first_counters) {
  const ThreadMap& map = p.thread_maps.at[0];
  const In* const input = p.input + shared.origin()[input_origin];
  const u32* const offsets = shared.table(global_offset);
  const u32* const counters = shared.table(limit_counters);
  for_each_column<1>(map, [&](s32 column, s32 row) {
    const u32 column_offset = offsets[column];
    const u32 column_counters = first_counters + counters[column];
    const auto address = [&](s32 row) { return input + (column_offset + offsets[row]); };
    const auto exists = [&](s32 row) { return !Edge || !((column_counters + counters[row]) & p.limits.any()); };
    u32 byte = shared.table(shared_byte)[column] + shared.table(shared_byte)[row];
    if constexpr (in_width * sizeof(In) >= 4) {
#pragma unroll 2
      for (; row < map.end_row; row += map.height, byte += p.iteration_bytes) {
        ptx::copy_or_clear<in_width * sizeof(In)>(shared.tile(byte), address(row), exists(row));
      }
    } else {  // too narrow for an asynchronous copy, so keep several loads in flight in registers
      constexpr int batch = 16;
#pragma unroll 1
      for (; row < map.end_row; row += batch * map.height) {
        Vector<In, in_width> values[batch] = {};
#pragma unroll
        for (int i = 0; i < batch; ++i) {
          const s32 next = min(row + i * map.height, map.end_row - 1);
          if (exists(next)) values[i] = load_vector<in_width>(address(next));
        }
#pragma unroll
        for (int i = 0; i < batch; ++i, byte += p.iteration_bytes) {
          In* const to = shared.tile(byte);
          if (row + i * map.height < map.end_row) store_vector(to, values[i]);
        }
      }
    }
  });
  ptx::end_copy_group();
  ptx::await_copy_groups<0>();
}

// Writes the output's vector at (`column`, `row`). `has(i, flags)` says whether its element `i` has any of the flags.
template <typename Has>
DEVICE void write_vector(const Params& p, Shared shared, Out* output, const Vector<In, out_width>& values, s32 column,
                         s32 row, Has has) {
  const bool is_whole = !has(out_width - 1, p.limits.outside);
  Vector<Out, out_width> old = {};
  if (Config::reads_output && is_whole) old = load_vector<out_width>(output);
#pragma unroll
  for (int i = 0; i < out_width - 1; ++i) {
    if (Config::reads_output && !is_whole && !has(i, p.limits.outside)) old.at[i] = output[i];
  }
  auto result = converted(p, values, [&](int i) {
    At at{{}, old.at[i]};
#pragma unroll
    for (int operand = 0; operand < Config::operands; ++operand) {
      const u32* const table = shared.table(first_operand + operand);
      const u32 first = shared.origin()[first_operand_origin + operand] + table[row];
      at.operand_offsets[operand] = has(i, p.limits.any()) ? 0 : first + load_vector<out_width>(table + column).at[i];
    }
    return at;
  });
  if (has(out_width - 1, p.limits.padding)) {
#pragma unroll
    for (int i = 0; i < out_width; ++i) result.at[i] = has(i, p.limits.padding) ? Out{} : result.at[i];
  }
  if (is_whole) return store_vector(output, result);
#pragma unroll
  for (int i = 0; i < out_width - 1; ++i) {
    if (!has(i, p.limits.outside)) output[i] = result.at[i];
  }
}

template <bool Edge> DEVICE void write_tile(const Params& p, Shared shared, u32 first_counters) {
  constexpr int rows_at_once = Edge || out_width > 2 ? 1 : 4;
  const ThreadMap& map = p.thread_maps.at[1];
  Out* const output = p.output + shared.origin()[output_origin];
  const u32* const offsets = shared.table(global_offset);
  const u32* const counters = shared.table(limit_counters);
  for_each_column<out_width>(map, [&](s32 column, s32 first_row) {
    const u32 column_offset = offsets[column];
    const auto column_bytes = load_vector<out_width>(shared.table(shared_byte) + column);
    const auto column_counters = load_vector<out_width>(counters + column);
#pragma unroll rows_at_once
    for (s32 row = first_row; row < map.end_row; row += map.height) {
      const u32 row_counters = first_counters + counters[row];
      const u32 row_byte = shared.table(shared_byte)[row];
      const auto has = [&](int i, u32 flags) { return Edge && (row_counters + column_counters.at[i]) & flags; };
      if (has(0, p.limits.outside)) continue;
      Vector<In, out_width> values;
#pragma unroll
      for (int i = 0; i < out_width; ++i) values.at[i] = *shared.tile(row_byte + column_bytes.at[i]);
      write_vector(p, shared, output + (column_offset + offsets[row]), values, column, row, has);
    }
  });
}

template <bool Edge> DEVICE void move_tile(const Params& p, Shared shared, u32 first_counters) {
  read_tile<Edge>(p, shared, first_counters);
  __syncthreads();
  write_tile<Edge>(p, shared, first_counters);
}

extern "C" __global__ void __launch_bounds__(Config::threads, Config::blocks_per_sm)
map_tiled(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  const Shared shared{p};
  find_origins(p, shared);
  fill_tables(p, shared);
  __syncthreads();
  u32 first_counters = 0;
#pragma unroll
  for (int limit = 0; limit < max_limits; ++limit) first_counters += shared.origin()[first_limit_origin + limit];
  if ((first_counters + p.limits.reach) & p.limits.any()) move_tile<true>(p, shared, first_counters);
  else move_tile<false>(p, shared, first_counters);
}
