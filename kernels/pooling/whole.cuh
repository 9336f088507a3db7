// How threads share the work where a window covers a whole image.
//
// An item is a row, which is all of one channel in a run, or a column, which is a vector of channels in each pixel.
// A subwarp takes one part of an item.
//
// Config  those of pooling/reductions.cuh; threads, Src, lanes (elements in a vector), in_rows (or else in columns)
// Params  src (a `View`), dst, workspace, length (positions in an image), part_length (positions in a part)
//         subwarps, log2_subwarp  how many subwarps have work, and their size
//         vectors, parts, groups  columns in a group, parts in an item and groups in an image, which number them
#pragma once

#include "pooling/reductions.cuh"
#include "ptx/warp.cuh"

struct Assignment {
  s32 rank;  // within the subwarp
  s32 image, group, inner, part;
  bool is_idle;

  // Neighbours in a warp read neighbours in memory. So a subwarp is contiguous in rows, and interleaved in columns.
  DEVICE explicit Assignment(const Params& p) {
    const s32 thread = blockIdx.x * Config::threads + threadIdx.x;
    const s32 in_warp = warp_size >> p.log2_subwarp;
    s32 number = Config::in_rows ? thread >> p.log2_subwarp : thread / warp_size * in_warp + (thread & (in_warp - 1));
    rank = Config::in_rows ? thread & ((1 << p.log2_subwarp) - 1) : thread % warp_size >> (5 - p.log2_subwarp);
    is_idle = number >= p.subwarps;
    inner = Config::in_rows ? 0 : p.vectors.divmod(number) * Config::lanes;
    part = p.parts.divmod(number);
    group = p.groups.divmod(number);
    image = number;
  }

  template <typename T> DEVICE T* item_of(const View<T>& view) const { return view.at(image, group, {}) + inner; }
};
