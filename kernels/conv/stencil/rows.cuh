// Rows of a tile in shared memory, as the type of the sums in registers.
#pragma once

#include "conv/stencil/staged.cuh"
#include "generated.cuh"
#include "ptx/packed.cuh"
#include "ptx/shared.cuh"

using Sum = Config::Accumulator;

// `load_vector` from shared memory.
template <int N, typename T> DEVICE Vector<T, N> load_shared(const T* address) {
  using Word = typename Access<alignof(Vector<T, N>)>::Type;
  constexpr int count = N * sizeof(T) / sizeof(Word);
  Vector<Word, count> words;
#pragma unroll
  for (int i = 0; i < count; ++i) words.at[i] = ptx::load_shared_word<Word>(reinterpret_cast<const Word*>(address) + i);
  return bit_cast<Vector<T, N>>(words);
}

template <typename T>
constexpr bool is_small_integer = is_same<T, u8> || is_same<T, s8> || is_same<T, u16> || is_same<T, s16>;

// The same as `Sum`. For f32, an integer is put in the low bits of 2^23, as converting it takes the time of eight sums.
template <int N, typename T> DEVICE Vector<Sum, N> load_widened(s32 byte) {
  const auto values = load_shared<N>(reinterpret_cast<const T*>(memory + byte));
  if constexpr (is_same<Sum, f32> && is_small_integer<T> && (N & (N - 1)) == 0) {
    constexpr int size = sizeof(T), in_word = N * size < 4 ? N : 4 / size;
    constexpr u32 sign = T(-1) < 0 ? 1u << (8 * size - 1) : 0, signs = sign * (size == 1 ? 0x01010101 : 0x10001);
    const auto words = bit_cast<Vector<typename Access<in_word * size>::Type, N / in_word>>(values);
    Vector<Sum, N> result;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const u32 picks = size == 1 ? 0x7440 + i % in_word : 0x7410 + i % in_word * 0x22;
      const u32 bits = ptx::pick_bytes(words.at[i / in_word] ^ signs, 0x4B000000, picks);
      result.at[i] = __uint_as_float(bits) - (0x1p23f + sign);
    }
    return result;
  } else {
    return widen_all<Sum>(values);
  }
}

// A position of one channel in a tile.
template <typename Source> struct Cursor {
  const Source& source;
  s32 byte;
  Dhw position;

  DEVICE Cursor operator+(Dhw x) const {
    return {source, byte + source.offset_of(x), {position.d + x.d, position.h + x.h, position.w + x.w}};
  }
};

template <typename Source>
DEVICE Cursor<Source> cursor_at(const Source& source, s32 buffer, s32 image, s32 channel, Dhw x) {
  return {source, buffer + source.byte_of(image, channel, x), x};
}

// `Count` positions along W of `Lanes` channels in a staged tile.
template <int Count, int Lanes> struct Row {
  Sum at[Count][Lanes];

  // In a tile of planes, `first` is at a multiple of `Aligned` elements.
  template <int Aligned, typename Source> DEVICE void load(const Cursor<Source>& first) {
    using T = typename Source::Type;
    static_assert(Source::has_halo || Aligned == 1);
    if constexpr (Source::inner > 1) {
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        const auto values = load_widened<Lanes, T>(first.byte + i * Source::pixel_bytes);
#pragma unroll
        for (int lane = 0; lane < Lanes; ++lane) at[i][lane] = values.at[lane];
      }
    } else {
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) {
#pragma unroll
        for (int w = 0; w < Count; w += Aligned) {
          const Cursor<Source> from = first + Dhw{0, 0, w};
          const auto values = load_widened<Aligned, T>(from.byte + lane * first.source.plane_bytes);
#pragma unroll
          for (int i = 0; i < Aligned; ++i) {
            if (w + i < Count) at[w + i][lane] = values.at[i];
          }
          if constexpr (!Source::has_halo) at[w][lane] = first.source.masked(at[w][lane], from.position);
        }
      }
    }
  }
};
