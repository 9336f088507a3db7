// Moves between tensors and the chunks of conv/toeplitz_tile.cuh.
//
// In a tensor, a thread moves octets: as vectors where channels are contiguous, and else one element at a time. A
// transposing stmatrix or ldmatrix turns the 32 octets of a warp into 32 chunks, or back. Lane i has column i/4 of
// octet i%4 of 32 channels. With fewer channels, the warp splits into teams that each have chunks of their own.
#pragma once

#include "common/window.cuh"
#include "conv/toeplitz_tile.cuh"
#include "ptx/copy.cuh"
#include "ptx/strided.cuh"

constexpr int warp_teams = 4 / octets, teams = warps * warp_teams;

DEVICE int lane_column() { return lane_index() / 4; }
DEVICE int lane_channel(const Tile& tile) { return tile.channel + threadIdx.x % octets * 8; }
DEVICE int lane_team() { return threadIdx.x / warp_size * warp_teams + threadIdx.x % 4 / octets; }

// The address that this lane gives to a transposing move, if each lane's team has its chunks at `offset` in the slots.
DEVICE u32 transposing_address(const Params& p, s32 offset) {
  const int lane = lane_index(), slot = lane / 8 * 2 * octets + lane % (2 * octets);
  return slot_address(p, slot) + (warp_teams > 1 ? ptx::from_lane(offset, lane % 8 / 2) : offset);
}

// Loads `count` octets, up to `Most`, all at once, and stores them as chunks that are `Pitch` bytes apart.
// Octet i is `row_of(i)` rows below `top`, or is zeros if that is not one of the first `rows`.
template <int Most, int Pitch, bool Vectors, int Pass, typename RowOf>
DEVICE void load_rows(const Params& p, const Tile& tile, const Data* top, const ByteSteps& steps, u32 rows, s32 offset,
                      int count, RowOf row_of) {
  const s32 last_channel = p.channels - 1 - lane_channel(tile);
  const u32 address = transposing_address(p, offset);
  if constexpr (Vectors && Config::mode == 3) {
#pragma unroll 7
    for (int i = 0; i < count; ++i) {
      if constexpr (Pass == 0) {
        const s32 row = row_of(i);
        ptx::copy_or_clear<16>(&ptx::shared_at<char>(address + i * Pitch), ptx::advance(top, row, steps.row), u32(row) < rows);
      }
    }
    if constexpr (Pass == 1) {
#pragma unroll 1
      for (int first = 0; first < count; first += 7) {
        uint4 words[7];
#pragma unroll
        for (int i = 0; i < 7; ++i) if (first + i < count) words[i] = ptx::shared_at<uint4>(address + (first + i) * Pitch);
        __syncwarp();
#pragma unroll
        for (int i = 0; i < 7; ++i) {
          const u32 pairs[4] = {words[i].x, words[i].y, words[i].z, words[i].w};
          ptx::store_chunks_if(first + i < count, address + (first + i) * Pitch, pairs);
        }
      }
    }
    return;
  }
  if constexpr (Pass == 1) return;
  if constexpr (Pass == 2) {
    for (int i = threadIdx.x % octets; i < count; i += octets) {
      const s32 row = row_of(i);
      if (u32(row) < rows) ptx::prefetch(ptx::advance(top, row, steps.row));
    }
    return;
  }
  u32 loaded[Most][Vectors ? 4 : 8] = {};
#pragma unroll
  for (int i = 0; i < Most; ++i) {
    const s32 row = row_of(i);
    const bool wanted = i < count & u32(row) < rows;
    const Data* const octet = ptx::advance(top, row, steps.row);
    if constexpr (Vectors) {
      ptx::load_if(wanted, loaded[i], octet);
    } else {
#pragma unroll
      for (int c = 0; c < 8; ++c) {
        const s32 channel = Config::whole_octets ? c : min(c, last_channel);
        ptx::load_half_if(wanted, loaded[i][c], ptx::advance(octet, channel, steps.channel));
      }
    }
  }
  __syncwarp();  // keeps the compiler from waiting for the first loads before it has issued the last
#pragma unroll
  for (int i = 0; i < Most; ++i) {
    u32 pairs[4];
#pragma unroll
    for (int c = 0; c < 4; ++c) pairs[c] = Vectors ? loaded[i][c] : loaded[i][2 * c] + (loaded[i][2 * c + 1] << 16);
    ptx::store_chunks_if(i < count, address + i * Pitch, pairs);
  }
}

// The position of the input that an input place reads. It is outside the input only if that means a zero.
DEVICE u32 source_of(const TileAxis& axis, const Span& span, s32 place) {
  const s32 position = span.input_position(axis, place);
  if constexpr (Config::border == Border::zeros) return position;
  else return WindowAxis{axis.input_size}.source<Config::border>(position);
}

// Fills the planes. A team takes a run of rows at a time. A run that would overhang repeats some of the one before.
template <int Pass> DEVICE void load_planes(const Params& p, const Tile& tile) {
#pragma unroll 1
  for (s32 first = 0; first + threadIdx.x / warp_size * warp_teams < p.runs; first += teams) {
    s32 image = min(first + lane_team(), p.runs - 1);
    const s32 w = p.w.stored.take_digit(image);
    const s32 h = min(p.column_runs.take_digit(image) * p.run_rows, p.h.stored.value - p.run_rows);
    const s32 d = Config::has_depth ? p.d.stored.take_digit(image) : 0;
    const u32 x = source_of(p.w, tile.w, (tile.w.first_stored + w) * 8 + lane_column() + p.skipped_columns);
    const u32 z = Config::has_depth ? source_of(p.d, tile.d, tile.d.first_stored + d) : 0;
    const u32 n = tile.image + image, channel = lane_channel(tile);
    const bool inside = n < p.images & channel < p.channels & x < p.w.input_size & z < p.d.input_size;
    load_rows<Config::run_rows, chunk_bytes, Config::input_vectors, Pass>(
        p, tile, &p.input[{n, channel, z, 0, x}], p.input_steps, inside ? p.h.input_size : 0,
        plane_offset(p, image, d, h, w), p.run_rows,
        [&](int i) { return source_of(p.h, tile.h, tile.h.first_stored + h + i); });
  }
}

// One column of a strip in the output: its first element, and the number of its rows that exist.
struct OutputColumn {
  Index<5> top;
  s32 rows;
};

DEVICE OutputColumn output_column(const Params& p, const Tile& tile, s32 number, s32 channel, int column) {
  const Strip strip = strip_at(p, tile, number);
  const s32 image = tile.image + strip.image, x = tile.w.output_position(p.w, strip.w * 8 + column);
  const s32 y = tile.h.output_position(p.h, strip.h), z = Config::has_depth ? tile.d.output_position(p.d, strip.d) : 0;
  const bool inside = strip.image < p.tile_images && image < p.images && channel < p.channels &&
                      x < p.w.output_size && y < p.h.output_size && z < p.d.output_size;
  const s32 below = p.h.output_size - 1 - y;
  const s32 rows = inside ? min(Config::rows, (Config::dilated ? p.h.phases.quotient(below) : below) + 1) : 0;
  return {{u32(image), u32(channel), u32(z), u32(y), u32(x)}, rows};
}

// Calls `visit(column, offset)` for each strip of this lane's team, with the offset in a slot of its first chunk.
template <typename Visit> DEVICE void for_each_strip(const Params& p, const Tile& tile, Visit visit) {
#pragma unroll 1
  for (int strip = lane_team(); strip < tile_strips; strip += teams) {
    visit(output_column(p, tile, strip, lane_channel(tile), lane_column()), p.strips_offset + strip * chunk_bytes);
  }
}
