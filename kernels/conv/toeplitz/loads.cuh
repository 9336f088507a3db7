// Loads from tensors into the chunks of conv/toeplitz/tile.cuh.
//
// A lane group moves one chunk of every channel at a time. With 32 channels it is a warp, in which lane i has column
// i/4 of vector i%4. A transposing stmatrix or ldmatrix turns the 32 vectors into 32 chunks, or back. With fewer
// channels, the lanes of the missing vectors form further groups. Pairs of columns need no transposing.
#pragma once

#include "common/window.cuh"
#include "conv/toeplitz/tile.cuh"
#include "ptx/copy.cuh"
#include "ptx/global.cuh"
#include "ptx/packed.cuh"
#include "ptx/shared.cuh"
#include "ptx/warp.cuh"

constexpr u32 warp_lane_groups = 4 / vectors;
constexpr u32 lane_groups = warps * warp_lane_groups;

DEVICE u32 lane_group() { return warp_index() * warp_lane_groups + threadIdx.x % 4 / vectors; }

// A lane's first column and channel. With pairs, it has two columns of half a vector.
template <CopyMode mode> DEVICE u32 lane_column() { return threadIdx.x / 4 * (mode == CopyMode::pairs ? 2 : 1) % 8; }
template <CopyMode mode> DEVICE u32 lane_channel() {
  return threadIdx.x % vectors * 8 + (mode == CopyMode::pairs ? threadIdx.x / 16 % 2 * 4 : 0);
}

// The address that this lane gives to a transposing move, if each lane's group has its chunks at `offset` in a slot.
DEVICE u32 transposing_address(const Params& p, s32 offset) {
  const u32 lane = lane_index();
  const u32 slot = lane / 8 * 2 * vectors + lane % (2 * vectors);
  const u32 address = slot_address(p, slot / warps, slot % warps);
  return address + (warp_lane_groups > 1 ? ptx::from_lane(offset, lane % 8 / 2) : offset);
}

// A lane's first element in one row of a tensor. Unless it is `inside`, it stands for zeros.
struct Row {
  const Data* first;
  bool inside;
};

// Visits the channels of a vector, or of half of one. Those beyond the tensor's last repeat it.
template <CopyMode mode, typename T, typename Visit>
DEVICE void for_each_channel(const Params& p, const Tile& tile, T* element, s32 step, Visit visit) {
  const s32 last = p.channels - 1 - tile.channel - lane_channel<mode>();
#pragma unroll
  for (int c = 0; c < (mode == CopyMode::pairs ? 4 : 8); ++c) {
    visit(c, element, Config::whole_vectors || c <= last);
    element = ptx::advance(element, 1, Config::whole_vectors || c < last ? step : 0);
  }
}

// A run of `count` rows, from `Least` to `Most`, on its way to chunks that are `Pitch` bytes apart from `offset` in
// the slots. All are in flight between `fetch` and `store`. `row_at(i)` is called for each in order.
template <CopyMode mode, int Least, int Most, int Pitch> struct Run {
  u32 loaded[Most][mode == CopyMode::vectors ? 4 : 8];
  s32 count, offset;

  DEVICE void skip(s32) {}  // a warp stores its rows together, so repeated ones are stored again, with equal values

  template <typename RowAt> DEVICE void fetch(const Params& p, const Tile& tile, s32 channel_step, RowAt row_at) {
#pragma unroll
    for (int i = 0; i < Most; ++i) {
      const Row row = row_at(i);
      const bool wanted = row.inside & (i < Least || i < count);
#pragma unroll
      for (u32& word : loaded[i]) word = 0;
      if constexpr (mode == CopyMode::vectors) {
        ptx::load_if(wanted, loaded[i], row.first);
      } else {
        for_each_channel<mode>(p, tile, row.first, channel_step,
                                [&](int c, const Data* at, bool) { ptx::load_half_if(wanted, loaded[i][c], at); });
      }
    }
  }

  DEVICE void store(const Params& p) const {
    __syncwarp();  // keeps the compiler from waiting for the first loads before it has issued the last
    const u32 address = transposing_address(p, offset);
#pragma unroll
    for (int i = 0; i < Most; ++i) {
      u32 pairs[4];
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        if constexpr (mode == CopyMode::vectors) pairs[c] = loaded[i][c];
        else pairs[c] = ptx::join_halves<0>(loaded[i][2 * c], loaded[i][2 * c + 1]);
      }
      ptx::store_transposed_if(i < Least || i < count, address + i * Pitch, pairs);
    }
  }
};

// Pairs go straight to shared memory, in any number, and have arrived after `await_tile`.
template <int Least, int Most, int Pitch> struct Run<CopyMode::pairs, Least, Most, Pitch> {
  s32 count, offset;
  s32 skipped = 0;

  // Leaves the first rows to another lane group, which has them too.
  DEVICE void skip(s32 rows) { skipped = rows; }

  template <typename RowAt> DEVICE void fetch(const Params& p, const Tile& tile, s32 channel_step, RowAt row_at) {
    u32 to[4];
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      to[c] = channel_address(p, lane_channel<CopyMode::pairs>() + c) + offset + 2 * lane_column<CopyMode::pairs>();
    }
#pragma unroll 4
    for (int i = 0; i < count; ++i) {
      const Row row = row_at(i);
      for_each_channel<CopyMode::pairs>(p, tile, row.first, channel_step, [&](int c, const Data* pair, bool) {
        ptx::copy_or_clear_if<4>(i >= skipped, &ptx::shared_at<char>(to[c] + i * Pitch), pair, row.inside);
      });
    }
  }

  DEVICE void store(const Params&) const {}
};

// The position of the input that an input index reads. It is outside the input only if that means a zero.
DEVICE u32 source_of(const TileAxis& axis, const Span& span, s32 index) {
  const s32 position = span.input_position(axis, index);
  if constexpr (Config::border == Border::zeros) return position;
  else return WindowAxis{axis.input_size}.source<Config::border>(position);
}

// Lane groups take runs in rounds. This says whether the warp has any in the round that starts at run `first`.
DEVICE bool takes_part(s32 first, s32 runs) { return first + warp_index() * warp_lane_groups < runs; }

using PlaneRun = Run<Config::input_mode, Config::least_run_rows, Config::most_run_rows, chunk_bytes>;

// A run that would overhang its column repeats some of the one before.
DEVICE void fetch_planes(const Params& p, const Tile& tile, s32 first, PlaneRun& run) {
  constexpr CopyMode mode = Config::input_mode;
  s32 image = min(s32(first + lane_group()), p.runs - 1);
  const s32 w = p.w.stored.divmod(image);
  const s32 own_h = p.column_runs.divmod(image) * p.run_rows;
  const s32 h = min(own_h, p.h.stored.value - p.run_rows);
  const s32 d = Config::has_depth ? p.d.stored.divmod(image) : 0;
  const u32 x = source_of(p.w, tile.w, (tile.w.first_stored + w) * 8 + lane_column<mode>() + p.skipped_columns);
  const u32 z = Config::has_depth ? source_of(p.d, tile.d, tile.d.first_stored + d) : 0;
  const u32 n = tile.image + image;
  const u32 channel = tile.channel + lane_channel<mode>();
  const bool inside = takes_part(first, p.runs) & n < p.images & channel < p.channels & x < p.w.input_size &
                      (!Config::has_depth || z < p.d.input_size);

  // Without a dilation or a border, the stored rows follow each other, and none is padding.
  constexpr bool plain = !Config::dilated && Config::border == Border::zeros;
  const auto y_at = [&](int i) { return source_of(p.h, tile.h, tile.h.first_stored + h + i); };
  const Data* next = &p.input[{n, channel, z, plain ? y_at(0) : 0, x}];
  run.count = p.run_rows;
  run.offset = plane_offset(p, image, d, h, w);
  run.skip(s32(first + lane_group()) < p.runs ? own_h - h : p.run_rows);
  run.fetch(p, tile, p.input_steps.channel, [&](int i) -> Row {
    if (!plain) return {ptx::advance(next, y_at(i), p.input_steps.row), inside && y_at(i) < p.h.input_size};
    const Row row = {next, inside};
    next = ptx::advance(next, 1, p.input_steps.row);
    return row;
  });
}

// Loads all rounds from the one that starts at run `first`.
DEVICE void load_planes(const Params& p, const Tile& tile, s32 first = 0) {
#pragma unroll 1
  for (PlaneRun run; takes_part(first, p.runs); first += lane_groups) {
    fetch_planes(p, tile, first, run);
    run.store(p);
  }
}

// This lane's column of its group's strip, in the round that starts at strip `first`.
DEVICE OutputColumn group_column(const Params& p, const Tile& tile, s32 first) {
  constexpr CopyMode mode = Config::output_mode;
  return output_column(p, tile, first + lane_group(), tile.channel + lane_channel<mode>(), lane_column<mode>());
}

DEVICE s32 group_strip_offset(const Params& p, s32 first) {
  return p.strips_offset + (first + lane_group()) * chunk_bytes;
}

template <typename T> DEVICE T* next_row(const Params& p, T* in_output) {
  return ptx::advance(in_output, dilation(p.h), p.output_steps.row);
}

// After this, all threads see what the block has loaded.
DEVICE void await_tile() {
  if constexpr (Config::input_mode == CopyMode::pairs || Config::output_mode == CopyMode::pairs) {
    ptx::end_copy_group();
    ptx::await_copy_groups<0>();
  }
  __syncthreads();
}

// Has the L2 cache fetch a part of what the next wave of blocks will read, so that memory works while we multiply.
DEVICE void prefetch_next_wave(const Data* tensor, const Prefetch& prefetch, s32 tile) {
  const s64 start = (s64(tile) + prefetch.wave) * prefetch.tile_bytes;
  const s64 left = prefetch.bytes - start;
  if (left > 0) ptx::prefetch(ceil_div(u64(tensor), 16) * 16 + start, min(s64(prefetch.tile_bytes), left));
}
