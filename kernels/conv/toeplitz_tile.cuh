// The tile that a block of the Toeplitz kernels works on, and its place in shared memory.
//
// A tile is 16 strips of the output, in each of `Config::channels` channels. A strip is `Config::rows` rows by 8
// columns, and is one row of a matrix instruction. The strips form a box over (N, D, H, W), so small images share a
// tile. A chunk is 8 neighbouring columns of one channel: the 16 bytes that ldmatrix takes an address for.
//
// Shared memory starts with zeros, which stand in for all padding above and below. Then each channel has a slot:
//   - a table of its taps;
//   - its input plane, in chunks as [w][n][d][h], so that the rows under a strip are at fixed offsets;
//   - at `p.strips_offset`, which may be the plane's, its strips, in chunks as [row][strip].
#pragma once

#include "common/reduce.cuh"
#include "generated.cuh"
#include "ptx/chunks.cuh"

extern __shared__ __align__(128) char memory[];

using Data = Config::Data;
constexpr int warps = Config::threads / warp_size, warp_channels = Config::channels / warps;
constexpr int octets = Config::channels / 8;  // an octet is 8 neighbouring channels of one pixel
constexpr int tile_strips = 16, chunk_bytes = 16, strips_row_bytes = tile_strips * chunk_bytes;
constexpr int input_rows = Config::rows + Config::kernel_h - 1;  // under a strip
static_assert(Config::zeros_bytes >= 128 + input_rows * chunk_bytes && Config::zeros_bytes % 128 == 0);

DEVICE u32 zeros_address() { return ptx::shared_address(memory); }

DEVICE void clear_zeros() {
  static_assert(Config::zeros_bytes <= Config::threads * chunk_bytes);
  if (threadIdx.x < Config::zeros_bytes / chunk_bytes) reinterpret_cast<uint4*>(memory)[threadIdx.x] = {};
}

// Slots are in the order that keeps the transposing moves free of bank conflicts: by pair of an octet, then by octet.
DEVICE int slot_channel(int slot) { return slot / 2 % octets * 8 + slot / (2 * octets) * 2 + slot % 2; }
DEVICE u32 slot_address(const Params& p, int slot) { return zeros_address() + Config::zeros_bytes + slot * p.slot_bytes; }
DEVICE int warp_slot(int i) { return threadIdx.x / warp_size * warp_channels + i; }

// The tap with this number, if rows of taps are `RowLength` apart.
template <int RowLength> DEVICE Dhw tap_at(u32 number) {
  const auto quotient = [](u32 n, u32 divisor) { return divisor == 1 ? n : __umulhi(n, ~0u / divisor + 1); };
  const u32 row = quotient(number, RowLength), d = Config::kernel_d == 1 ? 0 : quotient(row, Config::kernel_h);
  return {s32(d), s32(row - d * Config::kernel_h), s32(number - row * RowLength)};
}

DEVICE s32 dilation(const TileAxis& axis) { return Config::dilated ? axis.phases.value : 1; }

// The part of one axis that a tile covers.
struct Span {
  s32 phase, first_output, first_stored;

  DEVICE s32 output_position(const TileAxis& axis, s32 place) const { return phase + place * dilation(axis); }
  DEVICE s32 input_position(const TileAxis& axis, s32 place) const { return output_position(axis, place) - axis.pad; }
};

struct Tile {
  s32 channel, image;
  Span d, h, w;
};

// Tiles are numbered with W fastest, and N slowest.
DEVICE Tile tile_at(const Params& p, s32 channel_tile, s32 number) {
  const auto span = [&](const TileAxis& axis, int strip_size) {
    const s32 phase = Config::dilated ? axis.phases.take_digit(number) : 0;
    const s32 first = axis.tiles.take_digit(number) * axis.strips.value * strip_size;
    return Span{phase, first, max(first, axis.first_inside)};
  };
  const Span w = span(p.w, 1), h = span(p.h, Config::rows), d = Config::has_depth ? span(p.d, 1) : Span{};
  return {channel_tile * Config::channels, number * p.tile_images, d, h, w};
}

// A strip's image within the tile, and its first output place along each axis.
struct Strip {
  s32 image, d, h, w;
};

DEVICE Strip strip_at(const Params& p, const Tile& tile, s32 number) {
  const s32 w = p.w.strips.take_digit(number), h = p.h.strips.take_digit(number);
  const s32 d = Config::has_depth ? p.d.strips.take_digit(number) : 0;
  return {number, tile.d.first_output + d, tile.h.first_output + h * Config::rows, tile.w.first_output + w};
}

// The offset within a slot of a chunk of the plane. Places count from the first that is stored.
DEVICE s32 plane_offset(const Params& p, s32 image, s32 d, s32 h, s32 w) {
  const s32 slice = Config::has_depth ? image * p.d.stored.value + d : image;
  return Config::table_bytes + (w * p.column_pitch + slice * p.h.stored.value + h) * chunk_bytes;
}

// The `input_rows` chunks under a strip, one below the other.
struct Column {
  u32 address;
  s32 first_row;
  u32 stored_rows;

  DEVICE bool holds(int row) const { return u32(first_row + row) < stored_rows; }

  // Zeros are read from the banks that the chunk would have had, which no other lane is using.
  DEVICE u32 chunk(int row) const { return (holds(row) ? address : zeros_address() + address % 128) + row * chunk_bytes; }
};

// The column `across` chunks to the right of a strip's first, at the depth of tap `kd`.
DEVICE Column column_of(const Params& p, const Tile& tile, const Strip& strip, int slot, int kd, int across) {
  const s32 d = strip.d + kd - tile.d.first_stored, h = strip.h - tile.h.first_stored;
  const s32 w = strip.w + across - tile.w.first_stored;
  const bool stored = strip.image < p.tile_images && u32(w) < u32(p.w.stored.value) &&
                      (!Config::has_depth || u32(d) < u32(p.d.stored.value));
  return {slot_address(p, slot) + plane_offset(p, strip.image, d, h, w), h, stored ? u32(p.h.stored.value) : 0};
}

// Whether this input row is padding under every strip. Only a tall filter has enough such rows to be worth a branch.
DEVICE bool skips_row(const Params& p, const Tile& tile, int row) {
  const s32 top = tile.h.first_output + row, bottom = top + (p.h.strips.value - 1) * Config::rows;
  return Config::skips_rows && (bottom < p.h.first_inside || top >= p.h.end_inside);
}
