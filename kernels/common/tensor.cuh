// Tensors of any layout, and ways to go through their elements. primdesc/cuda/plan/fields.py fills these structs.
#pragma once

#include "common/convert.cuh"

// Divides numbers from 0 to the largest signed one by multiplying with a reciprocal from the host.
template <typename Int> struct Divisor {
  Int value, multiplier, shift;

  DEVICE Int quotient(Int n) const {
    if constexpr (sizeof(Int) == 8) return __umul64hi(u64(n) * 2, multiplier) >> shift;
    else return __umulhi(u32(n) * 2, multiplier) >> shift;
  }
  DEVICE Int remainder(Int n) const { return n - quotient(n) * value; }

  // Returns the remainder of `n`, and leaves the quotient in it.
  DEVICE Int divmod(Int& n) const {
    const Int rest = remainder(n);
    n = quotient(n);
    return rest;
  }
};

// A position in logical order.
template <int Rank> struct Index {
  s64 at[Rank];
  DEVICE s64& operator[](int axis) { return at[axis]; }
  DEVICE s64 operator[](int axis) const { return at[axis]; }
};

// A tensor whose blocks divide the axes `BlockAxes`, innermost first. An axis that is broadcast has stride 0.
template <typename T, int Rank, int... BlockAxes> struct Tensor {
  using Type = T;
  struct Block {
    Divisor<s64> size;
    s64 stride;
  };

  T* data;
  s64 strides[Rank];
  Block blocks[sizeof...(BlockAxes) ? sizeof...(BlockAxes) : 1];

  DEVICE T& operator[](Index<Rank> index) const {
    s64 offset = 0;
    [[maybe_unused]] int block = 0;
    ((offset += blocks[block].size.divmod(index[BlockAxes]) * blocks[block].stride, ++block), ...);
#pragma unroll
    for (int axis = 0; axis < Rank; ++axis) offset += index[axis] * strides[axis];
    return data[offset];
  }

  template <typename Math> DEVICE Math read(const Index<Rank>& index) const { return widen<Math>((*this)[index]); }
  template <typename Math> DEVICE void write(const Index<Rank>& index, Math x) const { (*this)[index] = narrow<T>(x); }
};

// A one-element operand, which the caller may give as a number instead of as memory.
template <typename T> struct Scalar {
  const T* data;
  alignas(8) T number;

  template <typename Math, typename Where> DEVICE Math read(const Where&) const {
    return widen<Math>(*(data ? data : &number));
  }
};

// Numbers the positions of a tensor, padding included, in the order in which they lie in memory.
template <int Rank> struct Walk {
  struct Axis {
    Divisor<s64> pitch, padded_size;
    s64 size;
  };

  s64 count;
  Axis axes[Rank];

  DEVICE Index<Rank> operator[](s64 number) const {
    Index<Rank> index;
#pragma unroll
    for (int axis = 0; axis < Rank; ++axis) {
      const Axis& a = axes[axis];
      index[axis] = a.padded_size.value == 1 ? 0 : a.padded_size.remainder(a.pitch.quotient(number));
    }
    return index;
  }

  DEVICE bool is_padding(const Index<Rank>& index) const {
    bool outside = false;
#pragma unroll
    for (int axis = 0; axis < Rank; ++axis) outside |= index[axis] >= axes[axis].size;
    return outside;
  }
};

// Calls `visit(index)` for each position of `walk`, with `Threads` neighbouring threads on each. Any grid will do.
template <int Threads = 1, int Rank, typename Visit> DEVICE void for_each(const Walk<Rank>& walk, Visit visit) {
  const s64 first = (s64(blockIdx.x) * blockDim.x + threadIdx.x) / Threads;
  const s64 step = s64(gridDim.x) * blockDim.x / Threads;
  for (s64 number = first; number < walk.count; number += step) visit(walk[number]);
}
