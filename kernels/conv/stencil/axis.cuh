// One axis of a stencil: what is compiled in, and how tiles are laid along it. See primdesc/ops/convolution/cuda/stencil/axes.py.
#pragma once

#include "common/tensor.cuh"

// A thread's patch has `Outputs` positions. Tap `k` of output `o` reads its input number
// (o * Step + k * Dilation + Shift) / Spread, where that is whole: `Spread` is the stride of a backward-data pass, so
// the terms that would multiply an inserted zero do not exist. The taps are taken `Chunk` at a time.
template <int Kernel, int Chunk, int Outputs, int Step, int Dilation, int Spread, int Shift> struct PatchAxis {
  static constexpr int kernel = Kernel, chunk = Chunk, outputs = Outputs, step = Step, spread = Spread;
  static constexpr int chunks = (Kernel + Chunk - 1) / Chunk;

  // How many inputs further the next patch and the next chunk start.
  static constexpr int advance = Outputs * Step / Spread, chunk_advance = Chunk * Dilation / Spread;
  static_assert(Outputs % Spread == 0 && (chunks == 1 || Chunk % Spread == 0));

  // The inputs that the first `taps` taps cover.
  static constexpr DEVICE int span(int taps) {
    return ((Outputs - 1) * Step + (taps - 1) * Dilation + Shift) / Spread + 1;
  }

  // -1 if there is none.
  static constexpr DEVICE int input(int output, int tap) {
    const int spread_out = output * Step + tap * Dilation + Shift;
    return spread_out % Spread ? -1 : spread_out / Spread;
  }

  // The one of the first `taps` by which `output` reads `input`, or -1.
  static constexpr DEVICE int tap(int input, int output, int taps) {
    const int reach = input * Spread - output * Step - Shift;
    return reach >= 0 && reach % Dilation == 0 && reach / Dilation < taps ? reach / Dilation : -1;
  }
};

// A tile takes every `spacing`-th position. That makes a dilated filter a dense one, on each of `spacing` lattices.
struct TileAxis {
  Divisor<s32> tiles, spacing;
  Divisor<s32> patches;  // in a tile
  s32 first, end;        // of the outputs to be computed
  s32 first_input;

  // Splits a tile's number along this axis off `number`, and gives the distance of its first output from `first`.
  template <typename Axis> DEVICE s32 take_tile(s32& number) const {
    s32 tile = tiles.divmod(number);
    const s32 lattice = spacing.divmod(tile);
    return lattice + tile * patches.value * Axis::outputs * spacing.value;
  }

  // How many outputs there are from `position` on.
  DEVICE s32 outputs_from(s32 position) const { return position < end ? spacing.quotient(end - position - 1) + 1 : 0; }
};
