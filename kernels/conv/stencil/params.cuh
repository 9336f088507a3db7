// The types in the stencil kernels' Config and Params. primdesc/ops/convolution/cuda/stencil/launches.py fills them.
#pragma once

#include "common/tensor.cuh"
#include "common/vector.cuh"

// A thread's patch has `Outputs` positions along this axis. Tap `k` of output `o` reads its input number
// (o * Stride + k * Dilation + Shift) / Upsampling, where that is whole: `Upsampling` is the stride of a dgrad, so the
// terms that would multiply an inserted zero do not exist. The taps are unrolled `Chunk` at a time.
template <int Kernel, int Chunk, int Outputs, int Stride, int Dilation, int Upsampling, int Shift> struct PatchAxis {
  static constexpr int kernel = Kernel;
  static constexpr int chunk = Chunk;
  static constexpr int outputs = Outputs;
  static constexpr int upsampling = Upsampling;
  static constexpr int chunks = ceil_div(Kernel, Chunk);
  static constexpr int chunk_advance = Chunk * Dilation / Upsampling;  // the inputs from one chunk to the next
  static constexpr int advance = Outputs * Stride / Upsampling;        // and from one patch to the next
  static_assert(Outputs % Upsampling == 0 && (chunks == 1 || Chunk % Upsampling == 0));

  // How far the inputs move when the outputs move by `count`.
  static DEVICE s32 inputs_for(u32 count) { return count * Stride / Upsampling; }

  // How many inputs the first `taps` taps cover.
  static constexpr DEVICE int span(int taps) {
    return ((Outputs - 1) * Stride + (taps - 1) * Dilation + Shift) / Upsampling + 1;
  }

  // The input that a tap of an output reads, or -1.
  static constexpr DEVICE int input(int output, int tap) {
    const int upsampled = output * Stride + tap * Dilation + Shift;
    return upsampled % Upsampling ? -1 : upsampled / Upsampling;
  }

  // The one of the first `taps` by which `output` reads `input`, or -1.
  static constexpr DEVICE int tap(int input, int output, int taps) {
    const int reach = input * Upsampling - output * Stride - Shift;
    return reach >= 0 && reach % Dilation == 0 && reach / Dilation < taps ? reach / Dilation : -1;
  }
};

// A tile takes every `spacing`-th position. That makes a dilated filter a dense one, in each of `spacing` phases.
struct TileAxis {
  Divisor<s32> tiles, spacing;
  Divisor<s32> patches;  // in a tile
  s32 first, end;        // of the outputs to be computed
  s32 first_input;

  // Splits a tile's coordinate along this axis off `number`, and gives the distance of its first output from `first`.
  template <typename Axis> DEVICE s32 take_tile(s32& number) const {
    s32 tile = tiles.divmod(number);
    const s32 phase = spacing.divmod(tile);
    return phase + tile * patches.value * Axis::outputs * spacing.value;
  }

  // How many outputs of its phase there are from `position` on.
  DEVICE s32 outputs_from(s32 position) const { return position < end ? spacing.quotient(end - position - 1) + 1 : 0; }
};

// One element of a patch. The patch has `count` positions inside the tensor, and `offset` may be past them.
struct PatchElement {
  Index<5> corner;
  Dhw count, offset;
  int channel;
};

// The output, or an operand of the expression. An access moves `Channels` channels or `Columns` positions along W.
template <typename TensorType, int Channels, int Columns, bool PerPixel> struct PatchView {
  using Type = typename TensorType::Type;
  static constexpr int channels = Channels;
  static constexpr int columns = Columns;

  TensorType tensor;
  Dhw pitches;  // from one position of a patch to the next

  DEVICE Type* at(Index<5> corner, int channel, Dhw x) const {
    corner[1] += channel;
    if constexpr (!PerPixel) return &tensor[{corner[0], corner[1], 0, 0, 0}];
    else return &tensor[corner] + (x.d * pitches.d + x.h * pitches.h) + s64(x.w) * pitches.w;
  }

  // The elements of one vector ask for the same load, which the compiler makes once. So that no load needs a branch,
  // a position past the end reads the patch's last one.
  template <typename Math> DEVICE Math read(const PatchElement& e) const {
    const auto inside = [](s32 x, s32 last) { return x ? min(x, last) : 0; };
    const Dhw x = {inside(e.offset.d, e.count.d - 1), inside(e.offset.h, e.count.h - 1),
                   inside(e.offset.w / Columns * Columns, e.count.w - Columns)};
    const auto values = load_vector<Channels * Columns>(at(e.corner, e.channel / Channels * Channels, x));
    return widen_all<Math>(values).at[e.channel % Channels + e.offset.w % Columns];
  }
};

// Weights or their gradient, as (group, output, input) of this pass, with the taps in the order of the stencil.
template <typename TensorType> struct Filters {
  using Type = typename TensorType::Type;

  TensorType tensor;
  s32 group_steps[3];  // how far that index moves from one group to the next
  s32 first_tap;
  Dhw pitches;

  DEVICE s32 offset(Dhw tap) const { return tap.d * pitches.d + tap.h * pitches.h + tap.w * pitches.w; }
  DEVICE Type* at(u32 group, u32 output, u32 input, Dhw tap) const {
    return &tensor[{group * group_steps[0], group * group_steps[1] + output, group * group_steps[2] + input}] +
           (first_tap + offset(tap));
  }
};
