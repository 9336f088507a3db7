// The fast epilogue for a 16-bit output that TMA cannot write: channels first, in blocks, or with pixels that are not
// 16-byte aligned. A warpgroup lays each box out in shared memory in the order of the output, and stores it as a slice.
//
// A prefetched operand has the output's layout. A thread brings in the very vectors that it later takes out.
//
// Params  dst, prefetched   the output as a `Sliced`, and the address of that operand
#pragma once

#include "common/pipeline.cuh"
#include "epilogue/boxes.cuh"
#include "ptx/copy.cuh"
#include "ptx/global.cuh"

template <int Down, int Across> class Epilogue {
  using Dst = decltype(Params::dst);
  using Tile = Boxes<Down, Across>;
  static constexpr int box_bytes = 64 * box_row_bytes;
  static constexpr int buffers = 4 * Config::warp_bytes / box_bytes;
  static_assert(buffers >= (Config::prefetches ? Tile::count : 2));

 public:
  // The four warps of a warpgroup pool their memory.
  DEVICE Epilogue(const Params& p, char* memory, u32) : p_(p), memory_(memory - warp() * Config::warp_bytes) {}

  template <typename CornerOf> DEVICE void begin(CornerOf corner_of) {
#pragma unroll
    for (int box = 0; Config::prefetches && box < Tile::count; ++box) {
      for_each_vector(Tile::corner(corner_of, box), [&](u32 byte, s32 offset, bool exists) {
        char* const to = memory_ + box * box_bytes + byte;
        if constexpr (Dst::width > 1) ptx::copy_or_clear<Dst::vector_bytes>(to, p_.prefetched + offset, exists);
        else *reinterpret_cast<u16*>(to) = exists ? __ldg(p_.prefetched + offset) : 0;
      });
    }
  }

  // Without an operand, boxes take turns with the buffers, so that one barrier a box is enough.
  template <typename CornerOf> DEVICE void finish(const typename Tile::Sums& sums, CornerOf corner_of) {
    if (Config::prefetches) {
      ptx::await_copies();
      synchronize();
    }
#pragma unroll
    for (int box = 0; box < Tile::count; ++box) {
      char* const buffer = memory_ + (Config::prefetches ? box : boxes_++ % 2) * box_bytes;
      char* const own = buffer + (Dst::along_pixels ? 0 : warp() * slab_pixels * box_row_bytes);
      Fragment fragment = {};
      if (Config::prefetches) move_fragment<false, Dst::along_pixels>(fragment, own);
      Tile::compute(p_, fragment, sums, corner_of, box);
      move_fragment<true, Dst::along_pixels>(fragment, own);
      synchronize();
      for_each_vector(Tile::corner(corner_of, box), [&](u32 byte, s32 offset, bool exists) {
        using Word = typename Access<Dst::vector_bytes>::Type;
        ptx::store_if(exists, p_.dst.data + offset, *reinterpret_cast<const Word*>(buffer + byte));
      });
    }
  }

  DEVICE void drain() {}

 private:
  static DEVICE u32 warp() { return threadIdx.x / warp_size % 4; }

  // Along the channels, a warp takes out only its own pixels.
  static DEVICE void synchronize() {
    if (Dst::along_pixels) ptx::barrier_wait(barrier_id::warpgroup + threadIdx.x / warpgroup_size, warpgroup_size);
    else __syncwarp();
  }

  template <typename Visit> DEVICE void for_each_vector(Corner corner, Visit visit) const {
    Index<5> at;
    const bool exists = p_.output.locate(corner.line, corner.x - warp() * slab_pixels + Dst::own_pixel(), 0, at);
    const s32 pixel = exists ? p_.dst.offset_of(at[0], dhw_of(at)) : Dst::outside;
    const s32 first = at[1] + corner.channel;
    const s32 end = at[1] + p_.output.channels;
    p_.dst.template for_each_vector<box_channels, box_row_bytes>(pixel, first, end, visit);
  }

  const Params& p_;
  char* const memory_;
  u32 boxes_ = 0;
};
