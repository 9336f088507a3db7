// What a window is reduced to, for several lanes at once. Each kind takes in later taps with `merge`, if they
// are `usable`.
//
// Config  algorithm, backward, has_workspace, Math (f32 or f64; s64 for a maximum of integers, which needs no sum)
#pragma once

#include "generated.cuh"
#include "ptx/packed.cuh"

using Math = Config::Math;

constexpr bool is_max = Config::algorithm == Pooling::max;

DEVICE Math multiply_add(Math a, Math b, Math c) {
  if constexpr (is_same<Math, f32>) return fmaf(a, b, c);
  else return fma(f64(a), f64(b), f64(c));
}

// The maximum, and the number of the tap that holds it.
template <int Lanes> struct Maximum {
  Vector<Math, Lanes> value;
  Vector<u32, Lanes> tap;

  DEVICE Vector<Math, Lanes> values() const { return value; }
  DEVICE u32 tap_of(int lane) const { return tap.at[lane]; }

  // The taps of `later` are numbered from `first_tap`.
  DEVICE void merge(const Maximum& later, u32 first_tap, bool usable) {
#pragma unroll
    for (int i = 0; i < Lanes; ++i) {
      if constexpr (is_same<Math, f32> && !Config::has_workspace) {
        // Which NaN wins does not show, so one comparison will do. It keeps the first of 0 and -0.
        const bool differs = usable & (later.value.at[i] != value.at[i]);
        value.at[i] = differs ? ptx::max_or_nan(value.at[i], later.value.at[i]) : value.at[i];
      } else {
        const bool wins = usable & beats(later.value.at[i], value.at[i]);
        tap.at[i] = wins ? later.tap.at[i] + first_tap : tap.at[i];
        value.at[i] = wins ? later.value.at[i] : value.at[i];
      }
    }
  }

  DEVICE void set_tap_where_equal(const Maximum& other, u32 new_tap) {
#pragma unroll
    for (int i = 0; i < Lanes; ++i) tap.at[i] = value.at[i] == other.value.at[i] ? new_tap : tap.at[i];
  }
};

// A `Maximum` of 16-bit floats that are not widened, two lanes to a register. It needs fewer than 65536 taps.
template <typename T, int Lanes> struct PairedMaximum {
  using Pairs = Vector<u32, Lanes / 2>;
  Pairs value;
  Pairs tap;

  DEVICE Vector<Math, Lanes> values() const { return widen_all<Math>(bit_cast<Vector<T, Lanes>>(value)); }
  DEVICE u32 tap_of(int lane) const { return tap.at[lane / 2] >> lane % 2 * 16 & 0xFFFF; }

  DEVICE void merge(const PairedMaximum& later, u32 first_tap, bool usable) {
#pragma unroll
    for (int i = 0; i < Lanes / 2; ++i) {
      const u32 earlier = value.at[i];
      const u32 is_nan = ~ptx::pairs_equal<T>(later.value.at[i], later.value.at[i]);
      const u32 wins = (ptx::pairs_greater<T>(later.value.at[i], earlier) | is_nan) & -u32(usable);
      tap.at[i] = select(wins, later.tap.at[i] + first_tap * 0x10001, tap.at[i]);
      value.at[i] = select(wins, later.value.at[i], earlier);
    }
  }

  DEVICE void set_tap_where_equal(const PairedMaximum& other, u32 new_tap) {
#pragma unroll
    for (int i = 0; i < Lanes / 2; ++i) {
      tap.at[i] = select(ptx::pairs_equal<T>(value.at[i], other.value.at[i]), new_tap * 0x10001, tap.at[i]);
    }
  }

  static DEVICE u32 select(u32 mask, u32 ones, u32 zeros) { return (ones & mask) | (zeros & ~mask); }
};

template <typename T> constexpr bool may_overflow_sum = is_same<Math, f32> && (is_same<T, f32> || is_same<T, bf16>);

// The power of two by which `count` values of type T are multiplied, so that their sum in f32 cannot overflow.
template <typename T> DEVICE Math scale_of_terms(u32 count) {
  if (!may_overflow_sum<T>) return 1;
  return __uint_as_float(0x7F000000 - (__float_as_uint(f32(2 * count - 1)) & 0x7F800000));  // at most 1 / count
}

template <int Lanes> struct Sum {
  Vector<Math, Lanes> value;

  DEVICE Vector<Math, Lanes> values() const { return value; }

  DEVICE void merge(const Sum& later, u32, bool usable) {
#pragma unroll
    for (int i = 0; i < Lanes; ++i) value.at[i] = usable ? value.at[i] + later.value.at[i] : value.at[i];
  }

  // Values that are yet to be scaled. A multiply-add does that in the time of the addition alone.
  struct Terms {
    Vector<Math, Lanes> value;
    Math scale;

    DEVICE operator Sum() const { return {vector_of<Lanes>([&](int i) { return value.at[i] * scale; })}; }
  };

  DEVICE void merge(const Terms& later, u32, bool usable) {
#pragma unroll
    for (int i = 0; i < Lanes; ++i) {
      value.at[i] = usable ? multiply_add(later.value.at[i], later.scale, value.at[i]) : value.at[i];
    }
  }
};

// Divides by a count in two instructions, with 1/count in two parts that together are good to 41 bits in f32, and 72
// in f64. So the mean of equal values is that value, and a tie stays a tie. Both parts are positive, or infinity would
// become NaN.
struct Reciprocal {
  Math high;
  Math low;

  DEVICE explicit Reciprocal(Math count) : high(__fdividef(1 - 0x1p-21f, count)) {
    const Math e = multiply_add(-high, count, 1);  // 1/count is high * (1 + e + e^2 + e^3 + ...)
    low = high * (is_same<Math, f32> ? e : multiply_add(e, multiply_add(e, e, e), e));
  }

  DEVICE Math times(Math x) const { return multiply_add(x, high, x * low); }

  template <int Lanes> DEVICE Vector<Math, Lanes> times(Vector<Math, Lanes> x) const {
    return vector_of<Lanes>([&](int i) { return times(x.at[i]); });
  }
};
