// What the fast epilogues share. They apply the expression in registers, and store the results through shared memory a
// box at a time. A warp's share of a box is 16 pixels by `Config::box_channels`: a slab, or half of one.
//
// Config  box_channels, spare_channels   the width of a box, and what the last slab of each row lacks
//         prefetches                     whether an operand like the output comes to the buffers during the mainloop
//         ragged                         whether operands are read for channels that are no multiple of 8
#pragma once

#include "common/swizzle.cuh"
#include "common/vector.cuh"
#include "common/warp.cuh"
#include "epilogue/output.cuh"
#include "ptx/shared.cuh"

using Bits = Access<sizeof(Config::Dst)>::Type;
constexpr int box_channels = Config::box_channels;
constexpr int box_row_bytes = box_channels * sizeof(Config::Dst);

// A lane's share of a box: for each 8 channels, two of them in pixel lane/4, and the same two 8 pixels on.
using Fragment = Vector<Vector<Bits, 4>, box_channels / 8>;

// The boxes of a warp that has `Down` by `Across` slabs.
template <int Down, int Across> struct Boxes {
  static constexpr int columns = Across * slab_channels - Config::spare_channels;
  static constexpr int across = columns / box_channels;
  static constexpr int count = Down * across;
  using Sums = Config::Accumulator[Down][columns / 2];

  template <typename CornerOf> static DEVICE Corner corner(CornerOf corner_of, int box) {
    const int channel = box % across * box_channels;
    Corner corner = corner_of(box / across, channel / slab_channels);
    corner.channel += channel % slab_channels;
    return corner;
  }

  // Turns `fragment` from the prefetched operand, if there is one, into the results. Results beyond the output are
  // never stored, so their other operands are read from the nearest element inside it.
  template <typename CornerOf>
  static DEVICE void compute(const Params& p, Fragment& fragment, const Sums& sums, CornerOf corner_of, int box) {
    const Corner first = corner(corner_of, box);
    const int lane = lane_index();
    const int last = p.output.channels - 1;
    Index<5> pixels[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      p.output.locate(first.line, min(first.x + 8 * i + lane / 4, p.output.width - 1), 0, pixels[i]);
    }
#pragma unroll
    for (int eight = 0; eight < box_channels / 8; ++eight) {
      const s32 channel = first.channel + 8 * eight;
      const s64 pair = min(channel, last - 7) + lane % 4 * 2;
      Vector<Config::Math, 4> results;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        Element at = {pixels[i / 2], fragment.at[eight].at[i]};
        at.index[1] += Config::ragged ? min(channel + lane % 4 * 2 + i % 2, last) : pair + i % 2;
        results.at[i] = result_of(p, sums[box / across][box % across * box_channels / 2 + 4 * eight + i], at);
      }
      fragment.at[eight] = bit_cast<Vector<Bits, 4>>(narrow_all<Config::Dst>(results));
    }
  }
};

// Between a fragment and `buffer`, which has a swizzled row for each of the warp's pixels. If `Transposed`, it has a
// row for each channel instead, with the 64 pixels of a warpgroup.
template <bool Stores, bool Transposed = false> DEVICE void move_fragment(Fragment& fragment, char* buffer) {
  const u32 lane = lane_index();
  if constexpr (sizeof(Bits) == 2) {  // sixteen channels an instruction
    auto matrices = bit_cast<Vector<Vector<u32, 4>, sizeof(Fragment) / 16>>(fragment);
    const u32 first_channel = lane / 16 * 8 + lane % 8;
    const u32 pixels_piece = threadIdx.x / warp_size % 4 * 2 + lane / 8 % 2;
#pragma unroll
    for (int i = 0; i < box_channels / 16; ++i) {
      const u32 byte = Transposed ? swizzled<128>(first_channel, pixels_piece) + i * 16 * 128
                                  : swizzled<box_row_bytes>(lane % 16, 2 * i + lane / 16);
      if (Stores) ptx::store_matrices<Transposed>(ptx::shared_address(buffer) + byte, matrices.at[i].at);
      else ptx::load_matrices<Transposed>(matrices.at[i].at, ptx::shared_address(buffer) + byte);
    }
    fragment = bit_cast<Fragment>(matrices);
  } else {
    auto pairs = bit_cast<Vector<Vector<Bits, 2>, box_channels / 4>>(fragment);
#pragma unroll
    for (int i = 0; i < box_channels / 4; ++i) {
      const u32 byte = (i / 2 * 8 + lane % 4 * 2) * sizeof(Bits);
      const u32 pixel = i % 2 * 8 + lane / 4;
      Bits* const pair = reinterpret_cast<Bits*>(buffer + swizzled<box_row_bytes>(pixel, byte / 16) + byte % 16);
      if (Stores) store_vector(pair, pairs.at[i]);
      else pairs.at[i] = load_vector<2>(pair);
    }
    fragment = bit_cast<Fragment>(pairs);
  }
}
