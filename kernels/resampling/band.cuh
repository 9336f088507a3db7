// The part of an axis's matrix that takes a window of inputs to a group of neighbouring outputs. The weights differ
// from group to group, but where they may lie is known at compile time. primdesc/ops/resampling/cuda/band.py finds it.
#pragma once

#include "resampling/params.cuh"

template <int I> struct Nth {
  static constexpr int value = I;
};

// Calls `visit(Nth<i>{})` for each `i` below `N`, in order.
template <int N, typename Visit> DEVICE void for_each_nth(Visit visit) {
  if constexpr (N > 0) {
    for_each_nth<N - 1>(visit);
    visit(Nth<N - 1>{});
  }
}

constexpr int count_bits(u32 bits) { return bits ? 1 + count_bits(bits & bits - 1) : 0; }
constexpr int lowest_bit(u32 bits) { return bits ? count_bits((bits & 0 - bits) - 1) : -1; }

// The inputs that one output blends, a bit for each place in the window. The weight of a `Possible` one is not 0 in
// some group, and that of a `Certain` one in every group.
template <u32 Possible, u32 Certain> struct Taps {
  static constexpr u32 possible = Possible, certain = Certain;
};

// There is one `Taps` for each output of a group. Unless `Weighs`, every tap is certain and has a weight of 1.
template <bool Weighs, int Span, typename... Outputs> struct Band {
  static constexpr bool weighs = Weighs;
  static constexpr int span = Span;
  static constexpr int outputs = sizeof...(Outputs);
  static constexpr u32 used = (Outputs::possible | ...);
  static constexpr u32 possible[] = {Outputs::possible...};
  static constexpr u32 certain[] = {Outputs::certain...};

  static constexpr int taps_before(int output) {
    int count = 0, i = 0;
    ((count += i++ < output ? count_bits(Outputs::possible) : 0), ...);
    return count;
  }
};

// The weights of one axis, and how the input lies along it.
template <typename Math> struct BandTable {
  const Math* weights;  // of the possible taps: the first 16 bytes of every group, then the next 16, and so on
  s32 groups, input_size, input_stride_bytes;
};

// One group's weights, in registers. If it `Picks`, each output has one weight of 1, and keeps its input's bits.
template <typename Band, typename Math, bool Picks> struct Blender {
  static constexpr int per_word = sizeof(uint4) / sizeof(Math);
  static constexpr int words = Band::taps_before(Band::outputs) / per_word + 1;

  Vector<Math, per_word> weights[words];

  DEVICE Blender(const BandTable<Math>& table, s32 group) {
    for_each_nth<words>([&](auto nth) {
      constexpr int word = decltype(nth)::value;
      if constexpr (Band::weighs && word * per_word < Band::taps_before(Band::outputs)) {
        const Math* const address = ptx::advance(table.weights, word * table.groups + group, sizeof(uint4));
        weights[word] = load_vector<per_word>(address);
      }
    });
  }

  // Returns output `Output` of the group, for each of `N` windows. `input(Nth<place>{})` is a vector of `N`.
  template <int Output, int N, typename Read> DEVICE Vector<Math, N> blend(Read input) const {
    constexpr u32 possible = Band::possible[Output], certain = Band::certain[Output];
    constexpr int leading = lowest_bit(Picks ? possible : certain);  // a tap that needs neither a test nor a sum
    Vector<Math, N> sum = {};
    const auto add = [&](auto nth) {
      constexpr int place = decltype(nth)::value;
      constexpr int slot = Band::taps_before(Output) + count_bits(possible & (1u << place) - 1);
      const Math weight = Band::weighs ? weights[slot / per_word].at[slot % per_word] : 1;
      const Vector<Math, N> x = input(nth);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if constexpr (Picks) sum.at[i] = place == leading || weight != 0 ? x.at[i] : sum.at[i];
        else if constexpr (place == leading) sum.at[i] = weight * x.at[i];
        else if constexpr (certain >> place & 1) sum.at[i] = fma(weight, x.at[i], sum.at[i]);
        else sum.at[i] = add_tap(sum.at[i], weight, x.at[i]);
      }
    };
    if constexpr (leading >= 0) add(Nth<leading>{});
    for_each_nth<Band::span>([&](auto nth) {
      constexpr int place = decltype(nth)::value;
      if constexpr (place != leading && (possible >> place & 1)) add(nth);
    });
    return sum;
  }
};
