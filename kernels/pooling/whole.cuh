// What the kernels for a window that covers a whole image share.
//
// An item is a row, which is all of one channel in a run, or a column, which is a vector of channels in each pixel.
// A team of threads within a warp takes one part of an item.
#pragma once

#include "generated.cuh"
#include "pooling/reductions.cuh"
#include "ptx/warp.cuh"

constexpr bool is_max = Config::algorithm == Pooling::max;

struct Member {
  s32 rank;  // within the team
  s32 image, group, inner, part;
  bool is_idle;

  // Threads that are neighbours in a warp read neighbours in memory: a team for rows, and several teams for columns.
  DEVICE explicit Member(const Params& p) {
    const s32 thread = blockIdx.x * Config::threads + threadIdx.x, teams = warp_size >> p.log2_team;
    s32 number = Config::in_rows ? thread >> p.log2_team : thread / warp_size * teams + (thread & (teams - 1));
    rank = Config::in_rows ? thread & ((1 << p.log2_team) - 1) : thread % warp_size >> (5 - p.log2_team);
    is_idle = number >= p.teams;
    inner = Config::in_rows ? 0 : p.vectors.divmod(number) * Config::lanes;
    part = p.parts.divmod(number), group = p.groups.divmod(number), image = number;
  }

  template <typename T> DEVICE T* item_of(const View<T>& view) const { return view.at(image, group, {}) + inner; }
};
