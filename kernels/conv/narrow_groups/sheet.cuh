// How the kernels for narrow groups see a channels-last tensor: as a sheet, on which the images of the batch lie side
// by side, with gaps that serve both neighbours as padding. Narrow images therefore fill a product as wide ones do.
#pragma once

#include "epilogue/operands.cuh"

// Along one axis, position `j` of the grid has `phases` outputs, and tap `k` adds the input at `j * step + offset(k)`
// to the one numbered `phase(k)`. Padding only shifts the sheets, so it changes no instruction.
template <int Taps, int Stride, int Dilation, bool Backward> struct Slide {
  static constexpr int taps = Taps, step = Backward ? 1 : Stride, phases = Backward ? Stride : 1;
  static constexpr int reach = (Taps - 1) * Dilation / phases;
  static constexpr int lag = reach / step;  // steps from the first input of a position to its last

  static DEVICE constexpr int offset(int k) { return Backward ? reach - k * Dilation / Stride : k * Dilation; }
  static DEVICE constexpr int phase(int k) { return k * Dilation % phases; }
};

template <typename T> struct Sheet {
  struct Pixel { s32 image, x; };

  T* data;
  s64 image_stride, row_stride;
  s32 pixel_stride, images, height, width, channels, set_channels;
  s32 top, left;        // where the sheet starts in the first image
  Divisor<s32> period;  // an image and its gap

  // Before the first image, it is one that does not exist.
  DEVICE Pixel pixel(s32 column) const {
    const u32 from_first = min(u32(column + left), u32(images * period.value));
    return {period.quotient(from_first), period.remainder(from_first)};
  }
  DEVICE bool has(Pixel at) const { return (at.image < images) & (at.x < width); }
};

// A tile is some rows of one strip of the grid.
struct Strips {
  Divisor<s32> sets, strips;
  s32 tile_rows, height;

  struct Tile { s32 strip, first_row, rows; };

  DEVICE Tile tile(s32 number) const {
    const s32 strip = strips.divmod(number), first_row = number * tile_rows;
    return {strip, first_row, min(tile_rows, height - first_row)};
  }
};

// A value for each channel, such as a bias, that a thread holds in registers. A load in each step would queue behind
// the copies that are on their way.
struct ElementWithHeld : Element { f32 held; };

struct Held {
  template <typename Math> DEVICE Math read(const ElementWithHeld& at) const { return at.held; }
};

// Steps through the weights, in elements. A flip makes those of the taps negative.
struct WeightsSteps { s32 first, group, output, input, down, across; };
