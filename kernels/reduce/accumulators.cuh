// What reduce/totals.cu keeps of a part of a row.
//
// A summary has `empty()`, `merged_with(other)` and `total<Number>()`. An accumulator makes a thread's summary:
//   Terms, Summary           what one element gives, and what it returns
//   start(element)           is given the address of an element of the row, as a rule the thread's first
//   add(terms, position)     positions ascend
//   summary(count)           after `count` calls of `add`
#pragma once

#include "common/vector.cuh"
#include "reduce/partial.cuh"

template <Combine How, typename Value> DEVICE Value neutral() {
  if constexpr (How == Combine::add || How == Combine::mul) return How == Combine::mul;
  else if constexpr (is_same<Value, s64>) return How == Combine::max ? -0x7FFFFFFFFFFFFFFF - 1 : 0x7FFFFFFFFFFFFFFF;
  else return How == Combine::max ? -infinity() : infinity();
}

// `N` sums, products or extrema.
template <Combine How, typename Value, int N> struct Combined {
  Value values[N];

  static DEVICE Combined empty() { return bit_cast<Combined>(repeated<N>(neutral<How, Value>())); }
  DEVICE Combined merged_with(const Combined& other) const {
    return bit_cast<Combined>(vector_of<N>([&](int i) { return combined<How>(values[i], other.values[i]); }));
  }
  template <int Number> DEVICE Value total() const { return values[Number]; }
};

// An extremum and its first position. A part that holds nothing but the neutral value has position 0, which is right
// if the whole row is like that, and is otherwise dropped.
template <Combine How, typename Value> struct Extremum {
  Value value;
  s32 position;

  static DEVICE Extremum empty() { return {neutral<How, Value>(), 0}; }
  DEVICE Extremum merged_with(const Extremum& other) const {
    const auto both = merged<How, true, Value>({value, position}, {other.value, other.position});
    return {both.value, s32(both.position)};
  }
  template <int Number> DEVICE auto total() const {
    if constexpr (Number == 0) return value;
    else return position;
  }
};

DEVICE f32 reciprocal_of(f32 count) { return ptx::reciprocal(fmax(count, 1.0f)); }
DEVICE f64 reciprocal_of(f64 count) { return 1 / fmax(count, 1.0); }

// The mean is `pivot + sum / count`, which is exact where all elements are equal, and loses nothing to a large offset.
// `squares` sums the squared distances from the mean, and merges by the rule of Chan, Golub and LeVeque.
template <typename Value> struct alignas(16) Moments {
  Value pivot, sum, squares, count;

  static DEVICE Moments empty() { return {}; }
  DEVICE Moments merged_with(const Moments& other) const {
    const Value base = count == 0 ? other.pivot : pivot;
    const Value apart = other.pivot - base;
    const Value distance = apart + (other.sum * reciprocal_of(other.count) - sum * reciprocal_of(count));
    const Value both = count + other.count;
    const Value weight = count * reciprocal_of(both) * other.count;
    const Value all_squares = fma(distance * weight, distance, squares + other.squares);
    return {base, sum + fma(apart, other.count, other.sum), all_squares, both};
  }
  template <int Number> DEVICE Value total() const { return bit_cast<Vector<Value, 4>>(*this).at[Number]; }
};

// For elements that are summaries themselves.
template <typename Part> struct Merging {
  using Terms = Part;
  using Summary = Part;

  Part so_far;

  DEVICE void start(const void*) { so_far = Part::empty(); }
  DEVICE void add(const Part& part, s32) { so_far = so_far.merged_with(part); }
  DEVICE Part summary(int) const { return so_far; }
};

template <Combine How, typename Value> struct Searching {
  using Terms = Value;
  using Summary = Extremum<How, Value>;

  Summary best;

  DEVICE void start(const void*) { best = Summary::empty(); }
  DEVICE void add(Value x, s32 position) {
    const bool is_better = !(How == Combine::max ? x <= best.value : x >= best.value) & (best.value == best.value);
    best = {is_better ? x : best.value, is_better ? position : best.position};
  }
  DEVICE Summary summary(int) const { return best; }
};

// Sums the distances from one of the thread's own elements, so that a large mean does not cancel the variance.
template <typename Value> struct Centring {
  using Terms = Value;
  using Summary = Moments<Value>;

  Value pivot, sum, squares;

  template <typename T> DEVICE void start(const T* element) { *this = {widen<Value>(*element), 0, 0}; }
  DEVICE void add(Value x, s32) {
    const Value distance = x - pivot;
    sum += distance;
    squares = fma(distance, distance, squares);
  }
  DEVICE Summary summary(int count) const {
    const Value centred = fma(-sum * reciprocal_of(Value(count)), sum, squares);
    return {pivot, sum, op::larger(centred, Value(0)), Value(count)};
  }
};

// The member of `Params` through which the expression of a result reads one total of its row's summary.
template <int Number> struct RowTotal {
  template <typename Math, typename At> DEVICE Math read(const At& at) const {
    return at.summary.template total<Number>();
  }
};
