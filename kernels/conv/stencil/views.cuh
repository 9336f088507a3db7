// The tensors that a stencil's threads reach in global memory. primdesc/ops/convolution/cuda/stencil/views.py fills these structs.
#pragma once

#include "common/tensor.cuh"
#include "common/vector.cuh"

// One element of a patch. The patch has `count` positions inside the tensor, and `offset` may be past them.
struct PatchElement {
  Index<5> corner;
  Dhw count, offset;
  int lane;
};

// The output, or the operand of a step. An access moves `Lanes` channels or `Columns` positions along W.
template <typename TensorType, int Lanes, int Columns, bool PerPixel> struct PatchView {
  using Type = typename TensorType::Type;
  static constexpr int lanes = Lanes, columns = Columns;

  TensorType tensor;
  Dhw pitches;  // from one position of a patch to the next

  DEVICE Type* at(Index<5> corner, int lane, Dhw x) const {
    corner[1] += lane;
    if constexpr (!PerPixel) return &tensor[{corner[0], corner[1], 0, 0, 0}];
    else return &tensor[corner] + (x.d * pitches.d + x.h * pitches.h) + s64(x.w) * pitches.w;
  }

  // The elements of one vector ask for the same load, which the compiler makes once. So that no load needs a branch,
  // a position past the end reads the patch's last one.
  template <typename Math> DEVICE Math read(const PatchElement& e) const {
    const auto inside = [](s32 x, s32 last) { return x ? min(x, last) : 0; };
    const Dhw x = {inside(e.offset.d, e.count.d - 1), inside(e.offset.h, e.count.h - 1),
                   inside(e.offset.w / Columns * Columns, e.count.w - Columns)};
    const auto values = load_vector<Lanes * Columns>(at(e.corner, e.lane / Lanes * Lanes, x));
    return widen_all<Math>(values).at[e.lane % Lanes + e.offset.w % Columns];
  }
};

// Weights or their gradient, as (group, output, input) of this pass, with the taps in the order of the stencil.
template <typename TensorType> struct Filters {
  using Type = typename TensorType::Type;

  TensorType tensor;
  s32 group_steps[3];  // how far that index moves from one group to the next
  s32 first_tap;
  Dhw pitches;

  DEVICE Type* at(u32 group, u32 output, u32 input, Dhw tap) const {
    return &tensor[{group * group_steps[0], group * group_steps[1] + output, group * group_steps[2] + input}] +
           (first_tap + offset(tap));
  }
  DEVICE s32 offset(Dhw tap) const { return tap.d * pitches.d + tap.h * pitches.h + tap.w * pitches.w; }
};
