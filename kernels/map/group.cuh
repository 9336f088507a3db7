// Finds a block's map in a launch that has several, as a grouped GEMM finds its problem.
//
// Config  maps (a bound on their number); with several, map_bytes
// Params  with several maps, the members of each in turn, `map_bytes` apart, and then schedule
#pragma once

#include "generated.cuh"

// Calls `run(params, block)` with this block's map, and its number among the blocks of that map.
// It is a template so that a launch of one map needs no schedule.
template <typename C = Config, typename P, typename Run> DEVICE void with_own_map(const P& all, Run run) {
  if constexpr (C::maps == 1) {
    run(all, s32(blockIdx.x));
  } else {
    const auto& schedule = all.schedule;
    s32 round = blockIdx.x;
    const s32 place = schedule.round.divmod(round);
    int map = 0;
#pragma unroll
    for (int half = 1 << 9; half > 0; half /= 2) {
      if (half < C::maps && map + half < C::maps && schedule.starts[map + half] <= place) map += half;
    }
    const s32 start = schedule.starts[map];
    const s32 block = round * (schedule.starts[map + 1] - start) + place - start;
    // Seen from this address, the map's members have the names of the first map's.
    const P& own = *reinterpret_cast<const P*>(reinterpret_cast<const char*>(&all) + map * C::map_bytes);
    if (block < schedule.blocks[map]) run(own, block);
  }
}
