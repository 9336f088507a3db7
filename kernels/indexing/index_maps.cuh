// The index maps of pad and gather, for map/direct.cu.
#pragma once

#include "common/tensor.cuh"

enum class PadMode { constant, reflect, replicate, circular, symmetric };

DEVICE s64 wrapped(s64 position, s64 period) {
  const s64 rest = position % period;
  return rest < 0 ? rest + period : rest;
}

// The index that a position outside an axis reads. The axis has at least one element.
template <PadMode Mode> DEVICE s64 border_source(s64 position, s64 length) {
  if (Mode == PadMode::replicate || length == 1) return position < 0 ? 0 : length - 1;
  if (Mode == PadMode::circular) return wrapped(position, length);
  const s64 period = Mode == PadMode::reflect ? 2 * length - 2 : 2 * length;
  const s64 phase = wrapped(position, period);
  return phase < length ? phase : period - phase - (Mode == PadMode::symmetric);
}

template <PadMode Mode, int Rank> struct Pad {
  Index<Rank> dims, before;  // of the input

  DEVICE bool find(const Index<Rank>& out, Index<Rank>& in) const {
#pragma unroll
    for (int axis = 0; axis < Rank; ++axis) {
      in[axis] = out[axis] - before[axis];
      if (in[axis] >= 0 && in[axis] < dims[axis]) continue;
      if (Mode == PadMode::constant) return false;
      in[axis] = border_source<Mode>(in[axis], dims[axis]);
    }
    return true;
  }
};

// In the output, the axes of `indices` stand in for `Axis`, which has `length` elements in the input.
template <typename Indices, int Axis> struct Gather {
  Indices indices;
  s64 length;

  template <int OutRank, int InRank> DEVICE bool find(const Index<OutRank>& out, Index<InRank>& in) const {
    constexpr int index_rank = OutRank - InRank + 1;
    Index<index_rank> at;
#pragma unroll
    for (int axis = 0; axis < index_rank; ++axis) at[axis] = out[Axis + axis];
#pragma unroll
    for (int axis = 0; axis < InRank; ++axis) in[axis] = out[axis < Axis ? axis : axis + index_rank - 1];
    const s64 index = indices[at];
    in[Axis] = index < 0 ? index + length : index;
    return index >= -length && index < length;
  }
};
