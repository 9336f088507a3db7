// A map, one tile to a block: read the tile in the input's order, and write it in the output's.
//
// The tile lies in shared memory in the input's order. Each thread gathers a vector of the output from it, element by
// element, so the two orders may differ in any way, and a vector may span several narrow axes. No thread divides for
// each element: the block first tabulates where the rows and the columns of both thread maps lie.
// Sources that lie as the input does have tiles too. The others are read straight from memory, in the output's order.
// A block reads all of its tile before it writes, so it can work in place.
//
// Expects each tensor's vectors to be contiguous and aligned, and a vector's first and last elements to have its
// lowest and highest limit counters. An input vector is read whole if its first element exists.
//
// Config  that of map/convert.cuh and map/group.cuh; threads, blocks_per_sm, in_width and out_width (of a vector),
//         remaps, columns (of strides), tiles (of staged sources), loads_in_flight (of each other source)
// Params  those of map/convert.cuh and map/group.cuh; remap, limits, tile_bytes, swizzle_shift
//         grid             the `Layout` of the tiles' origins
//         thread_maps      the input's and the output's
//         tables, entries  the `Layout`s of their columns and rows, and the total length of the tables made from those
//         iteration_bytes  the input rows that a block takes at once, in bytes
#include "map/convert.cuh"
#include "map/group.cuh"
#include "ptx/copy.cuh"

constexpr int in_width = Config::in_width;
constexpr int out_width = Config::out_width;
constexpr int batch = Config::loads_in_flight;
constexpr int sums = first_operand + Config::columns - 2;
constexpr int origins = first_operand_origin + Config::columns - 2;

extern __shared__ __align__(128) char memory[];

// Shared memory: the tiles, their origins, then an array of table entries for each sum.
struct Shared {
  const Params& p;

  // Swaps the 16-byte pieces of each 128-byte line about, so that a gather with a long stride spreads over the banks.
  template <typename Source> DEVICE Element<Source>* tile(const Source&, u32 byte) const {
    const u32 swizzled = byte ^ (byte >> p.swizzle_shift & 0x70);
    return reinterpret_cast<Element<Source>*>(memory + Source::slot * p.tile_bytes + swizzled);
  }
  DEVICE s64* origin() const { return reinterpret_cast<s64*>(memory + Config::tiles * p.tile_bytes); }
  DEVICE u32* table(int sum) const {
    return reinterpret_cast<u32*>(origin() + origins + origins % 2) + sum * p.entries;
  }
};

// One thread for each origin. A limit's origin is stored as the start of its counter.
DEVICE void find_origins(const Params& p, Shared shared, s32 block) {
  const int which = Config::threads - 1 - threadIdx.x;  // the first threads are the busiest with the tables
  if (which >= origins) return;
  s64 origin = 0;
  p.grid.for_each_mode(block, [&](const auto& mode, s32 at) { origin += at * mode.strides[which]; });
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
template <bool Edge, typename Source>
DEVICE void read_tile(const Params& p, Shared shared, const Source& source, u32 first_counters) {
  using In = Element<Source>;
  const ThreadMap& map = p.thread_maps.at[0];
  const In* const input = source.data + shared.origin()[input_origin];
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
        ptx::copy_or_clear<in_width * sizeof(In)>(shared.tile(source, byte), address(row), exists(row));
      }
    } else {  // too narrow for an asynchronous copy, so keep several loads in flight in registers
      constexpr int loads = 16;
#pragma unroll 1
      for (; row < map.end_row; row += loads * map.height) {
        Vector<In, in_width> values[loads] = {};
#pragma unroll
        for (int i = 0; i < loads; ++i) {
          const s32 next = min(row + i * map.height, map.end_row - 1);
          if (exists(next)) values[i] = load_vector<in_width>(address(next));
        }
#pragma unroll
        for (int i = 0; i < loads; ++i, byte += p.iteration_bytes) {
          In* const to = shared.tile(source, byte);
          if (row + i * map.height < map.end_row) store_vector(to, values[i]);
        }
      }
    }
  });
}

// A vector of the output's order, as the entries of its column and its row in the tables.
template <bool Edge> struct Place {
  Shared shared;
  s32 column, row;
  Vector<u32, out_width> column_bytes, column_counters;
  u32 row_counters;

  // Whether element `i` has any of the flags.
  DEVICE bool has(int i, u32 flags) const { return Edge && (row_counters + column_counters.at[i]) & flags; }
  DEVICE bool is_inside(int i) const { return !has(i, shared.p.limits.any()); }

  template <typename Member> DEVICE Element<Member>* address(const Member& operand, int i) const {
    constexpr int further = Member::column - 2;
    const u32* const table = shared.table(further < 0 ? global_offset : first_operand + further);
    const s64 origin = shared.origin()[further < 0 ? output_origin : first_operand_origin + further];
    constexpr bool is_vector = Member::reach == Reach::vector;
    const u32 offset = is_vector ? table[column] + i : load_vector<out_width>(table + column).at[i];
    return operand.data + origin + (offset + table[row]);
  }

  template <typename Source> DEVICE Vector<Element<Source>, out_width> gather_from_tile(const Source& source) const {
    const u32 row_byte = shared.table(shared_byte)[row];
    return vector_of<out_width>([&](int i) { return *shared.tile(source, row_byte + column_bytes.at[i]); });
  }

  // Loads the first `N` elements, with zeros for those that reach a limit.
  template <int N, typename Source> DEVICE WordsOf<Element<Source>, N> load(const Source& source) const {
    using T = Element<Source>;
    if (Source::reach == Reach::vector && is_inside(N - 1)) return load_words<N>(address(source, 0));
    return bit_cast<WordsOf<T, N>>(vector_of<N>([&](int i) { return is_inside(i) ? *address(source, i) : T{}; }));
  }

  // Writes the elements that have none of the flags `skipped`.
  template <typename Target>
  DEVICE void write(const Target& target, const Vector<Element<Target>, out_width>& values, u32 skipped) const {
    if (Target::reach == Reach::vector && !has(out_width - 1, skipped)) return store_vector(address(target, 0), values);
#pragma unroll
    for (int i = 0; i < out_width; ++i) {
      if (!has(i, skipped)) *address(target, i) = values.at[i];
    }
  }
};

// What a thread holds of one source for several rows. It reads those of a tile only when it needs them.
template <typename Source> struct Rows {
  static constexpr int length = Source::reach == Reach::uniform ? 1 : out_width;

  Source source;
  WordsOf<Element<Source>, length> words[batch];

  template <typename PlaceOf> DEVICE Rows(const Source& from, PlaceOf place_of) : source(from) {
    if constexpr (Source::reach != Reach::staged) {
#pragma unroll
      for (int i = 0; i < batch; ++i) words[i] = place_of(i).template load<length>(source);
    }
  }

  template <bool Edge> DEVICE auto at(int i, const Place<Edge>& place) const {
    if constexpr (Source::reach == Reach::staged) return place.gather_from_tile(source);
    else if constexpr (length == 1) return repeated<out_width>(bit_cast<Element<Source>>(words[i]));
    else return bit_cast<Vector<Element<Source>, length>>(words[i]);
  }
};

// `output` is the address of the vector in the output.
template <bool Edge>
DEVICE void write_vector(const Params& p, const Place<Edge>& place, Results<out_width> results, Out* output) {
  for_each_store(p, [&](auto target, int store) {
    place.write(target, narrow_all<Element<decltype(target)>>(results.stored[store]), p.limits.any());
  });
  auto& result = results.output;
  if (place.has(out_width - 1, p.limits.padding)) {
#pragma unroll
    for (int i = 0; i < out_width; ++i) result.at[i] = place.has(i, p.limits.padding) ? Out{} : result.at[i];
  }
  if (!place.has(out_width - 1, p.limits.outside)) return store_vector(output, result);
#pragma unroll
  for (int i = 0; i < out_width - 1; ++i) {
    if (!place.has(i, p.limits.outside)) output[i] = result.at[i];
  }
}

template <bool Edge> DEVICE void write_tile(const Params& p, Shared shared, u32 first_counters) {
  constexpr int batches_at_once = Edge || out_width > 2 || batch > 1 ? 1 : 4;
  const ThreadMap& map = p.thread_maps.at[1];
  Out* const output = p.output.data + shared.origin()[output_origin];
  const u32* const offsets = shared.table(global_offset);
  const u32* const counters = shared.table(limit_counters);
  for_each_column<out_width>(map, [&](s32 column, s32 first_row) {
    const u32 column_offset = offsets[column];
    const auto column_bytes = load_vector<out_width>(shared.table(shared_byte) + column);
    const auto column_counters = load_vector<out_width>(counters + column);
#pragma unroll batches_at_once
    for (s32 row = first_row; row < map.end_row; row += batch * map.height) {
      const auto place_of = [&](int i) {  // rows past the last one repeat it, so that no branch comes between the loads
        const s32 own = i ? min(row + i * map.height, map.end_row - 1) : row;
        return Place<Edge>{shared, column, own, column_bytes, column_counters, first_counters + counters[own]};
      };
      const auto write_rows = [&](const auto&... rows) {
#pragma unroll
        for (int i = 0; i < batch; ++i) {
          const Place<Edge> place = place_of(i);
          if (row + i * map.height >= map.end_row || place.has(0, p.limits.outside)) continue;
          write_vector(p, place, converted(p, rows.at(i, place)...), output + (column_offset + offsets[place.row]));
        }
      };
      with_sources(p, [&](auto... sources) { write_rows(Rows<decltype(sources)>(sources, place_of)...); });
    }
  });
}

template <bool Edge> DEVICE void move_tile(const Params& p, Shared shared, u32 first_counters) {
  const auto stage = [&](auto source) {
    if constexpr (decltype(source)::reach == Reach::staged) read_tile<Edge>(p, shared, source, first_counters);
  };
  with_sources(p, [&](const auto&... sources) { (stage(sources), ...); });
  ptx::end_copy_group();
  ptx::await_copy_groups<0>();
  __syncthreads();
  write_tile<Edge>(p, shared, first_counters);
}

DEVICE void run_block(const Params& p, s32 block) {
  const Shared shared{p};
  find_origins(p, shared, block);
  fill_tables(p, shared);
  __syncthreads();
  u32 first_counters = 0;
#pragma unroll
  for (int limit = 0; limit < max_limits; ++limit) first_counters += shared.origin()[first_limit_origin + limit];
  if ((first_counters + p.limits.reach) & p.limits.any()) move_tile<true>(p, shared, first_counters);
  else move_tile<false>(p, shared, first_counters);
}

extern "C" __global__ void __launch_bounds__(Config::threads, Config::blocks_per_sm)
map_tiled(const __grid_constant__ Params all) {
  ptx::await_earlier_kernels();
  with_own_map(all, [](const Params& p, s32 block) { run_block(p, block); });
}
