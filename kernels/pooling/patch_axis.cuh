// One axis of a patch, whose outputs load what they share once. primdesc/ops/pooling/cuda/patches.py mirrors it.
#pragma once

#include "common/types.cuh"

// Patch number `q` has the outputs from q * Outputs on, and reads every `Step`th of the `Span` inputs from
// first_input(q) on. Backward, the inputs are positions of dst and the outputs are positions of src.
// No window starts more than `Pad` before src, or ends more than `Overhang` after it.
template <bool Backward, int Kernel, int Stride, int Dilation, int Pad, int Overhang, int Outputs, int Span, int Step,
          bool Unrolled>
struct PatchAxis {
  static constexpr int kernel = Kernel;
  static constexpr int pad = Pad;
  static constexpr int outputs = Outputs;
  static constexpr int span = Span;
  static constexpr int step = Step;
  static constexpr int extent = (Kernel - 1) * Dilation + 1;
  static constexpr bool unrolled = Unrolled;
  static constexpr int unroll = Unrolled ? Span : 1;

  static DEVICE s32 first_input(s32 q) {
    return Backward ? (q * Outputs + Pad - phase(q)) / Stride : q * Outputs * Stride - Pad;
  }

  // The tap that joins an input and an output, both counted within patch `q`, or -1. In unrolled loops it is a
  // constant, unless the pass is backward and a patch is not a whole number of strides.
  static DEVICE s32 tap(s32 q, s32 input, s32 output) {
    const u32 distance = Backward ? phase(q) + output - input * Stride : input - output * Stride;
    return distance < extent && distance % Dilation == 0 ? s32(distance / Dilation) : -1;
  }

  static DEVICE bool is_always_inside(s32 tap) {
    return Unrolled && tap * Dilation >= Pad && tap * Dilation < extent - Overhang;
  }

  // How many taps of dst position `o` lie before src position `limit`.
  static DEVICE s32 taps_before(s32 o, s32 limit) {
    return min(s32(u32(max(limit + Pad - o * Stride + Dilation - 1, 0)) / Dilation), Kernel);
  }

  // Backward, the distance from the start of the first window that can reach the patch to its first output.
  static DEVICE s32 phase(s32 q) {
    constexpr u32 offset = Pad + extent * (Stride - 1);  // Pad - extent, modulo the stride
    return extent - Stride + s32((Outputs % Stride ? q * Outputs + offset : offset) % Stride);
  }
};
