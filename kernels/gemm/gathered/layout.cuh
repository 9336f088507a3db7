// Where the elements of a gathered GEMM's operands lie. primdesc/cuda/gemm/gathered/gemm.py fills these structs.
//
// A row, a column or a term of the GEMM has a coordinate of four modes, such as (w, h, d, image). An element's offset
// is linear in those, so it is the offset of its row or column plus that of its term, for every plain layout.
#pragma once

#include "common/tensor.cuh"

// An offset in bytes, and the `position` along the axes where it may fall outside the tensor, packed in bit fields.
// `Int` is u32 or u64, and sums wrap. A term sets the top bit of `position`, and a row or column the next: beyond the
// last of them, an `Offset` is all zeros.
template <typename Int> struct alignas(2 * sizeof(Int)) Offset {
  Int bytes;
  Int position;

  DEVICE Offset operator+(Offset other) const { return {bytes + other.bytes, position + other.position}; }
};

struct Coord { s32 at[4]; };

// The numbers below `count`, with the first mode fastest.
struct Shape {
  s32 count;
  Divisor<s32> sizes[3];

  DEVICE Coord coord(s32 number) const {
    const s32 first = sizes[0].divmod(number);
    const s32 second = sizes[1].divmod(number);
    const s32 third = sizes[2].divmod(number);
    return {first, second, third, number};
  }
};

template <typename Int> struct Layout {
  Offset<Int> first;
  Offset<Int> steps[4];

  DEVICE Offset<Int> operator()(const Coord& coord) const {
    Offset<Int> offset = first;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      offset.bytes += coord.at[i] * steps[i].bytes;
      offset.position += coord.at[i] * steps[i].position;
    }
    return offset;
  }
};

// A or B. `outer` lays out the rows of A or the columns of B, and `inner` the terms.
template <typename T, typename Int> struct Gathered {
  const T* data;
  s64 lowest;  // the byte that offsets count from, so that none is negative
  Int guards;
  Int limit;
  Layout<Int> outer;
  Layout<Int> inner;
  alignas(Offset<Int>) Int batch_offset;

  DEVICE const void* address(Offset<Int> outer_offset, Offset<Int> term) const {
    return reinterpret_cast<const char*>(data) + lowest + outer_offset.bytes + term.bytes;
  }

  // The top bit of each field is a guard. It is set in `position` if the coordinate is at least 0, and in
  // `limit - position` if it is below the size, so three instructions test all axes.
  template <bool Bounded> DEVICE bool holds(Offset<Int> outer_offset, Offset<Int> term) const {
    if (!Bounded) return (~(outer_offset.position | term.position) & guards) == 0;
    const Int position = outer_offset.position + term.position;
    return (~(position & (limit - position)) & guards) == 0;
  }
};

// The modes of K along (D, H, W) for each phase, and what the phase's origin adds to a term's offsets.
template <typename Int> struct PhaseModes {
  struct Mode {
    Offset<Int> a;
    Offset<Int> b;
    Divisor<s32> size;
    s32 count;  // which unlike a divisor may be 0
  };

  Mode modes[3][16];
};
