// The fast way out of the accumulators, for a 16-bit channels-last dst: steps in registers, then TMA stores.
//
// Each warp has slabs of shared memory to itself, so warps never wait for one another. A store is awaited only
// when its slab is needed again. A prefetched operand lands in the very slab that its results then leave from.
#pragma once

#include "common/pipeline.cuh"
#include "common/reduce.cuh"
#include "conv/output.cuh"
#include "ptx/shared.cuh"

// A warp's share of a tile is `Down` slabs, 64 pixels apart, by `Across` slabs.
template <int Down, int Across> class Epilogue {
  static_assert(Config::slabs_per_warp >= (Config::prefetches ? Down * Across : 1));

 public:
  DEVICE Epilogue(const Params& p, char* slabs, u32 barrier)
      : p_(p), slabs_(ptx::shared_address(slabs)), landed_(barrier) {
    if (lane_index() == 0) ptx::prefetch_map(p.dst_map);
    if (Config::prefetches && lane_index() == 0) ptx::mbarrier_init(landed_, 1), ptx::fence_mbarrier_init();
    __syncwarp();
  }

  // Before the main loop of a tile.
  DEVICE void begin(Corner corner) {
    if (Config::prefetches && lane_index() == 0) {
      ptx::wait_for_store_reads<0>();
      ptx::mbarrier_arrive_expecting(landed_, Down * Across * slab_bytes);
      for (int slab = 0; slab < Down * Across; ++slab) {
        const Corner at = corner_of(corner, slab / Across, slab % Across);
        ptx::load_box(slabs_ + slab * slab_bytes, p_.prefetch_map, landed_, at.channel, at.x, at.line);
      }
    }
    __syncwarp();
  }

  DEVICE void finish(const f32 (&accumulators)[Down][Across * 32], Corner corner) {
    if (Config::prefetches) wait_for_phase(landed_, parity_), parity_ ^= 1;
#pragma unroll
    for (int down = 0; down < Down; ++down) {
#pragma unroll
      for (int across = 0; across < Across; ++across) {
        const u32 slab = Config::prefetches ? down * Across + across : stores_++ % Config::slabs_per_warp;
        store(&accumulators[down][across * 32], slabs_ + slab * slab_bytes, corner_of(corner, down, across));
      }
    }
  }

  // Before the block exits, which would free the slabs under the last stores.
  DEVICE void drain() {
    if (lane_index() == 0) ptx::wait_for_store_reads<0>();
  }

 private:
  static DEVICE Corner corner_of(Corner first, int down, int across) {
    return {first.channel + across * slab_channels, first.x + down * 64, first.line};
  }

  DEVICE void store(const f32* values, u32 slab, Corner corner) {
    const int lane = lane_index();
    const auto row_address = [&](int fragment) { return slab + swizzled(lane % 16, 2 * fragment + lane / 16); };

    // Results beyond dst are never stored, so their operands are read from the nearest place inside, with no branch.
    const auto pixel = [&](int x) { return p_.output.index(corner.line, min(x + lane / 4, p_.output.width - 1), 0); };
    const Index<5> pixels[2] = {pixel(corner.x), pixel(corner.x + 8)};

    u32 pairs[4][4] = {};  // four fragments of 16 x 16, each four matrices of 8 x 8
#pragma unroll
    for (int fragment = 0; fragment < 4; ++fragment) {
      if (Config::prefetches) ptx::load_matrices(pairs[fragment], row_address(fragment));
#pragma unroll
      for (int matrix = 0; matrix < 4; ++matrix) {
        const s32 eight = min(corner.channel + fragment * 16 + matrix / 2 * 8, p_.output.channels - 8);
        f32 results[2];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          Element at = {pixels[matrix % 2], u16(pairs[fragment][matrix] >> 16 * half)};
          at.index[1] = s64(eight + lane % 4 * 2) + half;
          results[half] = apply_steps(p_, values[fragment * 8 + matrix * 2 + half], at);
        }
        pairs[fragment][matrix] = ptx::round_pair<Config::Dst>(results[0], results[1]);
      }
    }

    if (!Config::prefetches && lane == 0) ptx::wait_for_store_reads<Config::slabs_per_warp - 1>();
    __syncwarp();
#pragma unroll
    for (int fragment = 0; fragment < 4; ++fragment) ptx::store_matrices(row_address(fragment), pairs[fragment]);
    ptx::fence_for_async_reads();
    __syncwarp();
    if (lane == 0) ptx::store_box(p_.dst_map, slab, corner.channel, corner.x, corner.line);
  }

  const Params& p_;
  const u32 slabs_, landed_;
  u32 parity_ = 0, stores_ = 0;
};
