// A tile of a tensor with its halo in shared memory, and the copies that bring it there.
#pragma once

#include "common/vector.cuh"
#include "common/window.cuh"
#include "ptx/copy.cuh"

extern __shared__ __align__(16) char memory[];

// Where a tile starts in its tensor. The position may lie in the padding.
struct Corner {
  s32 image, channel;
  Dhw position;
};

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
// inside or outside the tensor. What lies past the last image or channel is left as it was.
template <typename TensorType, int Inner, int Piece, bool HasDepth, Border border> struct Staged {
  using Type = typename TensorType::Type;
  static constexpr int inner = Inner, piece_bytes = Piece * sizeof(Type), pixel_bytes = Inner * sizeof(Type);
  static constexpr int piece_columns = Inner == 1 ? Piece : 1, pixel_pieces = Inner == 1 ? 1 : Inner / Piece;
  static constexpr bool has_rim = border != Border::zeros && piece_columns > 1;

  TensorType tensor;
  s32 images, channels;
  BorderedAxis<border> depth, height, width;
  Dhw spacing;
  s32 row_stride;

  // An item is a column of pieces, or one of `parts` that take its rows in turn.
  Divisor<s32> columns, parts, slices, planes;
  s32 rows, items;
  s32 first_byte, row_bytes, slice_bytes, plane_bytes, image_bytes;

  DEVICE s32 offset_of(Dhw x) const { return (HasDepth ? x.d * slice_bytes : 0) + x.h * row_bytes + x.w * pixel_bytes; }
  DEVICE s32 byte_of(s32 image, s32 channel, Dhw x) const {
    return first_byte + image * image_bytes + channel * (Inner == 1 ? plane_bytes : s32(sizeof(Type))) + offset_of(x);
  }

  // The data is there after the copy group has been awaited, and a barrier.
  template <int Threads> DEVICE void start_loading(const Corner& corner, s32 buffer) const {
#pragma unroll 1
    for (s32 item = threadIdx.x; item < items; item += Threads) {
      s32 number = u32(item) / pixel_pieces;
      const s32 piece = u32(item) % pixel_pieces, w = columns.take_digit(number) * piece_columns;
      const s32 h = parts.take_digit(number);
      const Line line = line_at(corner, buffer, number, piece, h, w);
      const s32 x = has_rim ? corner.position.w + w : width.source(corner.position.w + w * spacing.w);
      if (!line.exists || (has_rim && !width.has(x))) continue;
      copy_rows(line.to, line.from + u32(x) * tensor.strides[4], line.inside && width.has(x), corner.position.h, h);
    }
    if constexpr (has_rim) load_rim<Threads>(corner, buffer);
  }

 private:
  using Word = typename Access<piece_bytes>::Type;
  static constexpr int held_rows = 10;

  struct Line {
    bool exists, inside;
    char* to;
    const Type* from;  // the start of the slice
  };

  // `number` counts slices, then planes, then images.
  DEVICE Line line_at(const Corner& corner, s32 buffer, s32 number, s32 piece, s32 h, s32 w) const {
    const s32 d = HasDepth ? slices.take_digit(number) : 0;
    const s32 own_channel = Inner == 1 ? planes.take_digit(number) : piece * Piece;
    const s32 z = HasDepth ? depth.source(corner.position.d + d * spacing.d) : 0;
    const u32 image = corner.image + number, channel = corner.channel + own_channel;
    return {image < u32(images) && channel < u32(channels), !HasDepth || depth.has(z),
            memory + buffer + byte_of(number, own_channel, {d, h, w}), &tensor[{image, channel, u32(z), 0, 0}]};
  }

  DEVICE void copy_rows(char* to, const Type* from, bool inside, s32 first_y, s32 h) const {
    const s32 to_step = parts.value * row_bytes, y_step = parts.value * spacing.h, end = inside ? height.size : 0;
    const s32 end_y = first_y + rows * spacing.h;
    const s64 from_step = s64(y_step) * row_stride;
    s32 y = first_y + h * spacing.h;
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
  template <int Threads> DEVICE void load_rim(const Corner& corner, s32 buffer) const {
    const s32 before = min(max(-corner.position.w / Piece, 0), columns.value);
    const s32 after = min(max((width.size - corner.position.w) / Piece, 0), columns.value);
    const s32 count = before + columns.value - after, lines = parts.quotient(columns.quotient(items));
#pragma unroll 1
    for (u32 item = threadIdx.x; item < u32(count * rows * lines); item += Threads) {
      const s32 column = item % count, h = item / count % rows;
      const s32 w = (column < before ? column : column - before + after) * Piece;
      const Line line = line_at(corner, buffer, item / count / rows, 0, h, w);
      if (!line.exists) continue;
      const s32 y = height.source(corner.position.h + h * spacing.h);
      const Type* const row = line.from + s64(y) * row_stride;
      Vector<Type, Piece> values;
#pragma unroll
      for (int i = 0; i < Piece; ++i) values.at[i] = row[width.source(corner.position.w + w + i)];
      store_vector(reinterpret_cast<Type*>(line.to), values);
    }
  }
};
