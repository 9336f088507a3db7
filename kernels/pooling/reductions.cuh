// What a window is reduced to, for several lanes at once. Each kind takes in later taps with `merge`, if they
// are `usable`.
#pragma once

#include "pooling/view.cuh"
#include "ptx/packed.cuh"

// The maximum is the last NaN, else the first of the largest values.
DEVICE bool beats(f32 later, f32 earlier) { return (later > earlier) | (later != later); }

// The maximum, and the number of the tap that holds it.
template <int Lanes> struct Maximum {
  Vector<f32, Lanes> value;
  Vector<u32, Lanes> tap;

  DEVICE Vector<f32, Lanes> values() const { return value; }
  DEVICE u32 tap_of(int lane) const { return tap.at[lane]; }

  // The taps of `later` are numbered from `first_tap`.
  DEVICE void merge(const Maximum& later, u32 first_tap, bool usable) {
#pragma unroll
    for (int i = 0; i < Lanes; ++i) {
      const bool wins = usable & beats(later.value.at[i], value.at[i]);
      tap.at[i] = wins ? later.tap.at[i] + first_tap : tap.at[i];
      value.at[i] = wins ? later.value.at[i] : value.at[i];
    }
  }

  DEVICE void set_tap_where_equal(const Maximum& other, u32 new_tap) {
#pragma unroll
    for (int i = 0; i < Lanes; ++i) tap.at[i] = value.at[i] == other.value.at[i] ? new_tap : tap.at[i];
  }
};

// The same for 16-bit floats as they are, two lanes to a register, with fewer than 65536 taps.
template <typename T, int Lanes> struct PairedMaximum {
  using Pairs = Vector<u32, Lanes / 2>;
  Pairs value, tap;

  DEVICE Vector<f32, Lanes> values() const { return widen_all<f32>(bit_cast<Vector<T, Lanes>>(value)); }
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

template <typename T> constexpr bool may_overflow_sum = is_same<T, f32> || is_same<T, bf16>;

// The power of two by which `count` values of type T are multiplied, so that their sum in f32 cannot overflow.
template <typename T> DEVICE f32 scale_of_terms(u32 count) {
  if (!may_overflow_sum<T>) return 1;
  return __uint_as_float(0x7F000000 - (__float_as_uint(f32(2 * count - 1)) & 0x7F800000));  // at most 1 / count
}

template <int Lanes> struct Sum {
  Vector<f32, Lanes> value;

  DEVICE Vector<f32, Lanes> values() const { return value; }

  DEVICE void merge(const Sum& later, u32, bool usable) {
#pragma unroll
    for (int i = 0; i < Lanes; ++i) value.at[i] = usable ? value.at[i] + later.value.at[i] : value.at[i];
  }

  // Values that are yet to be scaled. A multiply-add does that in the time of the addition alone.
  struct Terms {
    Vector<f32, Lanes> value;
    f32 scale;

    DEVICE operator Sum() const {
      Sum sum;
#pragma unroll
      for (int i = 0; i < Lanes; ++i) sum.value.at[i] = value.at[i] * scale;
      return sum;
    }
  };

  DEVICE void merge(const Terms& later, u32, bool usable) {
#pragma unroll
    for (int i = 0; i < Lanes; ++i) {
      value.at[i] = usable ? fmaf(later.value.at[i], later.scale, value.at[i]) : value.at[i];
    }
  }
};

// Divides by a count in two instructions, with 1/count in two parts that are good to 41 bits together. So the mean of
// equal values is that value, and a tie stays a tie. Both parts are positive, or infinity would become NaN.
struct Reciprocal {
  f32 high, low;

  DEVICE explicit Reciprocal(f32 count) : high(__fdividef(1 - 0x1p-21f, count)), low(fmaf(-high, count, 1) * high) {}

  template <int Lanes> DEVICE Vector<f32, Lanes> times(Vector<f32, Lanes> x) const {
#pragma unroll
    for (int i = 0; i < Lanes; ++i) x.at[i] = fmaf(x.at[i], high, x.at[i] * low);
    return x;
  }
};
