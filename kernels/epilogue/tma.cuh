// The fast epilogue for a channels-last output: epilogue/boxes.cuh, then TMA stores.
//
// A store moves a warp's share of a box. Each warp has buffers for those to itself, so warps never wait for one
// another, and a store is awaited only when its buffer is needed again. A prefetched operand lands in the very buffer
// that its results then leave from.
//
// Config  stores_phases            whether the output has phases, which an im2col map stores
// Params  dst_map, prefetch_map    maps of (channel, pixel, line)
//         dst_strides              the output's strides along (D, H, W), with phases
#pragma once

#include "common/pipeline.cuh"
#include "epilogue/boxes.cuh"
#include "ptx/barrier.cuh"
#include "ptx/shared.cuh"
#include "ptx/tma.cuh"

template <int Down, int Across> class Epilogue {
  using Tile = Boxes<Down, Across>;
  static constexpr int boxes = Tile::count;
  static constexpr int box_bytes = slab_pixels * box_row_bytes;
  static constexpr int buffers = Config::warp_bytes / box_bytes;
  // The results of a batch of boxes wait in registers, so that they share their per-channel operands and one fence.
  // That takes a buffer for each: there are enough for all 8-bit boxes, and with a prefetched operand for any.
  static constexpr int batch = Config::prefetches ? 2 - Down % 2 : sizeof(Bits) == 1 ? boxes : 1;
  static_assert(buffers >= (Config::prefetches ? boxes : batch));

 public:
  DEVICE Epilogue(const Params& p, char* memory, u32 barrier) : p_(p), memory_(memory), landed_(barrier) {
    if (lane_index() == 0) ptx::prefetch_map(p.dst_map);
    if (Config::prefetches && lane_index() == 0) {
      ptx::mbarrier_init(landed_, 1);
      ptx::fence_mbarrier_init();
    }
    __syncwarp();
  }

  template <typename CornerOf> DEVICE void begin(CornerOf corner_of) {
    if (Config::prefetches && lane_index() == 0) {
      ptx::wait_for_store_reads<0>();
      ptx::mbarrier_arrive_expecting(landed_, boxes * box_bytes);
      for (int turn = 0; turn < boxes; ++turn) {
        const Corner at = Tile::corner(corner_of, box_at(turn));
        const u32 buffer = ptx::shared_address(memory_ + turn * box_bytes);
        ptx::load_box(buffer, p_.prefetch_map, landed_, at.channel, at.x, at.line);
      }
    }
    __syncwarp();
  }

  template <typename CornerOf> DEVICE void finish(const typename Tile::Sums& sums, CornerOf corner_of) {
    if (Config::prefetches) {
      wait_for_phase(landed_, parity_);
      parity_ ^= 1;
    }
#pragma unroll
    for (int first = 0; first < boxes; first += batch) {
      char* const buffer = memory_ + (Config::prefetches ? first : batches_++ % (buffers / batch) * batch) * box_bytes;
      Fragment fragments[batch] = {};
#pragma unroll
      for (int i = 0; Config::prefetches && i < batch; ++i) move_fragment<false>(fragments[i], buffer + i * box_bytes);
#pragma unroll
      for (int i = 0; i < batch; ++i) Tile::compute(p_, fragments[i], sums, corner_of, box_at(first + i));

      if (!Config::prefetches && lane_index() == 0) ptx::wait_for_store_reads<buffers / batch - 1>();
      __syncwarp();
#pragma unroll
      for (int i = 0; i < batch; ++i) move_fragment<true>(fragments[i], buffer + i * box_bytes);
      ptx::fence_for_async_reads();
      __syncwarp();
      if (lane_index() == 0) {
#pragma unroll
        for (int i = 0; i < batch; ++i) store(buffer + i * box_bytes, Tile::corner(corner_of, box_at(first + i)));
        ptx::commit_stores();
      }
    }
  }

  // An exit would free the buffers under the last stores.
  DEVICE void drain() {
    if (lane_index() == 0) ptx::wait_for_store_reads<0>();
  }

 private:
  // With a prefetched operand, the boxes go down the tile first, so that those of a batch have the same channels.
  static DEVICE int box_at(int turn) { return Config::prefetches ? turn % Down * Tile::across + turn / Down : turn; }

  // A phase's pixels lie strides apart. Its map sees them as dense, and reaches the phase by an offset in channels.
  DEVICE void store(const char* buffer, Corner corner) const {
    if constexpr (Config::stores_phases) {
      s32 offset = p_.output.take_group(corner.line);
      const Index<5> at = p_.output.grid.index(corner.x);
      const Index<5> phase = p_.output.phases.index(corner.line);
      offset += phase[2] * p_.dst_strides.d + phase[3] * p_.dst_strides.h + phase[4] * p_.dst_strides.w;
      if (corner.x >= p_.output.width || corner.channel >= p_.output.channels) return;
      ptx::store_im2col(p_.dst_map, ptx::shared_address(buffer), offset + corner.channel, at[0], dhw_of(at));
    } else {
      ptx::store_box(p_.dst_map, ptx::shared_address(buffer), corner.channel, corner.x, corner.line);
    }
  }

  const Params& p_;
  char* const memory_;
  const u32 landed_;
  u32 parity_ = 0;
  u32 batches_ = 0;
};
