// Wgrad as a GEMM, on the mainloop of gemm/wgmma/mainloop.cuh:
//
//   diff_weights[oc, tap, ic] = sum over pixels of  diff_dst[pixel, oc] * src[pixel + offset(tap), ic]
//
// A is diff_dst, and B is src, which is unfolded as it is loaded. K is the pixels. B's columns come in slices of 64
// channels of one tap, so a tile may span several taps. Each group has its own tiles. There are few tiles and K is
// long, so K is split, over the blocks of a cluster or else into lines of partial sums.
//
// TMA loads a channels-last operand whose pixels are 16-byte aligned, and the producer warps copy any other. Where TMA
// loads both, auxiliary warps add up diff_bias from the stages of diff_dst, which spares a second pass over it.
//
// Expects 16-bit src and diff_dst.
//
// Config  Operand, spatial_rank                the inputs' type, and the spatial axes of src's im2col map
//         grouped, has_taps                    whether there are groups, and whether a copied src needs tap offsets
//         a_channels, b_channels               the channels of a slice that are loaded
// Params  grid, kernel, tap_count              the sizes of diff_dst and of the weights
//         lower, strides, dilations, flip      the window
//         tap_slices, slices                   the slices of columns in a tap, and in all
//         tiles_down, tiles_across, groups     the tiles
//         steps, splits, split_steps           K, in steps of 64 pixels
//         bias_partials, bias_stride           the partial sums of diff_bias
#include "gemm/wgmma/mainloop.cuh"

constexpr int a_slices = tile_m / 64;
constexpr int b_slices = tile_n / 64;

template <int Most, typename Visit> DEVICE void for_each_slice(s32 count, Visit visit) {
#pragma unroll
  for (int i = 0; i < Most; ++i) {
    if (i == 0 || i < count) visit(i);
  }
}

struct WeightsGemm {
  struct Work {
    s32 steps;
    s32 pixel;
    s32 oc;
    s32 slice;
    s32 group;
    s32 split;
  };

  // Splits vary slowest, so that SMs that run side by side read the same pixels.
  static DEVICE bool find(const Params& p, s32 wave, Work& work) {
    work.split = (wave * gridDim.x + blockIdx.x) / Config::cluster;
    work.slice = p.tiles_across.divmod(work.split) * b_slices;
    work.oc = p.tiles_down.divmod(work.split) * tile_m;
    work.group = Config::grouped ? p.groups.divmod(work.split) : 0;
    work.split = work.split * Config::cluster + blockIdx.x % Config::cluster;
    if (work.split >= p.splits) return false;
    work.pixel = work.split * p.split_steps * Config::tile_k;
    work.steps = max(min(p.steps - work.split * p.split_steps, p.split_steps), 0);
    return true;
  }

  static DEVICE bool is_short(const Params&, const Work&, s32) { return false; }

  static DEVICE Dhw base_pixel(const Params& p, const Index<5>& at, Dhw offset) {
    return {s32(at[2]) * p.strides.d + offset.d, s32(at[3]) * p.strides.h + offset.h,
            s32(at[4]) * p.strides.w + offset.w};
  }

  // Slices beyond the weights are left out, and so are the channels of a slice that the copies need not reach: their
  // sums are never stored. `P` is `Params`, whose operands differ in type.
  template <typename P> static DEVICE void load(const P& p, const Work& work, char* memory, Stages& ring) {
    constexpr bool copies_a = !is_same<decltype(P::a), TensorMap>;
    constexpr bool copies_b = !is_same<decltype(P::b), TensorMap>;
    const s32 a_count = min(ceil_div(p.output.width - work.oc, 64), a_slices);
    const s32 b_count = min(p.slices - work.slice, b_slices);
    const s32 first_oc = work.group * p.output.width;
    const s32 first_ic = work.group * p.output.channels;
    s32 ic[b_slices];
    Dhw offsets[b_slices];
#pragma unroll
    for (int i = 0; i < b_slices; ++i) {
      s32 tap = min(work.slice + i, p.slices - 1);
      ic[i] = first_ic + p.tap_slices.divmod(tap) * 64;
      const Index<5> k = p.kernel.index(p.flip ? p.tap_count - 1 - tap : tap);
      offsets[i] = {s32(k[2]) * p.dilations.d, s32(k[3]) * p.dilations.h, s32(k[4]) * p.dilations.w};
    }

    s32 pixel = work.pixel;
#pragma unroll 1
    for (s32 step = 0; step < work.steps; ++step) {
      char* const a = memory + ring.stage() * stage_bytes;
      char* const b = a + a_bytes;
      const Index<5> first = p.grid.index(pixel);
      const Dhw base = base_pixel(p, first, p.lower);
      ring.wait_until_empty();
      if (issues_tma()) {
        ring.expect(64 * (!copies_a * a_count * Config::a_row_bytes + !copies_b * b_count * Config::b_row_bytes));
        if constexpr (!copies_a) for_each_slice<a_slices>(a_count, [&](int i) {
          const u32 to = ptx::shared_address(a + i * slice_bytes);
          ptx::load_box(to, p.a, ring.full(), first_oc + work.oc + 64 * i, pixel, 0);
        });
        if constexpr (!copies_b) for_each_slice<b_slices>(b_count, [&](int i) {
          const u32 to = ptx::shared_address(b + i * slice_bytes);
          ptx::load_im2col<Config::spatial_rank>(to, p.b, ring.full(), ic[i], first[0], base, offsets[i]);
        });
      }
      if constexpr (copies_a) {
        const Index<5> at = p.grid.index(pixel + p.a.own_pixel());
        const s32 own = p.a.offset_of(at[0], dhw_of(at));
        for_each_slice<a_slices>(a_count, [&](int i) {
          const s32 oc = first_oc + work.oc + 64 * i;
          p.a.template load<Config::a_channels, 128>(a + i * slice_bytes, own, oc, first_oc + p.output.width);
        });
      }
      if constexpr (copies_b) {
        const Index<5> at = p.grid.index(pixel + p.b.own_pixel());
        const Dhw from = base_pixel(p, at, p.lower);
        s32 own = p.b.offset_of(at[0], from);
        for_each_slice<b_slices>(b_count, [&](int i) {
          const Dhw by = offsets[i];
          if (Config::has_taps) own = p.b.offset_of(at[0], {from.d + by.d, from.h + by.h, from.w + by.w});
          p.b.template load<Config::b_channels, 128>(b + i * slice_bytes, own, ic[i], first_ic + p.output.channels);
        });
      }
      if (Config::copies) ring.expect_copies();
      pixel += Config::tile_k;
      ring.advance();
    }
  }

  static DEVICE Corner corner(const Params& p, const Work& work, int row, int column) {
    s32 tap = work.slice + column / 64;
    if (tap >= p.slices) return {0, p.output.width, 0};
    const s32 ic = p.tap_slices.divmod(tap) * 64;
    const s32 line = work.split / Config::cluster * p.tap_count + tap;
    return {ic, work.oc + row, Config::grouped ? line * p.groups.value + work.group : line};
  }

  // The tiles of a row take turns with the steps, so that none falls behind; each writes a partial sum of its own.
  // A warp takes one slice of A, and a lane adds up 8 channels of every fourth pixel.
  static DEVICE void auxiliary(const Params& p, const Work& work, const char* memory, Stages& ring, int index) {
    const int lane = lane_index();
    const int across = work.slice / b_slices;
    f32 sums[8] = {};
    for (s32 step = 0; step < work.steps; ++step) {
      ring.wait_until_full();
      const char* const mine = memory + ring.stage() * stage_bytes + index * slice_bytes;
      if (p.tiles_across.remainder(step) == across) {
#pragma unroll 2
        for (int pixel = lane / 8; pixel < Config::tile_k; pixel += 4) {
          const auto* const piece = reinterpret_cast<const Config::Operand*>(mine + swizzled<128>(pixel, lane % 8));
          const Vector<f32, 8> values = widen_all<f32>(load_vector<8>(piece));
#pragma unroll
          for (int i = 0; i < 8; ++i) sums[i] += values.at[i];
        }
      }
      __syncwarp();
      ring.advance();
      if (lane == 0) ring.release_previous();
    }

    f32* const partial = p.bias_partials + s64(work.split * p.tiles_across.value + across) * p.bias_stride;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      f32 sum = sums[i];
      sum += ptx::from_lane_xor(sum, 8);
      sum += ptx::from_lane_xor(sum, 16);
      const s32 oc = work.oc + index * 64 + lane * 8 + i;
      if (lane < 8 && oc < p.output.width) partial[work.group * p.output.width + oc] = sum;
    }
  }
};

extern "C" __global__ void __launch_bounds__(Config::threads, 1) CLUSTER_DIMS
conv_wgmma_weights(const __grid_constant__ Params p) {
  run_gemm<WeightsGemm>(p);
}
