// The result of some elements of a row, and how two such results become one.
#pragma once

#include "common/functions.cuh"

enum class Combine { add, mul, max, min };

template <typename Value> struct Partial {
  Value value;
  s64 position;  // of an extremum in its row
};

// Integers wrap around. An extremum of floats is NaN if either is.
template <Combine How, typename Value> DEVICE Value combined(Value a, Value b) {
  if constexpr (is_same<Value, s64>) {
    if constexpr (How == Combine::add) return u64(a) + u64(b);
    else if constexpr (How == Combine::mul) return u64(a) * u64(b);
    else return How == Combine::max ? max(a, b) : min(a, b);
  } else {
    if constexpr (How == Combine::add) return a + b;
    else if constexpr (How == Combine::mul) return a * b;
    else return How == Combine::max ? op::larger(a, b) : op::smaller(a, b);
  }
}

// With `HasPosition`, the earlier of two equal extrema wins, and NaN beats every number.
template <Combine How, bool HasPosition, typename Value>
DEVICE Partial<Value> merged(Partial<Value> a, Partial<Value> b) {
  const Value value = combined<How>(a.value, b.value);
  if constexpr (HasPosition) {
    const bool a_holds_it = a.value == value || a.value != a.value;
    const bool b_holds_it = b.value == value || b.value != b.value;
    return {value, b_holds_it && (!a_holds_it || b.position < a.position) ? b.position : a.position};
  } else {
    return {value, 0};
  }
}
