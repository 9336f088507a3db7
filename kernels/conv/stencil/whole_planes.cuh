// A tile of small planes, kept as global memory has them, for rows that are too short or odd to be copied one by one.
#pragma once

#include "conv/stencil/staged.cuh"
#include "ptx/copy.cuh"
#include "ptx/packed.cuh"

// The tile is [image][channel][d][h][w], and each image of it is one run of whole vectors. It has no halo: what a
// patch reads in the padding is a neighbour or a margin, and must be masked. It is used as `Staged` is.
template <typename TensorType, bool HasDepth> struct WholePlanes {
  using Type = typename TensorType::Type;
  static constexpr int inner = 1;
  static constexpr bool has_halo = false;

  TensorType tensor;
  s32 images, channels;
  Dhw sizes, corner;  // that of the tile, which may lie in the padding
  Divisor<s32> image_pieces;
  s32 pieces;
  s32 first_byte, row_bytes, slice_bytes, plane_bytes, image_bytes;

  DEVICE s32 offset_of(Dhw x) const {
    return (HasDepth ? x.d * slice_bytes : 0) + x.h * row_bytes + x.w * s32(sizeof(Type));
  }
  DEVICE s32 byte_of(s32 image, s32 channel, Dhw x) const {
    return first_byte + image * image_bytes + channel * plane_bytes + offset_of(corner) + offset_of(x);
  }

  // `value` if the tensor has the position `x` of the tile, else 0.
  DEVICE f32 masked(f32 value, Dhw x) const {
    const auto mask = [](s32 position, s32 size) { return u32(((size - 1 - position) | position) >> 31); };
    const u32 row = mask(corner.h + x.h, sizes.h) | (HasDepth ? mask(corner.d + x.d, sizes.d) : 0);
    return __uint_as_float(ptx::without_bits(__float_as_uint(value), row, mask(corner.w + x.w, sizes.w)));
  }

  struct Column {};
  DEVICE Column column_at(s32, s32) const { return {}; }

  template <int Threads> DEVICE void start_loading(Column, s32 image, s32 first_channel, Dhw, s32 buffer) const {
    for_each_piece<Threads>(image, first_channel, [&](const char* global, s32 byte) {
      ptx::copy_or_clear<16>(memory + buffer + byte, global, true);
    });
  }

  template <int Threads> DEVICE void store(s32 image, s32 first_channel) const {
    for_each_piece<Threads>(image, first_channel, [&](char* global, s32 byte) {
      store_vector(global, load_vector<16>(memory + byte));
    });
  }

 private:
  template <int Threads, typename Copy> DEVICE void for_each_piece(s32 image, s32 first_channel, Copy copy) const {
    char* const first = reinterpret_cast<char*>(&tensor[{image, first_channel, 0, 0, 0}]);
    const s64 run_bytes = s64(channels - first_channel) * plane_bytes, stride = tensor.strides[0] * sizeof(Type);
#pragma unroll 2
    for (s32 piece = threadIdx.x; piece < pieces; piece += Threads) {
      s32 own_image = piece;
      const s32 byte = image_pieces.divmod(own_image) * 16;
      if (image + own_image >= images || byte >= run_bytes) continue;
      copy(first + u32(own_image) * stride + byte, first_byte + own_image * image_bytes + byte);
    }
  }
};
