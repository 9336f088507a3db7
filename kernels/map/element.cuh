// Moving one element with no expression, as the kernels do that only pick elements.
//
// Config  Math, keeps_bits (no conversion)
#pragma once

#include "generated.cuh"

template <typename Out, typename In> DEVICE Out converted(In value) {
  if constexpr (Config::keeps_bits) return value;
  else return narrow<Out, false>(widen<Config::Math>(value));
}
