// Resampling in either direction, a tile of the output to a block. The tables are those of resampling/direct.cu.
//
// A block copies the box of the input that its tile reads to shared memory, in the input's layout. Its threads then
// lie in the output's order. Each takes `lanes` channels or images, which share their taps, and `columns` neighbours
// along w, and walks down a strip of rows. It blends each input row along d and w once, and keeps the latest in
// registers to blend along h. Loads overlap arithmetic because an SM holds several blocks.
//
// Config  threads, blocks_per_sm, Math, Input, Output, picks, lanes, columns, has_depth
//         loads_lanes, stores_lanes  whether a thread's lanes are one aligned vector in the input, and in the output
//         planar                     whether a box is contiguous along w
//         ragged                     whether the last lanes of the tensor are fewer than `lanes`
//         taps_h, taps_w             the taps along that axis if they are few enough to unroll, else 0
// Params  input, input_strides, output, output_strides, output_sizes; the tables and taps; what `evaluate` reads
//         tiles (which numbers the blocks), tile (its sizes), last_corner (of a box), staging, pitch_bytes (of a box)
//         strips (which numbers the strips of a tile), strip_count, strip_rows
//         lane_bytes (the output's stride along the lanes)
#include "generated.cuh"
#include "ptx/copy.cuh"
#include "ptx/global.cuh"
#include "ptx/hints.cuh"

using Math = Config::Math;
using Input = Config::Input;
using Output = Config::Output;
using Position = PerAxis<s32>;

constexpr int lanes = Config::lanes;
constexpr int columns = Config::columns;
constexpr int chunk_bytes = 16;

static_assert(!Config::stores_lanes || (columns == 1 && !Config::ragged));

using Lanes = Vector<Math, lanes>;
using Row = Vector<Lanes, columns>;

extern __shared__ __align__(16) char memory[];

DEVICE const char* chunk_of(const char* address) { return address - u32(u64(address)) % chunk_bytes; }

// Copies the part of a chunk that lies between `begin` and `end`.
DEVICE void copy_within(char* to, const char* chunk, const char* begin, const char* end) {
  if (chunk >= begin && chunk + chunk_bytes <= end) return ptx::copy<chunk_bytes>(to, chunk);
#pragma unroll 1
  for (int i = 0; i < chunk_bytes; i += sizeof(Input)) {
    const bool inside = chunk + i >= begin && chunk + i < end;
    if (inside) *reinterpret_cast<Input*>(to + i) = *reinterpret_cast<const Input*>(chunk + i);
  }
}

// Starts to copy the box at `corner` to shared memory, and returns the address that the corner will have.
DEVICE u32 stage(const Params& p, const char* corner) {
  const Staging& s = p.staging;
  const char* const begin = reinterpret_cast<const char*>(p.input);
  const char* const end = begin + s.input_bytes;
  const s32 misalignment = corner - chunk_of(corner);
  const s32 steps = s.longest.size.value;
#pragma unroll 1
  for (s32 number = threadIdx.x; number < s.count; number += Config::threads) {
    s32 rest = number;
    const s32 byte = s.chunks.divmod(rest) * chunk_bytes;
    const char* from = corner + byte;
    s32 to = misalignment + byte;
#pragma unroll 1
    for (int mode = 0; mode < s.other_count; ++mode) {
      const s32 index = s.others[mode].size.divmod(rest);
      from += s64(index) * s.others[mode].stride_bytes;
      to += index * s.others[mode].pitch_bytes;
    }
    const char* const last = from + s64(steps - 1) * s.longest.stride_bytes;
    if (chunk_of(from) >= begin && chunk_of(last) + chunk_bytes <= end) {
#pragma unroll 4
      for (s32 step = 0; step < steps; ++step, from += s.longest.stride_bytes, to += s.longest.pitch_bytes) {
        ptx::copy<chunk_bytes>(memory + (to & -chunk_bytes), chunk_of(from));
      }
    } else {
#pragma unroll 1
      for (s32 step = 0; step < steps; ++step, from += s.longest.stride_bytes, to += s.longest.pitch_bytes) {
        copy_within(memory + (to & -chunk_bytes), chunk_of(from), begin, end);
      }
    }
  }
  return ptx::shared_address(memory) + misalignment;
}

DEVICE Lanes load_lanes(const Params& p, u32 address) {
  if constexpr (Config::loads_lanes) {
    return widen_all<Math>(load_vector<lanes>(&ptx::shared_at<Input>(address)));
  } else {
    const s32 pitch = p.pitch_bytes.lane;
    return vector_of<lanes>([&](int i) { return widen<Math>(ptx::shared_at<Input>(address + i * pitch)); });
  }
}

// The weights of one output along an axis, in registers. With `Taps` of 0 they stay in the table.
template <int Taps> struct Weights {
  const Math* row;
  s32 taps;
  Vector<Math, Taps ? Taps : 1> values;

  static DEVICE Weights of(const Math* table, s32 output, s32 taps) {
    Weights weights = {table + s64(output) * (Taps ? Taps : taps), taps};
    if constexpr (Taps) weights.values = load_vector<Taps>(weights.row);
    return weights;
  }

  // Returns the weighted sum of `input(tap)`.
  template <typename Read> DEVICE auto blend(Read input) const {
    decltype(input(0)) sum = {};
    if constexpr (Config::picks) {
      sum = input(0);
    } else if constexpr (Taps) {
#pragma unroll
      for (int tap = 0; tap < Taps; ++tap) sum = add_tap(sum, values.at[tap], input(tap));
    } else {
#pragma unroll 1
      for (s32 tap = 0; tap < taps; ++tap) sum = add_tap(sum, row[tap], input(tap));
    }
    return sum;
  }
};

// Applies the post-ops to the row at `at`, and stores all but its first `skipped` lanes.
DEVICE void store_row(const Params& p, const Row& row, Position at, s32 skipped, Output* address) {
  const auto result = [&](int lane, int column) {
    return evaluate(p, row.at[column].at[lane], Element{at, lane, column});
  };
  if constexpr (Config::stores_lanes) {
    store_vector(address, narrow_all<Output>(vector_of<lanes>([&](int lane) { return result(lane, 0); })));
  } else {
    const auto results = vector_of<lanes>([&](int lane) {
      return narrow_all<Output>(vector_of<columns>([&](int column) { return result(lane, column); }));
    });
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) {
      if (lane >= skipped) store_vector(ptx::advance(address, lane, p.lane_bytes), results.at[lane]);
    }
  }
}

// Computes the rows from `at` to `end_h`. Shared memory holds input position `corner` at `box`.
DEVICE void resample_strip(const Params& p, Position at, s32 end_h, Position corner, u32 box) {
  // The last lanes move back to lie inside the tensor, and leave to their neighbours what those have too.
  const s32 skipped = Config::ragged ? max(at.lane + lanes - p.output_sizes.lane, 0) : 0;
  at.lane -= skipped;
  const s32 plane = Config::has_depth ? s32(p.first_d[at.d]) - corner.d : 0;
  box += offset_of<s32>({at.outer - corner.outer, at.lane - corner.lane, plane, 0, 0}, p.pitch_bytes);
  const s32 pitch_w = Config::planar ? sizeof(Input) : p.pitch_bytes.w;
  const auto starts =
      vector_of<columns>([&](int i) { return ptx::kept(box + (s32(p.first_w[at.w + i]) - corner.w) * pitch_w); });
  const auto along_w =
      vector_of<columns>([&](int i) { return Weights<Config::taps_w>::of(p.weights_w, at.w + i, p.taps[2]); });
  const auto along_d = Weights<0>::of(p.weights_d, at.d, p.taps[0]);

  const auto input_row = [&](s32 h) {
    const auto of_plane = [&](s32 d) {
      const s32 offset = d * p.pitch_bytes.d + h * p.pitch_bytes.h;
      return vector_of<columns>([&](int i) {
        const u32 start = ptx::kept(starts.at[i] + offset);
        return along_w.at[i].blend([&](s32 w) { return load_lanes(p, start + w * pitch_w); });
      });
    };
    return Config::has_depth ? along_d.blend(of_plane) : of_plane(0);
  };

  // The first taps of a table never fall, so the window only slides forwards.
  constexpr int window_rows = Config::taps_h ? Config::taps_h : 1;
  Row window[window_rows] = {};
  s32 window_end = 0;
  Output* address = p.output + offset_of<s64>(at, p.output_strides);
#pragma unroll 1
  for (; at.h < end_h; ++at.h, address += p.output_strides.h) {
    const s32 first = s32(p.first_h[at.h]) - corner.h;
    const auto along_h = Weights<Config::taps_h>::of(p.weights_h, at.h, p.taps[1]);
    if constexpr (Config::taps_h) {
#pragma unroll(window_rows > 2 ? 2 : 1)  // which saves most of the moves
      for (window_end = max(window_end, first); window_end < first + window_rows; ++window_end) {
#pragma unroll
        for (int i = 1; i < window_rows; ++i) window[i - 1] = window[i];
        window[window_rows - 1] = input_row(window_end);
      }
    }
    const Row row = along_h.blend([&](s32 tap) { return Config::taps_h ? window[tap] : input_row(first + tap); });
    store_row(p, row, at, skipped, address);
  }
}

extern "C" __global__ void __launch_bounds__(Config::threads, Config::blocks_per_sm)
resampling_tiles(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  const Position tile = p.tiles.position<Config::has_depth>(blockIdx.x);
  const Position start = {tile.outer * p.tile.outer, tile.lane * p.tile.lane, tile.d * p.tile.d, tile.h * p.tile.h,
                          tile.w * p.tile.w};
  // Every box has the same sizes. The last ones move back to lie inside the input.
  const Position corner = {min(start.outer, p.last_corner.outer), min(start.lane, p.last_corner.lane),
                           Config::has_depth ? min(s32(p.first_d[start.d]), p.last_corner.d) : 0,
                           min(s32(p.first_h[start.h]), p.last_corner.h),
                           min(s32(p.first_w[start.w]), p.last_corner.w)};
  const u32 box = stage(p, reinterpret_cast<const char*>(p.input + offset_of<s64>(corner, p.input_strides)));
  ptx::await_copies();
  __syncthreads();

  const Position sizes = p.output_sizes;
  const s32 end_h = min(start.h + p.tile.h, sizes.h);
#pragma unroll 1
  for (s32 number = threadIdx.x; number < p.strip_count; number += Config::threads) {
    const Position strip = p.strips.position<Config::has_depth>(number);
    const Position at = {start.outer + strip.outer, start.lane + strip.lane * lanes, start.d + strip.d,
                         start.h + strip.h * p.strip_rows, start.w + strip.w * columns};
    const bool exists = at.outer < sizes.outer && at.lane < sizes.lane && at.d < sizes.d && at.w < sizes.w;
    if (exists) resample_strip(p, at, min(at.h + p.strip_rows, end_h), corner, box);
  }
}
