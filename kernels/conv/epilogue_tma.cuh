// The fast way out of the accumulators, for a channels-last output: steps in registers, then TMA stores.
//
// A store moves a box: a slab, or for 4-byte types half of one. Each warp has buffers for boxes to itself, so warps
// never wait for one another, and a store is awaited only when its buffer is needed again. A prefetched operand
// lands in the very buffer that its results then leave from.
#pragma once

#include "common/pipeline.cuh"
#include "common/reduce.cuh"
#include "common/vector.cuh"
#include "conv/output.cuh"
#include "ptx/shared.cuh"
#include "ptx/tma.cuh"

// A warp's share of a tile is `Down` by `Across` slabs, and `corner_of(down, across)` says where each one lies.
template <int Down, int Across> class Epilogue {
  using Sum = Config::Accumulator;
  using Dst = Config::Dst;
  using Bits = Access<sizeof(Dst)>::Type;
  static constexpr int box_channels = sizeof(Dst) == 4 ? 32 : 64, row_bytes = box_channels * sizeof(Dst);
  static constexpr int box_bytes = slab_pixels * row_bytes, buffers = Config::warp_bytes / box_bytes;
  static constexpr int boxes_across = Across * slab_channels / box_channels, boxes = Down * boxes_across;
  // 8-bit results all wait in registers, so that they share their scales and one fence.
  static constexpr int batch = sizeof(Dst) == 1 && !Config::prefetches ? boxes : 1;
  static_assert(buffers >= (Config::prefetches ? boxes : batch));

  // A lane's share of a box: for each 8 channels, two of them in pixel lane/4, and the same two 8 pixels on.
  using Fragment = Vector<Vector<Bits, 4>, box_channels / 8>;

 public:
  // `memory` is this warp's own `Config::warp_bytes` of shared memory, and `barrier` its own mbarrier.
  DEVICE Epilogue(const Params& p, char* memory, u32 barrier) : p_(p), memory_(memory), landed_(barrier) {
    if (lane_index() == 0) ptx::prefetch_map(p.dst_map);
    if (Config::prefetches && lane_index() == 0) ptx::mbarrier_init(landed_, 1), ptx::fence_mbarrier_init();
    __syncwarp();
  }

  // Before the main loop of a tile.
  template <typename CornerOf> DEVICE void begin(CornerOf corner_of) {
    if (Config::prefetches && lane_index() == 0) {
      ptx::wait_for_store_reads<0>();
      ptx::mbarrier_arrive_expecting(landed_, boxes * box_bytes);
      for (int box = 0; box < boxes; ++box) {
        const Corner at = box_corner(corner_of, box);
        const u32 buffer = ptx::shared_address(memory_ + box * box_bytes);
        ptx::load_box(buffer, p_.prefetch_map, landed_, at.channel, at.x, at.line);
      }
    }
    __syncwarp();
  }

  template <typename CornerOf> DEVICE void finish(const Sum (&sums)[Down][Across * 32], CornerOf corner_of) {
    if (Config::prefetches) wait_for_phase(landed_, parity_), parity_ ^= 1;
#pragma unroll
    for (int first = 0; first < boxes; first += batch) {
      char* const buffer = memory_ + (Config::prefetches ? first : batches_++ % (buffers / batch) * batch) * box_bytes;
      Fragment fragments[batch] = {};
      if (Config::prefetches) move<false>(fragments[0], buffer);
#pragma unroll
      for (int i = 0, box = first; i < batch; ++i, ++box) {
        const Sum* const box_sums = &sums[box / boxes_across][box % boxes_across * box_channels / 2];
        compute(fragments[i], box_sums, box_corner(corner_of, box));
      }

      if (!Config::prefetches && lane_index() == 0) ptx::wait_for_store_reads<buffers / batch - 1>();
      __syncwarp();
#pragma unroll
      for (int i = 0; i < batch; ++i) move<true>(fragments[i], buffer + i * box_bytes);
      ptx::fence_for_async_reads();
      __syncwarp();
      if (lane_index() == 0) {
#pragma unroll
        for (int i = 0; i < batch; ++i) store(buffer + i * box_bytes, box_corner(corner_of, first + i));
        ptx::commit_stores();
      }
    }
  }

  // Before the block exits, which would free the buffers under the last stores.
  DEVICE void drain() {
    if (lane_index() == 0) ptx::wait_for_store_reads<0>();
  }

 private:
  template <typename CornerOf> static DEVICE Corner box_corner(CornerOf corner_of, int box) {
    const int channel = box % boxes_across * box_channels;
    Corner corner = corner_of(box / boxes_across, channel / slab_channels);
    corner.channel += channel % slab_channels;
    return corner;
  }

  // A phase's pixels lie strides apart. Its map sees them as dense, and reaches the phase by an offset in channels.
  DEVICE void store(const char* buffer, Corner corner) const {
    if constexpr (Config::stores_phases) {
      const Index<5> at = p_.output.grid.index(corner.x), phase = p_.output.phases.index(corner.line);
      const s32 offset = phase[2] * p_.dst_strides.d + phase[3] * p_.dst_strides.h + phase[4] * p_.dst_strides.w;
      if (corner.x >= p_.output.width || corner.channel >= p_.output.channels) return;
      const Dhw pixel = {s32(at[2]), s32(at[3]), s32(at[4])};
      ptx::store_im2col(p_.dst_map, ptx::shared_address(buffer), offset + corner.channel, at[0], pixel);
    } else {
      ptx::store_box(p_.dst_map, ptx::shared_address(buffer), corner.channel, corner.x, corner.line);
    }
  }

  // Results beyond the output are never stored, so their operands are read from the nearest place inside it.
  DEVICE void compute(Fragment& fragment, const Sum* sums, Corner corner) const {
    const int lane = lane_index();
    Index<5> pixels[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      p_.output.locate(corner.line, min(corner.x + 8 * i + lane / 4, p_.output.width - 1), 0, pixels[i]);
    }
#pragma unroll
    for (int eight = 0; eight < box_channels / 8; ++eight) {
      const s64 channel = min(corner.channel + 8 * eight, p_.output.channels - 8) + lane % 4 * 2;
      Vector<Config::Math, 4> results;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        Element at = {pixels[i / 2], fragment.at[eight].at[i]};
        at.index[1] = channel + i % 2;
        results.at[i] = result_of(p_, sums[4 * eight + i], at);
      }
      fragment.at[eight] = bit_cast<Vector<Bits, 4>>(narrow_all<Dst>(results));
    }
  }

  template <bool Stores> static DEVICE void move(Fragment& fragment, char* buffer) {
    const int lane = lane_index();
    if constexpr (sizeof(Dst) == 2) {  // sixteen channels an instruction
      auto matrices = bit_cast<Vector<Vector<u32, 4>, 4>>(fragment);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const u32 row = ptx::shared_address(buffer) + swizzled<row_bytes>(lane % 16, 2 * i + lane / 16);
        Stores ? ptx::store_matrices(row, matrices.at[i].at) : ptx::load_matrices(matrices.at[i].at, row);
      }
      fragment = bit_cast<Fragment>(matrices);
    } else {
      auto pairs = bit_cast<Vector<Vector<Bits, 2>, box_channels / 4>>(fragment);
#pragma unroll
      for (int i = 0; i < box_channels / 4; ++i) {
        const u32 byte = (i / 2 * 8 + lane % 4 * 2) * sizeof(Dst);
        Bits* const pair = reinterpret_cast<Bits*>(buffer + swizzled<row_bytes>(i % 2 * 8 + lane / 4, byte / 16) + byte % 16);
        if (Stores) store_vector(pair, pairs.at[i]);
        else pairs.at[i] = load_vector<2>(pair);
      }
      fragment = bit_cast<Fragment>(pairs);
    }
  }

  const Params& p_;
  char* const memory_;
  const u32 landed_;
  u32 parity_ = 0, batches_ = 0;
};
