// The tile that a block of the Toeplitz kernels works on, and its layout in shared memory.
//
// A tile is 16 strips of the output, in each of `Config::channels` channels. A strip is `Config::rows` rows by 8
// columns, and is one row of a matrix instruction. The strips form a box over (N, D, H, W), so small images share a
// tile. A chunk is 8 neighbouring columns of one channel: the 16 bytes that ldmatrix takes an address for.
//
// Warps take their channels in turns, and shared memory has a part for each turn:
//
//   | zeros | slot of warp 0 | slot of warp 1 | ...      The zeros stand in for all padding above and below.
//           | table | plane | strips |                   The strips may lie over the plane.
//
// The table has the channel's taps. The input plane is in chunks as [w][n][d][h], so that the rows under a strip are at
// fixed offsets. The strips are in chunks as [row][strip].
//
// Config  threads, occupancy, channels: of a block; Data: f16 or bf16; border; kernel_d, kernel_h, kernel_w
//         rows: of a strip; reach: the chunks under one of them; first_row, end_row: the input rows under a strip
//         input_mode, output_mode: CopyMode; least_run_rows, most_run_rows: limits on `run_rows`
//         zeros_bytes, table_bytes; has_depth, dilated, whole_vectors, keeps_addresses: the cases that are compiled
// Params  input, images, channels; input_steps, output_steps: ByteSteps; d, h, w: TileAxis; tile_images, channel_tiles
//         skipped_columns: the padding that a strip's first chunk leaves out
//         column_pitch, in chunks; slot_bytes, turn_bytes, strips_offset
//         runs, column_runs, run_rows: the runs of rows in which a plane and one of its columns are loaded
#pragma once

#include "common/warp.cuh"
#include "generated.cuh"
#include "ptx/hints.cuh"
#include "ptx/shared.cuh"

extern __shared__ __align__(128) char memory[];

using Data = Config::Data;
constexpr u32 warps = Config::threads / warp_size;
constexpr u32 turns = Config::channels / warps;
constexpr u32 vectors = Config::channels / 8;  // a vector is 8 neighbouring channels of one pixel
constexpr int tile_strips = 16;
constexpr int chunk_bytes = 16;
constexpr int strips_row_bytes = tile_strips * chunk_bytes;
constexpr int input_rows = Config::rows + Config::kernel_h - 1;  // under a strip
static_assert(Config::zeros_bytes >= 128 + input_rows * chunk_bytes && Config::zeros_bytes % 128 == 0);

DEVICE u32 warp_index() { return threadIdx.x / warp_size; }
DEVICE u32 zeros_address(const Params& p, u32 turn) { return ptx::shared_address(memory) + turn * p.turn_bytes; }

DEVICE u32 slot_address(const Params& p, u32 turn, u32 warp) {
  return zeros_address(p, turn) + Config::zeros_bytes + warp * p.slot_bytes;
}

// Channels are dealt in the order that keeps transposing moves free of bank conflicts: by pair, then by vector.
DEVICE u32 warp_channel(u32 turn) {
  const u32 slot = turn * warps + warp_index();
  return slot / 2 % vectors * 8 + slot / (2 * vectors) * 2 + slot % 2;
}

DEVICE u32 channel_address(const Params& p, u32 channel) {
  const u32 slot = channel % 8 / 2 * 2 * vectors + channel / 8 * 2 + channel % 2;
  return slot_address(p, slot / warps, slot % warps);
}

// Calls `visit(i)` for each i below `Count`, with one thread for each.
template <u32 Count, typename Visit> DEVICE void for_each_thread(Visit visit) {
#pragma unroll 1
  for (u32 first = 0; first < Count; first += Config::threads) {
    if (first + threadIdx.x < Count) visit(first + threadIdx.x);
  }
}

DEVICE void clear_zeros(const Params& p) {
  for_each_thread<turns * Config::zeros_bytes / chunk_bytes>(
      [&](u32 i) { ptx::shared_at<uint4>(zeros_address(p, i % turns) + i / turns * chunk_bytes) = {}; });
}

DEVICE s32 dilation(const TileAxis& axis) { return Config::dilated ? axis.phases.value : 1; }

// The part of one axis that a tile covers.
struct Span {
  s32 phase, first_output, first_stored;

  DEVICE s32 output_position(const TileAxis& axis, s32 index) const { return phase + index * dilation(axis); }
  DEVICE s32 input_position(const TileAxis& axis, s32 index) const { return output_position(axis, index) - axis.pad; }
};

struct Tile {
  s32 channel, image;
  Span d, h, w;
};

// Tiles are numbered with W fastest, and N slowest.
DEVICE Tile tile_at(const Params& p, s32 channel, s32 number) {
  const auto span = [&](const TileAxis& axis, int strip_size) {
    const s32 phase = Config::dilated ? axis.phases.divmod(number) : 0;
    const s32 first = axis.tiles.divmod(number) * axis.strips.value * strip_size;
    return Span{phase, first, min(max(first, axis.least_stored), axis.most_stored)};
  };
  const Span w = span(p.w, 1);
  const Span h = span(p.h, Config::rows);
  const Span d = Config::has_depth ? span(p.d, 1) : Span{};
  return {channel, number * p.tile_images, d, h, w};
}

// A strip's image within the tile, and its first output index along each axis.
struct Strip {
  s32 image, d, h, w;
};

DEVICE Strip strip_at(const Params& p, const Tile& tile, s32 number) {
  const s32 w = p.w.strips.divmod(number);
  const s32 h = p.h.strips.divmod(number);
  const s32 d = Config::has_depth ? p.d.strips.divmod(number) : 0;
  return {number, tile.d.first_output + d, tile.h.first_output + h * Config::rows, tile.w.first_output + w};
}

// The offset within a slot of a chunk of the plane. Indices count from the first that is stored.
DEVICE s32 plane_offset(const Params& p, s32 image, s32 d, s32 h, s32 w) {
  const s32 slice = Config::has_depth ? image * p.d.stored.value + d : image;
  return Config::table_bytes + (w * p.column_pitch + slice * p.h.stored.value + h) * chunk_bytes;
}

// The `input_rows` chunks under a strip, one below the other. Those before `Config::first_row` and from
// `Config::end_row` on are padding under every strip, and the kernels leave them out.
struct Column {
  u32 address, zeros;
  s32 first_row;
  u32 stored_rows;

  DEVICE u32 chunk(int row) const {
    return (u32(first_row + row) < stored_rows ? address : zeros) + row * chunk_bytes;
  }
};

// The column `across` chunks to the right of a strip's first, at the depth of tap `kd`.
DEVICE Column column_of(const Params& p, const Tile& tile, const Strip& strip, u32 turn, int kd, int across) {
  const s32 d = strip.d + kd - tile.d.first_stored;
  const s32 h = strip.h - tile.h.first_stored;
  const s32 w = strip.w + across - tile.w.first_stored;
  const bool stored = strip.image < p.tile_images & u32(w) < u32(p.w.stored.value) &
                      (!Config::has_depth || u32(d) < u32(p.d.stored.value));
  // Zeros are read from the banks that the chunk would have had, which no other lane is using.
  const u32 address = slot_address(p, 0, warp_index()) + plane_offset(p, strip.image, d, h, w);
  return {address + turn * p.turn_bytes, zeros_address(p, turn) + address % 128, h, stored ? u32(p.h.stored.value) : 0};
}

// A lane's addresses for ldmatrix, which reads two neighbouring columns at once. A small filter has only those two,
// and may keep the address of each row for all turns.
struct Reader {
  static_assert(!Config::keeps_addresses || (Config::kernel_d == 1 && Config::reach <= 2));
  const Params& p;
  Tile tile;
  Strip strip;
  int side;
  u32 rows[input_rows];

  DEVICE Reader(const Params& p, const Tile& tile, s32 strip_number, int side)
      : p(p), tile(tile), strip(strip_at(p, tile, strip_number)), side(side) {
    const Column column = column_of(p, tile, strip, 0, 0, side);
#pragma unroll
    for (int row = Config::first_row; row < Config::end_row; ++row) {
      if (Config::keeps_addresses) rows[row] = ptx::kept(column.chunk(row));
    }
  }

  DEVICE u32 chunk(u32 turn, int kd, int across, int row) const {
    if (Config::keeps_addresses) return rows[row] + turn * p.turn_bytes;
    return column_of(p, tile, strip, turn, kd, across + side).chunk(row);
  }
};

// One column of a strip in the output: its first element, and the number of its rows that exist.
struct OutputColumn {
  Index<5> top;
  s32 rows;
};

DEVICE OutputColumn output_column(const Params& p, const Tile& tile, s32 number, u32 channel, int column) {
  const Strip strip = strip_at(p, tile, number);
  const u32 image = tile.image + strip.image;
  const u32 x = tile.w.output_position(p.w, strip.w * 8 + column);
  const u32 y = tile.h.output_position(p.h, strip.h);
  const u32 z = Config::has_depth ? tile.d.output_position(p.d, strip.d) : 0;
  const bool inside = strip.image < p.tile_images & image < p.images & channel < p.channels & x < p.w.output_size &
                      y < p.h.output_size & (!Config::has_depth || z < p.d.output_size);
  const s32 below = p.h.output_size - 1 - y;
  const s32 rows = min(Config::rows, (Config::dilated ? p.h.phases.quotient(below) : below) + 1);
  return {{image, channel, z, y, x}, inside ? rows : 0};
}
