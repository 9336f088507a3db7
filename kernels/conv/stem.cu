// Forward convolution of a few input channels, such as the RGB stem of a network, on tensor cores.
//
// TMA cannot load such narrow pixels, and a tap would fill 3 of a stage's 64 channels. So a block copies the halo
// of its tile into shared memory, with channels padded to `quads` of four, and packs K with the quads of all taps.
// A lane takes its wgmma operand straight from the halo: one 8-byte quad of one pixel for each step of 16.
//
// A block keeps one tile of output channels, whose weights it lays out once, and walks over tiles of
// `tile_lines` lines by `tile_slabs` slabs. Blocks that share an SM hide one another's loads.
//
// Takes 16-bit src and weights of any strides.
#include "generated.cuh"
#include "ptx/shared.cuh"

constexpr int tile_n = slab_channels, row_bytes = 128, warps = Config::threads / warp_size;
constexpr int quads_per_step = 4, steps_per_row = row_bytes / 32;
constexpr int k_steps = (Config::k_quads + quads_per_step - 1) / quads_per_step;
constexpr int k_rows = (k_steps + steps_per_row - 1) / steps_per_row;

struct Shared {
  char weights[k_rows][tile_n * row_bytes];  // swizzled
  char epilogues[warps][Config::warp_bytes];
  uint4 tap_offsets[k_rows][quads_per_step];  // by lane % 4, for four steps: bytes from a pixel's first quad
  u64 barriers[warps];
};
static_assert(sizeof(Shared) == Config::halo_at, "the halo, [plane][row][column][quad], takes the rest");

// Where a tile starts in dst.
struct Tile { s32 n, d, h, w; };

// Up to four neighbouring channels from `first` on, as two registers. The rest are zeros.
template <typename Read> DEVICE uint2 gather_quad(int first, bool inside, Read read) {
  u32 bits[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) bits[i] = inside && first + i < Config::channels ? read(first + i) : 0;
  return {bits[0] | bits[1] << 16, bits[2] | bits[3] << 16};
}

DEVICE Dhw tap_of(const Params& p, int k_quad) {
  s32 d = k_quad / Config::quads;
  const s32 w = p.kernel_w.take_digit(d), h = p.kernel_h.take_digit(d);
  return {d, h, w};
}

// wgmma wants a lane's two registers at k = 2*lane and k = 2*lane + 8, so the weights are put in that order.
DEVICE void lay_out_weights(const Params& p, Shared& shared, s32 first_channel) {
#pragma unroll 4
  for (int i = threadIdx.x; i < tile_n * k_steps * quads_per_step; i += Config::threads) {
    const int column = i / (k_steps * quads_per_step), k_quad = i % (k_steps * quads_per_step);
    const int step = k_quad / quads_per_step, lane = k_quad % quads_per_step, quad = k_quad % Config::quads;
    const auto [kd, kh, kw] = tap_of(p, k_quad);
    const s32 oc = first_channel + column;
    const u16* const tap = p.weights + (p.first_tap + oc * p.oc_stride + kd * p.tap_strides.d + kh * p.tap_strides.h +
                                        kw * p.tap_strides.w);
    const uint2 bits = gather_quad(4 * quad, k_quad < Config::k_quads && oc < p.output.channels,
                                   [&](int channel) { return __ldg(tap + channel * p.ic_stride); });
    char* const row = shared.weights[step / steps_per_row] + 4 * lane;
    *reinterpret_cast<u32*>(row + swizzled<row_bytes>(column, 2 * (step % steps_per_row))) = bits.x;
    *reinterpret_cast<u32*>(row + swizzled<row_bytes>(column, 2 * (step % steps_per_row) + 1)) = bits.y;
  }
  ptx::fence_for_async_reads();
}

DEVICE void find_taps(const Params& p, Shared& shared) {
  for (int k_quad = threadIdx.x; k_quad < k_steps * quads_per_step; k_quad += Config::threads) {
    const Dhw tap = tap_of(p, k_quad);
    const s32 pixel = (tap.d * p.halo_rows.value + tap.h * p.dilations.h) * p.halo_columns.value + tap.w * p.dilations.w;
    const int step = k_quad / quads_per_step;
    (&shared.tap_offsets[step / steps_per_row][k_quad % quads_per_step].x)[step % steps_per_row] =
        (pixel * Config::quads + k_quad % Config::quads) * sizeof(uint2);
  }
}

DEVICE void load_halo(const Params& p, uint2* halo, Tile tile) {
  const u16* const image = p.src + tile.n * p.image_stride;
  for (s32 first = threadIdx.x; first < p.halo_quads; first += Config::loads_in_flight * Config::threads) {
    uint2 quads[Config::loads_in_flight];
#pragma unroll
    for (int i = 0; i < Config::loads_in_flight; ++i) {
      const u32 number = first + i * Config::threads;
      s32 plane = number / Config::quads;
      const s32 column = p.halo_columns.take_digit(plane), row = p.halo_rows.take_digit(plane);
      const u32 d = tile.d * p.strides.d - p.pad_begin.d + plane * p.dilations.d;
      const u32 h = tile.h * p.strides.h - p.pad_begin.h + row, w = tile.w * p.strides.w - p.pad_begin.w + column;
      const bool inside = plane < p.planes && d < p.src_sizes.d && h < p.src_sizes.h && w < p.src_sizes.w;
      const u16* const pixel = image + (d * p.src_strides.d + h * p.src_strides.h + w * p.src_strides.w);
      quads[i] = gather_quad(number % Config::quads * 4, inside, [&](int channel) {
        return __ldg(pixel + (Config::channels_adjacent ? channel : channel * p.channel_stride));
      });
    }
#pragma unroll
    for (int i = 0; i < Config::loads_in_flight; ++i) {
      if (first + i * Config::threads < p.halo_quads) halo[first + i * Config::threads] = quads[i];
    }
  }
}

// The products of a slab, whose lane has the pixels at `pixel` and `eight_pixels` bytes further.
DEVICE void multiply(f32 (&accumulators)[tile_n / 2], const Shared& shared, const char* pixel, s32 eight_pixels) {
  const int lane = lane_index() % quads_per_step;
  const SharedOperand<row_bytes, false> weights(ptx::shared_address(shared.weights));
  ptx::clear_accumulators(accumulators);
#pragma unroll
  for (int first = 0; first < k_steps; first += Config::batch_steps) {
    const int end = first + Config::batch_steps < k_steps ? first + Config::batch_steps : k_steps;
    u32 a[Config::batch_steps][4];
#pragma unroll
    for (int step = first; step < end; ++step) {
      const uint4 offsets = shared.tap_offsets[step / steps_per_row][lane];
      const char* const tap = pixel + (&offsets.x)[step % steps_per_row];
      uint2 upper = {}, lower = {};  // K's padding must be true zeros: a zero weight would not cancel a NaN
      if ((step + 1) * quads_per_step <= Config::k_quads || lane < Config::k_quads % quads_per_step) {
        upper = *reinterpret_cast<const uint2*>(tap), lower = *reinterpret_cast<const uint2*>(tap + eight_pixels);
      }
      u32(&fragment)[4] = a[step - first];
      fragment[0] = upper.x, fragment[1] = lower.x, fragment[2] = upper.y, fragment[3] = lower.y;
      ptx::pin_operand(fragment);
    }
    ptx::wgmma_fence();
#pragma unroll
    for (int step = first; step < end; ++step) {
      wgmma(accumulators, a[step - first], weights.at(step / steps_per_row, step % steps_per_row));
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
  }
  ptx::pin_accumulators(accumulators);
}

extern "C" __global__ void __launch_bounds__(Config::threads, Config::blocks_per_sm)
conv_stem(const __grid_constant__ Params p) {
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  char* const halo = memory + Config::halo_at;
  const int warp = ptx::from_lane(threadIdx.x / warp_size, 0);
  const s32 first_channel = p.channel_tiles.remainder(blockIdx.x) * tile_n;
  const s32 pixel_bytes = p.strides.w * Config::quads * sizeof(uint2);
  const s32 line_bytes = p.strides.h * p.halo_columns.value * Config::quads * sizeof(uint2);

  Epilogue<1, 1> epilogue(p, shared.epilogues[warp], ptx::shared_address(&shared.barriers[warp]));
  lay_out_weights(p, shared, first_channel);
  find_taps(p, shared);

  for (s32 number = p.channel_tiles.quotient(blockIdx.x); number < p.tiles; number += p.channel_tiles.quotient(gridDim.x)) {
    Tile tile = {number};
    tile.w = p.tiles_across.take_digit(tile.n) * p.tile_slabs.value * slab_pixels;
    tile.h = p.tiles_down.take_digit(tile.n) * p.tile_lines;
    tile.d = p.output.grid.d.take_digit(tile.n);
    load_halo(p, reinterpret_cast<uint2*>(halo), tile);
    __syncthreads();

    // The planner makes the slabs a multiple of four, so the warps of a warpgroup go round together.
    for (s32 slab = warp; slab < p.tile_lines * p.tile_slabs.value; slab += warps) {
      const s32 line = p.tile_slabs.quotient(slab), x = p.tile_slabs.remainder(slab) * slab_pixels;
      const bool exists = tile.h + line < p.output.grid.h.value;
      const Corner corner = {first_channel, exists ? tile.w + x : p.output.width,
                             (tile.n * p.output.grid.d.value + tile.d) * p.output.grid.h.value + (exists ? tile.h + line : 0)};
      f32 accumulators[1][tile_n / 2];
      const auto corner_of = [&](int, int) { return corner; };
      epilogue.begin(corner_of);
      multiply(accumulators[0], shared, halo + line * line_bytes + (x + lane_index() / 4) * pixel_bytes, 8 * pixel_bytes);
      epilogue.finish(accumulators, corner_of);
    }
    __syncthreads();
  }
  epilogue.drain();
}
