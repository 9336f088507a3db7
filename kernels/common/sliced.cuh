// A 16-bit tensor that TMA cannot describe, moved between global and shared memory by the threads of a warpgroup.
// primdesc/cuda/plan/sliced.py fills this struct.
//
// They move a slice at a time: 64 pixels by up to 64 channels, in vectors of `Width` elements. In shared memory the
// slice keeps the order that it has in the tensor, in swizzled rows as TMA would leave them: `AlongPixels` has a row
// for each channel, and otherwise there is one for each pixel. Either way, a thread locates only one pixel of a slice.
#pragma once

#include "common/swizzle.cuh"
#include "common/warp.cuh"
#include "common/window.cuh"
#include "ptx/copy.cuh"

constexpr int warpgroup_size = 4 * warp_size;

template <typename T, int Width, bool AlongPixels, Border border> struct Sliced {
  static constexpr int width = Width;
  static constexpr int vector_bytes = Width * sizeof(T);
  static constexpr bool along_pixels = AlongPixels;
  static constexpr s32 outside = -8;  // the offset of a pixel that does not exist; its address is still aligned

  T* data;
  s32 images;
  s32 image_stride;
  Dhw sizes;
  Dhw strides;
  Divisor<s32> block;  // of channels, or 1
  s32 block_stride;

  // The pixel of a slice that this thread must locate.
  static DEVICE s32 own_pixel() {
    const u32 thread = threadIdx.x % warpgroup_size;
    return AlongPixels ? thread % (64 / Width) * Width : thread / warp_size * 16 + thread % 16;
  }

  DEVICE s32 offset_of(s32 image, Dhw at) const {
    const u32 d = source(at.d, sizes.d);
    const u32 h = source(at.h, sizes.h);
    const u32 w = source(at.w, sizes.w);
    const bool inside = image < images && d < sizes.d && h < sizes.h && w < sizes.w;
    return inside ? s32(u32(image) * image_stride + d * strides.d + h * strides.h + w * strides.w) : outside;
  }

  // Calls `visit(byte in shared memory, offset in the tensor, whether it exists)` for this thread's vectors of
  // `Channels` channels from `first` on. `pixel` is the offset of its own pixel, and `RowBytes` the pitch of pixels.
  template <int Channels, int RowBytes, typename Visit>
  DEVICE void for_each_vector(s32 pixel, s32 first, s32 end, Visit visit) const {
    const u32 thread = threadIdx.x % warpgroup_size;
    if constexpr (AlongPixels) {
      constexpr u32 lanes = 64 / Width;
      constexpr u32 together = warpgroup_size / lanes;
      const u32 row = thread / lanes;
      const u32 byte = thread % lanes * vector_bytes;
      const u32 offset = pixel + (first + row) * block_stride;
      const s32 rows_left = pixel == outside ? 0 : end - first - row;
#pragma unroll
      for (u32 i = 0; i < Channels; i += together) {
        const u32 to = swizzled<128>(row + i % 8, byte / 16) + i / 8 * 1024 + byte % 16;
        visit(to, s32(offset + i * block_stride), s32(i) < rows_left);
      }
    } else {  // each warp has 16 rows, and a lane hands its pixel to those that move that row
      constexpr u32 lanes = Channels / Width;
      constexpr u32 together = warp_size / lanes;
      const u32 row = thread % warp_size / lanes;
      const u32 byte = thread % lanes * vector_bytes;
      const s32 channel = first + thread % lanes * Width;
      const u32 offset = u32(block.quotient(channel)) * block_stride + block.remainder(channel);
#pragma unroll
      for (u32 i = 0; i < 16; i += together) {
        const s32 its_pixel = ptx::from_lane(pixel, row + i);
        const u32 to = swizzled<RowBytes>(row + i % 8, byte / 16) + (thread / warp_size * 16 + i / 8 * 8) * RowBytes;
        visit(to + byte % 16, s32(offset + its_pixel), channel < end && its_pixel != outside);
      }
    }
  }

  // Starts copies to `slice`, with zeros for what does not exist.
  template <int Channels, int RowBytes> DEVICE void load(char* slice, s32 pixel, s32 first, s32 end) const {
    for_each_vector<Channels, RowBytes>(pixel, first, end, [&](u32 byte, s32 offset, bool exists) {
      ptx::copy_or_clear<vector_bytes>(slice + byte, data + offset, exists);
    });
  }

 private:
  // The position that `at` reads. The planner keeps the padding within one reflection or period.
  static DEVICE s32 source(s32 at, s32 size) {
    if (border == Border::zeros) return at;
    if (border == Border::replicate) return max(min(at, size - 1), 0);
    if (border == Border::circular) return at < 0 ? at + size : at < size ? at : at - size;
    constexpr s32 repeats_edge = border == Border::symmetric;
    return at < 0 ? -at - repeats_edge : at < size ? at : size - 2 + repeats_edge - (at - size);
  }
};
