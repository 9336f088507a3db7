// How a result finds its element of the input: through a tensor of indices, or by one of the modes of padding.
#pragma once

#include "common/tensor.cuh"

enum class Rule { gather, constant, reflect, replicate, circular, symmetric };

DEVICE s64 wrapped(s64 position, s64 period) {
  const s64 rest = position % period;
  return rest < 0 ? rest + period : rest;
}

// The index that a position outside an axis reads. The axis has at least one element.
template <Rule Mode> DEVICE s64 border_source(s64 position, s64 length) {
  if (Mode == Rule::replicate || length == 1) return position < 0 ? 0 : length - 1;
  if (Mode == Rule::circular) return wrapped(position, length);
  const s64 period = Mode == Rule::reflect ? 2 * length - 2 : 2 * length;
  const s64 phase = wrapped(position, period);
  return phase < length ? phase : period - phase - (Mode == Rule::symmetric);
}
