// The tile scheduler of the fused kernels. A tile is some queries of one head, with all their keys or a split of them.
//
// Heads go in sections whose keys and values fit L2. Within a section the last queries come first, as `causal` gives
// those the most keys. Every other wave runs backwards through the blocks, which evens out their shares.
//
// Config  tile_rows, tile_keys     the queries of a tile, and the keys of one step
//         is_split                 whether several tiles share out the keys of a query
// Params  tiles, row_tiles         the number of tiles, and of those that cover the queries of a head
//         section, heads, batch    the heads of a section, and the sizes of two axes
//         splits, split_keys       the number of splits, and the keys of each
//         queries, keys, causal
#pragma once

#include "generated.cuh"

// The axes of every tensor.
enum Axis { outer_axis, batch_axis, head_axis, row_axis, column_axis };

struct Tile {
  s32 matrix;  // counts the heads of the whole batch
  s32 split;
  s32 first_row;
  s32 key;  // the first of the current step
  s32 end_key;
};

// Finds this block's tile for a wave, at its first step. Returns false once there are no more.
DEVICE bool find_tile(const Params& p, s32 wave, Tile& tile) {
  s32 number = wave * gridDim.x + (wave % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
  if (number >= p.tiles) return false;
  tile.split = Config::is_split ? p.splits.divmod(number) : 0;
  const s32 in_section = p.section.divmod(number);
  tile.first_row = (p.row_tiles.value - 1 - p.row_tiles.divmod(number)) * Config::tile_rows;
  tile.matrix = number * p.section.value + in_section;
  tile.key = tile.split * p.split_keys;
  tile.end_key = min(p.keys, p.causal ? min(tile.first_row + Config::tile_rows, p.queries) : tile.key + p.split_keys);
  return true;
}

// A head's position on the three leading axes.
struct Head {
  s32 outer, batch, head;

  // The head of the key or the value that serves this one.
  DEVICE Head shared_by(const Divisor<s32>& group) const { return {outer, batch, group.quotient(head)}; }

  template <typename T> DEVICE T* start_of(const Tensor<T, 5>& tensor) const {
    const auto& strides = tensor.strides;
    return tensor.data + outer * strides[outer_axis] + batch * strides[batch_axis] + head * strides[head_axis];
  }
};

DEVICE Head head_of(const Params& p, s32 matrix) {
  const s32 head = p.heads.divmod(matrix);
  const s32 batch = p.batch.divmod(matrix);
  return {matrix, batch, head};
}
