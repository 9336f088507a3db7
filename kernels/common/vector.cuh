// Runs of neighbouring elements that are loaded, stored and converted together, and the sums that kernels keep.
#pragma once

#include "common/convert.cuh"
#include "ptx/packed.cuh"

// The largest power of two that divides `bytes`, up to the 16 that one instruction moves.
constexpr int access_bytes(int bytes) { return bytes % 16 ? bytes & -bytes : 16; }

template <typename T, int N> struct alignas(access_bytes(N * sizeof(T))) Vector {
  T at[N];
};

// The vector whose element `i` is `element(i)`.
template <int N, typename Element> DEVICE auto vector_of(Element element) {
  Vector<decltype(element(0)), N> result;
#pragma unroll
  for (int i = 0; i < N; ++i) result.at[i] = element(i);
  return result;
}

template <int N, typename T> DEVICE Vector<T, N> repeated(T x) { return vector_of<N>([&](int) { return x; }); }

// Reads the bytes of a value as another type, which costs no instruction.
template <typename To, typename From> DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// The built-in type that one access of `Bytes` moves. The compiler would split a struct into its members.
template <int Bytes> struct Access;
template <> struct Access<1> { using Type = u8; };
template <> struct Access<2> { using Type = u16; };
template <> struct Access<4> { using Type = u32; };
template <> struct Access<8> { using Type = uint2; };
template <> struct Access<16> { using Type = uint4; };

// A vector as the words that move it. Across a branch, the compiler would give each element a register of its own.
template <typename T, int N, int Bytes = alignof(Vector<T, N>)>
using WordsOf = Vector<typename Access<Bytes>::Type, N * sizeof(T) / Bytes>;

// `address`, in global or shared memory, must be aligned as the vector is.
template <int N, typename T> DEVICE WordsOf<T, N> load_words(const T* address) {
  using Word = typename Access<alignof(Vector<T, N>)>::Type;
  WordsOf<T, N> words;
#pragma unroll
  for (int i = 0; i < int(sizeof(words) / sizeof(Word)); ++i) words.at[i] = reinterpret_cast<const Word*>(address)[i];
  return words;
}

template <int N, typename T> DEVICE Vector<T, N> load_vector(const T* address) {
  return bit_cast<Vector<T, N>>(load_words<N>(address));
}

template <typename T, int N> DEVICE void store_vector(T* address, const Vector<T, N>& x) {
  using Word = typename Access<alignof(Vector<T, N>)>::Type;
  constexpr int count = N * sizeof(T) / sizeof(Word);
  const auto words = bit_cast<Vector<Word, count>>(x);
#pragma unroll
  for (int i = 0; i < count; ++i) reinterpret_cast<Word*>(address)[i] = words.at[i];
}

// One term of a sum of products on CUDA cores.
template <typename Sum> DEVICE Sum multiply_add(Sum a, Sum b, Sum sum) {
  if constexpr (is_same<Sum, s32>) return u32(a) * u32(b) + u32(sum);  // wraps
  else return fma(a, b, sum);
}

template <typename T, int N> DEVICE void add_to(Vector<T, N>& total, const Vector<T, N>& part) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if constexpr (is_same<T, s32>) total.at[i] = u32(total.at[i]) + u32(part.at[i]);  // wraps
    else total.at[i] += part.at[i];
  }
}

template <typename T> constexpr bool is_fp8 = is_same<T, f8_e4m3> || is_same<T, f8_e5m2>;

// Applies `widen` to each element.
template <typename Math, typename T, int N> DEVICE Vector<Math, N> widen_all(const Vector<T, N>& x) {
  Vector<Math, N> result;
  if constexpr (is_fp8<T> && ptx::converts_fp8 && N % 2 == 0) {
    const auto pairs = bit_cast<Vector<u16, N / 2>>(x);
    Vector<u32, N / 2> halves;
#pragma unroll
    for (int i = 0; i < N / 2; ++i) halves.at[i] = ptx::widen_fp8_pair<T>(pairs.at[i]);
    result = widen_all<Math>(bit_cast<Vector<f16, N>>(halves));
  } else if constexpr (is_same<T, bf16> && N % 2 == 0) {
    const auto pairs = bit_cast<Vector<u32, N / 2>>(x);
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      result.at[2 * i] = __uint_as_float(pairs.at[i] << 16);
      result.at[2 * i + 1] = __uint_as_float(pairs.at[i] & 0xFFFF0000);
    }
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) result.at[i] = widen<Math>(x.at[i]);
  }
  return result;
}

// Whether `x` rounds to more than the largest finite value. The tie goes to the even code: down in e4m3, up in e5m2.
template <typename T> DEVICE bool overflows_fp8(f32 x) {
  return is_same<T, f8_e4m3> ? fabs(x) > 464.0f : fabs(x) >= 61440.0f;
}

// Applies `narrow` to each element. Only the bits that spell a NaN may differ.
template <typename T, bool SaturateFp8 = true, typename Math, int N>
DEVICE Vector<T, N> narrow_all(const Vector<Math, N>& x) {
  constexpr bool in_pairs = is_same<Math, f32> && N % 2 == 0;
  if constexpr (in_pairs && (is_same<T, f16> || is_same<T, bf16>)) {
    Vector<u32, N / 2> pairs;
#pragma unroll
    for (int i = 0; i < N / 2; ++i) pairs.at[i] = ptx::round_pair<T>(x.at[2 * i], x.at[2 * i + 1]);
    return bit_cast<Vector<T, N>>(pairs);
  } else if constexpr (in_pairs && is_fp8<T> && ptx::converts_fp8) {
    Vector<u16, N / 2> pairs;
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      const f32 low = x.at[2 * i];
      const f32 high = x.at[2 * i + 1];
      pairs.at[i] = ptx::round_to_fp8_pair<T>(low, high);
      // The code after the largest finite one is the unsaturated result.
      if constexpr (!SaturateFp8) pairs.at[i] += overflows_fp8<T>(low) + (overflows_fp8<T>(high) << 8);
    }
    return bit_cast<Vector<T, N>>(pairs);
  } else if constexpr (in_pairs && N % 4 == 0 && (is_same<T, s8> || is_same<T, u8>)) {
    Vector<u32, N / 4> quads;
#pragma unroll
    for (int i = 0; i < N / 4; ++i) quads.at[i] = ptx::round_to_bytes<T>(&x.at[4 * i]);
    return bit_cast<Vector<T, N>>(quads);
  } else {
    Vector<T, N> result;
#pragma unroll
    for (int i = 0; i < N; ++i) result.at[i] = narrow<T, SaturateFp8>(x.at[i]);
    return result;
  }
}
