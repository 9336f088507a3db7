// The types in the `Config` and `Params` of pooling, which primdesc/ops/pooling/cuda mirrors, and helpers for them.
#pragma once

#include "common/vector.cuh"
#include "common/window.cuh"

enum class Pooling { max, avg_include_padding, avg_exclude_padding };

// The maximum is the last NaN, else the first of the largest values.
template <typename T> DEVICE bool beats(T later, T earlier) { return (later > earlier) | (later != later); }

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

// One axis of a patch, whose outputs load what they share once.
// Patch number `q` has the outputs from q * Outputs on, and reads every `Step`th of the `Span` inputs from
// first_input(q) on. Backward, the inputs are positions of dst and the outputs are positions of src.
// No window starts more than `Pad` before src, or ends more than `Overhang` after it.
template <bool Backward, int Kernel, int Stride, int Dilation, int Pad, int Overhang, int Outputs, int Span, int Step,
          bool Unrolled>
struct PatchAxis {
  static constexpr int kernel = Kernel;
  static constexpr int pad = Pad;
  static constexpr int outputs = Outputs;
  static constexpr int span = Span;
  static constexpr int step = Step;
  static constexpr int extent = (Kernel - 1) * Dilation + 1;
  static constexpr bool unrolled = Unrolled;
  static constexpr int unroll = Unrolled ? Span : 1;

  static DEVICE s32 first_input(s32 q) {
    return Backward ? (q * Outputs + Pad - phase(q)) / Stride : q * Outputs * Stride - Pad;
  }

  // The tap that joins an input and an output, both counted within patch `q`, or -1. In unrolled loops it is a
  // constant, unless the pass is backward and a patch is not a whole number of strides.
  static DEVICE s32 tap(s32 q, s32 input, s32 output) {
    const u32 distance = Backward ? phase(q) + output - input * Stride : input - output * Stride;
    return distance < extent && distance % Dilation == 0 ? s32(distance / Dilation) : -1;
  }

  static DEVICE bool is_always_inside(s32 tap) {
    return Unrolled && tap * Dilation >= Pad && tap * Dilation < extent - Overhang;
  }

  // How many taps of dst position `o` lie before src position `limit`.
  static DEVICE s32 taps_before(s32 o, s32 limit) {
    return min(s32(u32(max(limit + Pad - o * Stride + Dilation - 1, 0)) / Dilation), Kernel);
  }

  // Backward, the distance from the start of the first window that can reach the patch to its first output.
  static DEVICE s32 phase(s32 q) {
    constexpr u32 offset = Pad + extent * (Stride - 1);  // Pad - extent, modulo the stride
    return extent - Stride + s32((Outputs % Stride ? q * Outputs + offset : offset) % Stride);
  }
};
