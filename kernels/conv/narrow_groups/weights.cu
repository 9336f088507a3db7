// Backward-weights convolution with narrow groups, on tensor cores, with the sums in registers. Takes 2-D,
// channels-last f16 and bf16 whose pixels are 16-byte aligned, and pads with zeros.
//
// A block slides down strips of the wide image, for one set of whole groups. Each warp has the sums of 16 by 16 of its
// channels for all taps, and K is the pixels of a row. The last few rows of diff_dst stay in registers, so one read of
// a row of src serves all taps along H. At the end, the block writes its split of K for a second pass to add up, or
// the weights themselves if it is alone; what lies between the groups is dropped.
//
// The gaps of diff_dst are zeros that meet real pixels of src, so a sum that turns out NaN is repaired.
//
// Config   those of pipeline.cuh
//          Dst, vector_inputs            the type of `sums`, and how many are stored at once
// Params   those of pipeline.cuh and of conv/repair_weights.cuh
//          src, dst, tiles               wide images, and the tiles of a set
//          sums, splits, split_stride    where the sums go
//          squares                       for each warp, two bits for its outputs above two for its inputs, in sixteens
#include "conv/narrow_groups/pipeline.cuh"
#include "conv/repair_weights.cuh"
#include "ptx/mma.cuh"

using Rows = HaloRows<8>;
using Sums = f32[H::taps][W::taps][8];

constexpr int stage_bytes = Rows::stage_bytes + strip_pixels * slot_bytes;

// The first piece of the output and of the input channels of a warp, in its set.
struct Square { u32 outputs, inputs; };

// `gradients[age]` are those of the row of diff_dst that came `age` steps ago.
using Gradients = u32[H::lag + 1][Config::runs / 2][4];

DEVICE void take_gradients(Gradients& gradients, const char* stage, Square square) {
  const u32 lane = threadIdx.x % warp_size;
  const u32 slot = lane / 16 * 8 + lane % 8;
  const char* const first = stage + (slot * slot_bytes + piece_byte<1, 8>(slot, square.outputs + lane / 8 % 2));
  grow_older(gradients);
#pragma unroll
  for (int k = 0; k < Config::runs / 2; ++k) {
    ptx::load_fragment<true>(gradients[0][k], first + Rows::stage_bytes + 16 * k * slot_bytes);
  }
}

DEVICE void multiply(Sums& sums, const Gradients& gradients, const char* stage, Square square) {
#pragma unroll
  for (int number = 0; number < Config::runs / 2 * H::step * W::taps; ++number) {
    const int kw = number % W::taps;
    const int row = number / W::taps % H::step;
    const int k = number / W::taps / H::step;
    const char* const first = stage + Rows::byte_of(threadIdx.x % 16, kw, square.inputs + threadIdx.x / 16 % 2);
    u32 pixels[4];
    ptx::load_fragment<true>(pixels, first + row * halo_bytes + 16 * k * W::step * slot_bytes);
#pragma unroll
    for (int i = 0; i < 2 * H::taps; ++i) {  // each tap along H, for each half of the inputs
      const int offset = H::offset(i / 2);
      if (offset % H::step != row) continue;
      ptx::mma<Config::Input>(sums[i / 2][kw] + i % 2 * 4, gradients[offset / H::step][k], pixels + i % 2 * 2);
    }
  }
}

DEVICE void add_tile(const Params& p, Sums& sums, s32 set, Strips::Tile tile, Square square) {
  Rows rows(p.src, set, tile, 0);
  RowIterator<Config::Input, strip_pixels> diff_dst(p.dst, set, tile.strip * strip_pixels, tile.first_row);
  const auto load = [&](char* stage) {
    rows.load(stage);
    diff_dst.load<1, 8>(stage + Rows::stage_bytes, tile.first_row, tile.rows);
  };
  CopyRing<stage_bytes, decltype(load)> ring(load);

  Gradients gradients = {};
  s32 step = 0;
#pragma unroll 1
  for (; step < Rows::first_step(p.src, tile); ++step) take_gradients(gradients, ring.next(), square);
#pragma unroll 1
  for (; step < Rows::end_step(p.src, tile); ++step) {
    const char* const stage = ring.next();
    take_gradients(gradients, stage, square);
    multiply(sums, gradients, stage, square);
  }
  ptx::await_copy_groups<0>();
  __syncthreads();
}

// Where the block stores the sum for the first tap of a pair of channels, which count within their group.
DEVICE Config::Dst* first_tap(const Params& p, s32 split, s32 group, s32 output, s32 input) {
  const WeightsStrides& strides = p.weights_strides;
  const s32 offset = strides.first + group * strides.group + output * strides.output + input * strides.input;
  return p.sums + (split * p.split_stride + offset);
}

DEVICE s32 tap_offset(const Params& p, int kh, int kw) { return kh * p.weights_strides.h + kw * p.weights_strides.w; }

// A lane has eight pairs of channels for each tap. Returns whether one of the sums was NaN.
DEVICE bool store(const Params& p, const Sums& sums, s32 split, s32 set, Square square) {
  constexpr int width = Config::vector_inputs;
  bool met_nan = false;
#pragma unroll
  for (int i = 0; i < 8; i += width) {
    const s32 in_set = 8 * square.outputs + i / 2 % 2 * 8 + threadIdx.x % warp_size / 4;
    const s32 oc = set * p.dst.set_channels + in_set;
    const s32 ic = set * p.src.set_channels + 8 * square.inputs + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
    s32 group = oc;
    const s32 output = p.group_outputs.divmod(group);
    const s32 input = ic - group * p.group_inputs;
    const bool exists = in_set < p.dst.set_channels && oc < p.dst.channels && u32(input) < u32(p.group_inputs);
    Config::Dst* const first = first_tap(p, split, group, output, input);
    if (!exists) continue;
#pragma unroll
    for (int tap = 0; tap < taps; ++tap) {
      Vector<f32, width> own;
#pragma unroll
      for (int j = 0; j < width; ++j) own.at[j] = sums[tap / W::taps][tap % W::taps][i + j];
      met_nan |= is_nan(own.at[0]) | is_nan(own.at[width - 1]);
      store_vector(first + tap_offset(p, tap / W::taps, tap % W::taps), narrow_all<Config::Dst>(own));
    }
  }
  return met_nan;
}

DEVICE void repair_sums(const Params& p, bool met_nan, s32 split, s32 set) {
  const auto channels = [&](const auto& image) {
    return repair::Range{set * image.set_channels, min((set + 1) * image.set_channels, image.channels)};
  };
  const auto sum_at = [&](s32 oc, s32 ic, Dhw tap) {
    s32 group = oc;
    const s32 output = p.group_outputs.divmod(group);
    return first_tap(p, split, group, output, ic - group * p.group_inputs) + tap_offset(p, tap.h, tap.w);
  };
  const auto locate = [&](s32 number, u32 i, Index<5>& out) {
    const Strips::Tile tile = p.strips.tile(number);
    const auto pixel = p.dst.pixel(tile.strip * strip_pixels + i % strip_pixels);
    out = {pixel.image, 0, 0, tile.first_row + i / strip_pixels, pixel.x};
    return p.dst.has(pixel) && i / strip_pixels < tile.rows;
  };
  repair::stored_weights(p, met_nan, channels(p.dst), channels(p.src), sum_at,
                         {split, p.splits, p.tiles, p.strips.tile_rows * strip_pixels}, locate);
}

extern "C" __global__ void __launch_bounds__(Config::threads, Config::blocks_per_sm)
conv_narrow_groups_weights(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  s32 split = blockIdx.x;
  const s32 set = p.strips.sets.divmod(split);
  const u32 bits = u64(p.squares) >> threadIdx.x / warp_size * 4;
  const Square square = {bits / 4 % 4 * 2, bits % 4 * 2};
  Sums sums = {};
  for (s32 tile = split; tile < p.tiles; tile += p.splits) add_tile(p, sums, set, p.strips.tile(tile), square);
  repair_sums(p, store(p, sums, split, set, square), split, set);
}
