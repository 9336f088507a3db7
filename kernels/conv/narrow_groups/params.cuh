// How the kernels for narrow groups see a problem. primdesc/ops/convolution/cuda/narrow_groups/ fills these structs.
#pragma once

#include "epilogue/operands.cuh"

// Along one axis, position `j` of the grid has `phases` outputs, and tap `k` adds the input at `j * step + offset(k)`
// to the one numbered `phase(k)`. Padding only shifts the images, so it changes no instruction.
template <int Taps, int Stride, int Dilation, bool Backward> struct Axis {
  static constexpr int taps = Taps;
  static constexpr int step = Backward ? 1 : Stride;
  static constexpr int phases = Backward ? Stride : 1;
  static constexpr int reach = (Taps - 1) * Dilation / phases;
  static constexpr int lag = reach / step;  // steps from the first input of a position to its last

  static DEVICE constexpr int offset(int k) { return Backward ? reach - k * Dilation / Stride : k * Dilation; }
  static DEVICE constexpr int phase(int k) { return k * Dilation % phases; }
};

// A channels-last tensor as one wide image, in which the images of the batch lie side by side, with gaps that serve
// both neighbours as padding. Narrow images therefore fill a product as wide ones do.
template <typename T> struct WideImage {
  struct Pixel { s32 image, x; };

  T* data;
  s64 image_stride;
  s64 row_stride;
  s32 pixel_stride;
  s32 images;
  s32 height;
  s32 width;
  s32 channels;
  s32 set_channels;
  s32 top;  // with `left`, where it starts in the first image
  s32 left;
  Divisor<s32> period;  // an image and its gap

  // A column before the first image gives a pixel that does not exist.
  DEVICE Pixel pixel(s32 column) const {
    const u32 from_first = min(u32(column + left), u32(images * period.value));
    return {period.quotient(from_first), period.remainder(from_first)};
  }
  DEVICE bool has(Pixel at) const { return (at.image < images) & (at.x < width); }
};

// A tile is some rows of one strip of the grid.
struct Strips {
  Divisor<s32> sets;
  Divisor<s32> strips;
  s32 tile_rows;
  s32 height;

  struct Tile { s32 strip, first_row, rows; };

  DEVICE Tile tile(s32 number) const {
    const s32 strip = strips.divmod(number);
    return {strip, number * tile_rows, min(tile_rows, height - number * tile_rows)};
  }
};

// A value for each channel, such as a bias, that a thread holds in registers. A load in each step would queue behind
// the copies that are on their way.
struct ElementWithHeld : Element { f32 held; };

struct Held {
  template <typename Math> DEVICE Math read(const ElementWithHeld& at) const { return at.held; }
};

// In elements, with the outputs and inputs of the pass. A flip makes the strides of the taps negative.
struct WeightsStrides { s32 first, group, output, input, h, w; };
