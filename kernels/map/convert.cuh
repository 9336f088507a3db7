// Turns a vector of each source into one of each output, through the expression.
//
// Config  Out, Math, keeps_bits (no conversion), sources, stores (the expression's own outputs),
//         raw (the source that is the expression's value 0)
// Params  input (the first source), output, the `Operand`s that the generated `with_sources` passes to a function and
//         that `for_each_store` visits, and what `evaluate` reads
#pragma once

#include "generated.cuh"

using Out = Config::Out;
using Math = Config::Math;

// The type of an operand's elements.
template <typename Member> using Element = typename Member::Type;

// What the loads and stores of the expression know of an element.
struct At {
  Math sources[Config::sources];
  Math* stored;
};

template <int N> struct Results {
  Vector<Out, N> output;
  Vector<Math, N> stored[Config::stores ? Config::stores : 1];
};

template <int N, typename... T> DEVICE Results<N> converted(const Params& p, const Vector<T, N>&... sources) {
  Results<N> results;
  if constexpr (Config::keeps_bits) {
    results.output = bit_cast<Vector<Out, N>>(sources...);
  } else {
    const Vector<Math, N> wide[] = {widen_all<Math>(sources)...};
    Vector<Math, N> output;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      Math stored[Config::stores + 1];
      At at{{}, stored};
#pragma unroll
      for (int source = 0; source < Config::sources; ++source) at.sources[source] = wide[source].at[i];
      output.at[i] = evaluate(p, at.sources[Config::raw], at);
#pragma unroll
      for (int store = 0; store != Config::stores; ++store) results.stored[store].at[i] = stored[store];
    }
    results.output = narrow_all<Out, false>(output);
  }
  return results;
}
