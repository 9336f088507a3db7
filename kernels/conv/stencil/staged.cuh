// A tile of a tensor with its halo in shared memory, and the copies that bring it there.
#pragma once

#include "common/vector.cuh"
#include "common/window.cuh"
#include "ptx/copy.cuh"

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

// The tile keeps the tensor's type. It is [image][d][h][w][channel] with `Inner` channels or, if that is 1,
// [image][channel][d][h][w]. It is copied in pieces of `Piece` elements along its last axis, each of which lies wholly
// inside or outside the tensor. Images past the last are zeros, and channels past the last are left as they were.
template <typename TensorType, int Inner, int Piece, bool HasDepth, Border border> struct Staged {
  using Type = typename TensorType::Type;
  static constexpr int inner = Inner, piece_bytes = Piece * sizeof(Type), pixel_bytes = Inner * sizeof(Type);
  static constexpr int piece_columns = Inner == 1 ? Piece : 1, pixel_pieces = Inner == 1 ? 1 : Inner / Piece;
  static constexpr bool has_halo = true, has_rim = border != Border::zeros && piece_columns > 1;

  TensorType tensor;
  s32 images, channels;
  BorderedAxis<border> depth, height, width;
  Dhw spacing;
  s32 row_stride, column_stride;

  // An item is a column of pieces, or one of `parts` that take its rows in turn.
  Divisor<s32> columns, parts, slices, planes;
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
    s32 number = u32(item) / pixel_pieces;
    const s32 w = columns.divmod(number) * piece_columns, h = parts.divmod(number);
    Column column = column_of(number, first_channel, u32(item) % pixel_pieces, h, w);
    column.from = item < items ? column.from : nullptr;
    return column;
  }

  // The tile that starts at `corner`, which may lie in the padding. `column` is that of item `threadIdx.x`, and most
  // threads have no other. The data is there after the copy group has been awaited, and a barrier.
  template <int Threads>
  DEVICE void start_loading(Column column, s32 image, s32 first_channel, Dhw corner, s32 buffer) const {
#pragma unroll 1
    for (s32 item = threadIdx.x;; column = column_at(item, first_channel)) {
      const s32 x = has_rim ? corner.w + column.offset.w : width.source(corner.w + column.offset.w);
      if (column.from && (!has_rim || width.has(x))) {
        const s32 z = HasDepth ? depth.source(corner.d + column.offset.d) : 0;
        const Type* const from = slice_at(column, image, z) + s64(x) * column_stride;
        const bool inside = image + column.image < images && width.has(x) && (!HasDepth || depth.has(z));
        copy_rows(memory + buffer + column.byte, from, inside, corner.h + column.offset.h, corner.h + rows * spacing.h);
      }
      if ((item += Threads) >= items) break;
    }
    if constexpr (has_rim) load_rim<Threads>(image, first_channel, corner, buffer);
  }

 private:
  using Word = typename Access<piece_bytes>::Type;
  static constexpr int held_rows = 10;

  // `number` counts slices, then planes, then images.
  DEVICE Column column_of(s32 number, s32 first_channel, s32 piece, s32 h, s32 w) const {
    const s32 d = HasDepth ? slices.divmod(number) : 0;
    const s32 channel = Inner == 1 ? planes.divmod(number) : piece * Piece;
    const Type* const from = &tensor[{u32(number), u32(first_channel + channel), 0, 0, 0}];
    return {first_channel + channel < channels ? from : nullptr, byte_of(number, channel, {d, h, w}), number,
            {d * spacing.d, h * spacing.h, w * spacing.w}};
  }

  DEVICE const Type* slice_at(const Column& column, s32 image, s32 z) const {
    return column.from + u32(image) * tensor.strides[0] + (HasDepth ? u32(z) * tensor.strides[2] : 0);
  }

  DEVICE void copy_rows(char* to, const Type* from, bool inside, s32 y, s32 end_y) const {
    const s32 to_step = parts.value * row_bytes, y_step = parts.value * spacing.h, end = inside ? height.size : 0;
    const s64 from_step = s64(y_step) * row_stride;
    const Type* unmirrored = from + s64(y) * row_stride;
    const auto take_row = [&](auto copy) {
      const s32 row = height.source(y);
      copy(border == Border::zeros ? unmirrored : from + s64(row) * row_stride, u32(row) < u32(end));
      y += y_step, unmirrored += from_step;
    };
    if constexpr (piece_bytes >= 4) {
#pragma unroll 1
      do {
        take_row([&](const Type* address, bool is_read) { ptx::copy_or_clear<piece_bytes>(to, address, is_read); });
        to += to_step;
      } while (y < end_y);
    } else {  // through registers, several at a time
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

  // The pieces before and after the rows of the tensor, which a border fills element by element.
  template <int Threads> DEVICE void load_rim(s32 image, s32 first_channel, Dhw corner, s32 buffer) const {
    const s32 before = min(max(-corner.w / Piece, 0), columns.value);
    const s32 after = min(max((width.size - corner.w) / Piece, 0), columns.value);
    const s32 count = before + columns.value - after, lines = parts.quotient(columns.quotient(items));
#pragma unroll 1
    for (u32 item = threadIdx.x; item < u32(count * rows * lines); item += Threads) {
      const s32 number = item % count, w = (number < before ? number : number - before + after) * Piece;
      const Column column = column_of(item / count / rows, first_channel, 0, item / count % rows, w);
      if (!column.from || image + column.image >= images) continue;
      const s32 z = HasDepth ? depth.source(corner.d + column.offset.d) : 0;
      const Type* const row = slice_at(column, image, z) + s64(height.source(corner.h + column.offset.h)) * row_stride;
      Vector<Type, Piece> values;
#pragma unroll
      for (int i = 0; i < Piece; ++i) values.at[i] = row[width.source(corner.w + w + i)];
      store_vector(reinterpret_cast<Type*>(memory + buffer + column.byte), values);
    }
  }
};
