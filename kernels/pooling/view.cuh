// How the fast pooling kernels see a tensor. primdesc/ops/pooling/cuda/views.py fills these structs.
#pragma once

#include "common/tensor.cuh"
#include "common/vector.cuh"

struct DhwDivisors { Divisor<s32> d, h, w; };

// Splits the three fastest coordinates off `number`.
template <bool HasDepth> DEVICE Dhw take_position(const DhwDivisors& sizes, s32& number) {
  const s32 w = sizes.w.divmod(number);
  const s32 h = sizes.h.divmod(number);
  return {HasDepth ? sizes.d.divmod(number) : 0, h, w};
}

// A tensor as (image, group, d, h, w, inner): a group is `inner` channels that lie side by side. So channels first
// has groups of one channel, channels last has one group or as many as suits, and a blocked layout has its blocks.
template <typename T> struct View {
  using Type = T;

  T* data;
  s64 image_stride, group_stride;
  Dhw strides;

  DEVICE T* at(s32 image, s32 group, Dhw x) const {
    return data + (image * image_stride + group * group_stride + s64(x.d) * strides.d + s64(x.h) * strides.h +
                   s64(x.w) * strides.w);
  }
};

// A view, and where a tile of it lies in shared memory. Each pitch is its stride modulo 16 bytes.
template <typename T> struct Staged {
  using Type = T;

  View<T> view;
  Dhw pitches;
  s32 group_pitch, lane_pitch, first_byte, buffer_bytes;
  s64 iteration_stride;
};

// How many elements lie between the last multiple of 16 bytes and `address`.
template <typename T> DEVICE s32 misalignment(const T* address) { return u32(u64(address)) % 16 / sizeof(T); }

template <int N, typename T> DEVICE Vector<T, N> repeated(T x) {
  Vector<T, N> result;
#pragma unroll
  for (int i = 0; i < N; ++i) result.at[i] = x;
  return result;
}

template <int Bytes> struct WordOf : Access<Bytes> {};
template <> struct WordOf<8> { using Type = u64; };

// A vector as whole words. Choosing between these keeps the compiler from taking them apart.
template <typename T, int N> struct Words {
  using Word = typename WordOf<sizeof(T) == 8 ? 8 : (N * sizeof(T) < 4 ? N * sizeof(T) : 4)>::Type;
  static constexpr int count = N * sizeof(T) / sizeof(Word);

  Vector<Word, count> words;

  DEVICE explicit Words(Word each) : words(repeated<count>(each)) {}
  DEVICE Vector<T, N> elements() const { return bit_cast<Vector<T, N>>(words); }
};

// The vector at `address` if it is `wanted`, else the word `other`, repeated. A constant there compiles poorly.
template <int N, typename T, typename Filler>
DEVICE Vector<T, N> load_or(const T* address, bool wanted, Filler other) {
  Words<T, N> result(other);
  using Word = typename Words<T, N>::Word;
  if (wanted) result.words = load_vector<Words<T, N>::count>(reinterpret_cast<const Word*>(address));
  return result.elements();
}
