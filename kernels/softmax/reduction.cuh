// Softmax and log-softmax as a reduction of reduce/summary.cuh, which says what each name must do.
//
// Forward, `x` is src, the pivot is the maximum, and the sum is of exp(x - maximum). No maximum is below the lowest
// finite number, so a part that holds only -inf, or nothing, has the sum 0 and merges like any other. A whole row like
// that, or one that holds NaN or +inf, comes out as NaN. Backward, `x` is diff_dst, `y` is dst, and there is no pivot.
#pragma once

#include "common/convert.cuh"

// exp(x / 2). Squaring it keeps the subnormal results that the special-function unit would flush.
DEVICE f32 root_of_exp(f32 x) { return ptx::power_of_two(x * 0.72134752044448170368f); }
DEVICE f64 root_of_exp(f64 x) { return exp(x / 2); }

// A sum is 0, NaN, or from 1 to the length of its row, where the special-function unit is good to an ulp.
DEVICE f32 inverse(f32 sum) { return ptx::reciprocal(sum); }
DEVICE f64 inverse(f64 sum) { return 1 / sum; }

template <typename T, bool Backward, bool Log> struct Softmax {
  struct alignas(2 * sizeof(T)) Summary { T pivot, sum; };

  static constexpr bool has_pivot = !Backward;
  static constexpr bool pivot_is_maximum = true;

  static DEVICE Summary empty() { return {T(is_same<T, f32> ? -0x1.fffffep127 : -0x1.fffffffffffffp1023), 0}; }
  static DEVICE T neutral() { return Backward ? 0 : -infinity(); }
  static DEVICE T combine(T a, T b) { return fmax(a, b); }

  // Forward, it returns the square root of the term.
  static DEVICE T add(Summary& summary, T x, T y) {
    if constexpr (Backward) {
      summary.sum = Log ? summary.sum + x : fma(x, y, summary.sum);
      return 0;
    } else {
      const T root = root_of_exp(x - summary.pivot);
      summary.sum = fma(root, root, summary.sum);
      return root;
    }
  }

  static DEVICE T rebased(const Summary& summary, T maximum) {
    if (Backward) return summary.sum;
    const T root = root_of_exp(summary.pivot - maximum);
    return summary.sum * root * root;
  }

  struct Epilogue {
    T maximum, factor;

    Epilogue() = default;
    DEVICE explicit Epilogue(const Summary& row)
        : maximum(row.pivot), factor(Backward ? row.sum : Log ? log(row.sum) : inverse(row.sum)) {}

    DEVICE T of(T x, T y) const { return of(x, y, Backward || Log ? 0 : root_of_exp(x - maximum)); }

    DEVICE T of(T x, T y, T root) const {
      if (!Backward) return Log ? x - maximum - factor : root * factor * root;
      if (!Log) return y * (x - factor);
      const T root_of_dst = root_of_exp(y);
      return fma(root_of_dst * -factor, root_of_dst, x);
    }
  };
};
