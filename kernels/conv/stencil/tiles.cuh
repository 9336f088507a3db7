// The two layouts of a tile in shared memory, and the copies that fill them.
#pragma once

#include "common/vector.cuh"
#include "common/window.cuh"
#include "ptx/copy.cuh"
#include "ptx/packed.cuh"

extern __shared__ __align__(16) char memory[];

// One axis of the tensor. A border repeats after `period` positions.
template <Border border> struct BorderedAxis {
  s32 size;
  Divisor<s32> period;

  DEVICE bool has(s32 position) const { return u32(position) < u32(size); }

  // The position that `position` reads. For a zero, that is still outside.
  DEVICE s32 source(s32 position) const {
    if (border == Border::zeros) return position;
    if (border == Border::replicate) return min(max(position, 0), size - 1);
    const s32 remainder = period.remainder(position < 0 ? ~position : position);
    const s32 phase = position < 0 ? period.value - 1 - remainder : remainder;
    return phase < size ? phase : period.value - phase - (border == Border::symmetric);
  }
};

// A tile with its halo, in the tensor's type. It is [image][d][h][w][channel] with `Inner` channels or, if that is 1,
// [image][channel][d][h][w]. A copy moves `Width` elements along the last axis, which lie wholly inside or outside the
// tensor. Images past the last are zeros, and channels past the last are left as they were.
template <typename TensorType, int Inner, int Width, bool HasDepth, Border border> struct HaloTile {
  using Type = typename TensorType::Type;
  static constexpr bool has_halo = true;
  static constexpr int inner = Inner;
  static constexpr int pixel_bytes = Inner * sizeof(Type);

  TensorType tensor;
  s32 images, channels;
  BorderedAxis<border> depth, height, width;
  Dhw spacing;
  s32 row_stride, column_stride;
  // An item is a column of copies, or one of `row_splits` parts of it that take its rows in turn.
  Divisor<s32> columns, row_splits, slices, planes;
  s32 rows, items;
  s32 first_byte, row_bytes, slice_bytes, plane_bytes, image_bytes;

  DEVICE s32 offset_of(Dhw x) const { return (HasDepth ? x.d * slice_bytes : 0) + x.h * row_bytes + x.w * pixel_bytes; }
  DEVICE s32 byte_of(s32 image, s32 channel, Dhw x) const {
    return first_byte + image * image_bytes + channel * (Inner == 1 ? plane_bytes : s32(sizeof(Type))) + offset_of(x);
  }

  // What an item is in any tile of a block.
  struct Column {
    const Type* from;  // the start of its channel in image `image`; null if it has nothing to copy
    s32 byte, image;
    Dhw offset;
  };

  DEVICE Column column_at(s32 item, s32 first_channel) const {
    constexpr int pixel_copies = Inner == 1 ? 1 : Inner / Width;
    s32 number = u32(item) / pixel_copies;
    const s32 w = columns.divmod(number) * (Inner == 1 ? Width : 1);
    const s32 h = row_splits.divmod(number);
    Column column = column_of(number, first_channel, u32(item) % pixel_copies, h, w);
    column.from = item < items ? column.from : nullptr;
    return column;
  }

  // Loads the tile that starts at `corner`, which may lie in the padding. `column` is that of item `threadIdx.x`, and
  // most threads have no other. The data is there after the copy group has been awaited, and a barrier.
  template <int Threads>
  DEVICE void start_loading(Column column, s32 image, s32 first_channel, Dhw corner, s32 stage) const {
    constexpr bool has_rim = border != Border::zeros && Inner == 1 && Width > 1;
#pragma unroll 1
    for (s32 item = threadIdx.x;; column = column_at(item, first_channel)) {
      const s32 x = has_rim ? corner.w + column.offset.w : width.source(corner.w + column.offset.w);
      if (column.from && (!has_rim || width.has(x))) {
        const s32 z = HasDepth ? depth.source(corner.d + column.offset.d) : 0;
        const Type* const from = slice_at(column, image, z) + s64(x) * column_stride;
        const bool inside = image + column.image < images && width.has(x) && (!HasDepth || depth.has(z));
        copy_rows(memory + stage + column.byte, from, inside, corner.h + column.offset.h, corner.h + rows * spacing.h);
      }
      if ((item += Threads) >= items) break;
    }
    if constexpr (has_rim) load_rim<Threads>(image, first_channel, corner, stage);
  }

 private:
  // `number` counts slices, then planes, then images.
  DEVICE Column column_of(s32 number, s32 first_channel, s32 copy, s32 h, s32 w) const {
    const s32 d = HasDepth ? slices.divmod(number) : 0;
    const s32 channel = Inner == 1 ? planes.divmod(number) : copy * Width;
    const Type* const from = &tensor[{u32(number), u32(first_channel + channel), 0, 0, 0}];
    return {first_channel + channel < channels ? from : nullptr, byte_of(number, channel, {d, h, w}), number,
            {d * spacing.d, h * spacing.h, w * spacing.w}};
  }

  DEVICE const Type* slice_at(const Column& column, s32 image, s32 z) const {
    return column.from + u32(image) * tensor.strides[0] + (HasDepth ? u32(z) * tensor.strides[2] : 0);
  }

  DEVICE void copy_rows(char* to, const Type* from, bool inside, s32 y, s32 end_y) const {
    using Word = typename Access<Width * sizeof(Type)>::Type;
    const s32 to_step = row_splits.value * row_bytes;
    const s32 y_step = row_splits.value * spacing.h;
    const s32 end = inside ? height.size : 0;
    const s64 from_step = s64(y_step) * row_stride;
    const Type* unmirrored = from + s64(y) * row_stride;
    const auto take_row = [&](auto copy) {
      const s32 row = height.source(y);
      copy(border == Border::zeros ? unmirrored : from + s64(row) * row_stride, u32(row) < u32(end));
      y += y_step;
      unmirrored += from_step;
    };
    if constexpr (sizeof(Word) >= 4) {
#pragma unroll 1
      do {
        take_row([&](const Type* address, bool is_read) { ptx::copy_or_clear<sizeof(Word)>(to, address, is_read); });
        to += to_step;
      } while (y < end_y);
    } else {  // cp.async has no narrower copy, so these go through registers, several at a time
      constexpr int held_rows = 10;
#pragma unroll 1
      for (s32 left = end_y - y; left > 0; left = end_y - y) {
        Word held[held_rows] = {};
#pragma unroll
        for (Word& word : held) {
          take_row([&](const Type* address, bool is_read) {
            if (is_read && y < end_y) word = *reinterpret_cast<const Word*>(address);
          });
        }
#pragma unroll
        for (int i = 0; i < held_rows; ++i, to += to_step) {
          if (i * y_step < left) *reinterpret_cast<Word*>(to) = held[i];
        }
      }
    }
  }

  // Fills the vectors before and after the rows of the tensor, which a border gathers element by element.
  template <int Threads> DEVICE void load_rim(s32 image, s32 first_channel, Dhw corner, s32 stage) const {
    const s32 before = min(max(-corner.w / Width, 0), columns.value);
    const s32 after = min(max((width.size - corner.w) / Width, 0), columns.value);
    const s32 count = before + columns.value - after;
    const s32 all_slices = row_splits.quotient(columns.quotient(items));
#pragma unroll 1
    for (u32 item = threadIdx.x; item < u32(count * rows * all_slices); item += Threads) {
      const s32 number = item % count;
      const s32 w = (number < before ? number : number - before + after) * Width;
      const Column column = column_of(item / count / rows, first_channel, 0, item / count % rows, w);
      if (!column.from || image + column.image >= images) continue;
      const s32 z = HasDepth ? depth.source(corner.d + column.offset.d) : 0;
      const Type* const row = slice_at(column, image, z) + s64(height.source(corner.h + column.offset.h)) * row_stride;
      Vector<Type, Width> values;
#pragma unroll
      for (int i = 0; i < Width; ++i) values.at[i] = row[width.source(corner.w + w + i)];
      store_vector(reinterpret_cast<Type*>(memory + stage + column.byte), values);
    }
  }
};

// Small planes, kept as global memory has them, for rows that are too short or odd to be copied one by one. The tile is
// [image][channel][d][h][w], and each image of it is one run of whole vectors. It has no halo: what a patch reads in
// the padding is a neighbour or a margin, and must be masked.
template <typename TensorType, bool HasDepth> struct PlanesTile {
  using Type = typename TensorType::Type;
  static constexpr bool has_halo = false;
  static constexpr int inner = 1;

  TensorType tensor;
  s32 images, channels;
  Dhw sizes, corner;  // the corner is the tile's, and may lie in the padding
  Divisor<s32> image_vectors;
  s32 vectors;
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

  template <int Threads> DEVICE void start_loading(Column, s32 image, s32 first_channel, Dhw, s32 stage) const {
    for_each_vector<Threads>(image, first_channel, [&](const char* global, s32 byte) {
      ptx::copy_or_clear<16>(memory + stage + byte, global, true);
    });
  }

  template <int Threads> DEVICE void store(s32 image, s32 first_channel) const {
    for_each_vector<Threads>(image, first_channel, [&](char* global, s32 byte) {
      store_vector(global, load_vector<16>(memory + byte));
    });
  }

 private:
  template <int Threads, typename Copy> DEVICE void for_each_vector(s32 image, s32 first_channel, Copy copy) const {
    char* const first = reinterpret_cast<char*>(&tensor[{image, first_channel, 0, 0, 0}]);
    const s64 run_bytes = s64(channels - first_channel) * plane_bytes;
    const s64 stride = tensor.strides[0] * sizeof(Type);
#pragma unroll 2
    for (s32 vector = threadIdx.x; vector < vectors; vector += Threads) {
      s32 own_image = vector;
      const s32 byte = image_vectors.divmod(own_image) * 16;
      if (image + own_image >= images || byte >= run_bytes) continue;
      copy(first + u32(own_image) * stride + byte, first_byte + own_image * image_bytes + byte);
    }
  }
};
