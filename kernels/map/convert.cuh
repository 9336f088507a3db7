// Turns a vector of the input into one of the output, through the expression.
//
// Config  In, Out, Math, keeps_bits (no conversion), operands (how many vary), reads_output (as an operand)
// Params  input, output, and what `evaluate` reads
#pragma once

#include "generated.cuh"

using In = Config::In;
using Out = Config::Out;

// What the operands of the expression know of an element.
struct At {
  u32 operand_offsets[Config::operands ? Config::operands : 1];
  Out old;
};

// `locate(i)` gives the `At` of element `i`.
template <int N, typename Locate>
DEVICE Vector<Out, N> converted(const Params& p, const Vector<In, N>& values, Locate locate) {
  if constexpr (Config::keeps_bits) {
    return bit_cast<Vector<Out, N>>(values);
  } else {
    const auto x = widen_all<Config::Math>(values);
    return narrow_all<Out, false>(vector_of<N>([&](int i) { return evaluate(p, x.at[i], locate(i)); }));
  }
}
