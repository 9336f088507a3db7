// Where the elements of a gathered GEMM's operands lie. primdesc/cuda/gemm/gathered/layouts.py fills these structs.
//
// A row, a column or a term of the GEMM is a number of four digits, such as (w, h, d, image) or (channel, tap w,
// tap h, tap d). An element's place is linear in the digits, so it is the place of its row or column plus that of its
// term. That holds in every direction and for every plain layout.
#pragma once

#include "common/tensor.cuh"

// An offset in bytes, and the coordinates that may fall outside the tensor, packed in bit fields. `Int` is u32 or
// u64, and sums wrap. A term sets the top bit of `position`, and a row or column the next: beyond the last, the place
// is all zeros.
template <typename Int> struct alignas(2 * sizeof(Int)) Place {
  Int offset, position;

  DEVICE Place operator+(Place other) const { return {offset + other.offset, position + other.position}; }
};

struct Digits { s32 at[4]; };

// The numbers below `count`, lowest digit first.
struct Radix {
  s32 count;
  Divisor<s32> sizes[3];

  DEVICE Digits digits(s32 number) const {
    const s32 first = sizes[0].divmod(number), second = sizes[1].divmod(number);
    const s32 third = sizes[2].divmod(number);
    return {first, second, third, number};
  }
};

template <typename Int> struct Linear {
  Place<Int> first, steps[4];

  DEVICE Place<Int> operator()(const Digits& digits) const {
    Place<Int> place = first;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      place.offset += digits.at[i] * steps[i].offset;
      place.position += digits.at[i] * steps[i].position;
    }
    return place;
  }
};

// A or B. `outer` places the rows of A or the columns of B, and `inner` the terms.
template <typename T, typename Int> struct Gathered {
  const T* data;
  s64 lowest;  // the byte that offsets count from, so that none is negative
  Int guards, limit;
  Linear<Int> outer, inner;
  alignas(Place<Int>) Int group_offset;

  DEVICE const void* address(Place<Int> outer_place, Place<Int> term) const {
    return reinterpret_cast<const char*>(data) + lowest + outer_place.offset + term.offset;
  }

  // The top bit of each field is a guard. It is set in `position` if the coordinate is at least 0, and in
  // `limit - position` if it is below the size, so three instructions test all axes.
  template <bool Bounded> DEVICE bool holds(Place<Int> outer_place, Place<Int> term) const {
    if (!Bounded) return (~(outer_place.position | term.position) & guards) == 0;
    const Int position = outer_place.position + term.position;
    return (~(position & (limit - position)) & guards) == 0;
  }
};

// Strided backward data: the taps of each phase along (D, H, W), and what its first tap adds to a term's places.
template <typename Int> struct PhaseTaps {
  struct Run {
    Place<Int> a, b;
    Divisor<s32> taps;
    s32 count;  // which unlike a divisor may be 0
  };

  Run runs[3][16];
};
