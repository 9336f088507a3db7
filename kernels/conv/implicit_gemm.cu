// Forward convolution as an implicit GEMM: dst[pixel, oc] = sum of src[pixel + tap, ic] * weights[oc, tap, ic].
//
// One block stays on each SM and takes every gridDim.x-th tile. A producer thread fills a ring of stages by TMA, a
// stage being 64 channels of one tap; consumer warpgroups drain it with wgmma. Padding and the overhang of a last
// tile need no branch, because TMA reads zeros outside a tensor.
//
// Cooperative consumers share a tile, each taking `group_rows` of its pixels. Pingpong consumers take turns with
// whole tiles, so that one's epilogue runs under the other's main loop.
//
// Expects 16-bit, channels-last src and weights whose pixels and taps are 16-byte aligned.
#include "common/pipeline.cuh"
#include "generated.cuh"
#include "ptx/shared.cuh"

constexpr int tile_k = row_bytes / 2;
constexpr int tile_m = Config::pingpong ? Config::group_rows : Config::consumers * Config::group_rows;
constexpr int tile_n = Config::tile_n;
constexpr int src_bytes = tile_m * row_bytes, stage_bytes = src_bytes + tile_n * row_bytes;
constexpr int consumer_warps = 4 * Config::consumers;

using Stages = Ring<Config::stages>;

// Shared memory: the stages, each warp's slabs, the ring's barriers, and a barrier for each warp's epilogue.
constexpr int slabs_at = Config::stages * stage_bytes;
constexpr int ring_barriers_at = slabs_at + consumer_warps * Config::slabs_per_warp * slab_bytes;
constexpr int warp_barriers_at = ring_barriers_at + Stages::barrier_bytes;
static_assert(warp_barriers_at + 8 * consumer_warps <= Config::shared_bytes);
static_assert(!Config::pingpong || Config::consumers == 2);

// Channels vary fastest from tile to tile, so that SMs that run side by side share their src in L2.
DEVICE Corner tile_corner(const Params& p, s32 tile) {
  return {p.channel_tiles.remainder(tile) * tile_n, p.channel_tiles.quotient(tile) * tile_m, 0};
}

DEVICE void produce(const Params& p, u32 shared, Stages ring) {
  for (s32 tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    const Corner corner = tile_corner(p, tile);
    const Index<5> first = p.output.index(0, corner.x, 0);
    const Dhw base = {s32(first[2]) * p.strides.d - p.pad_begin.d, s32(first[3]) * p.strides.h - p.pad_begin.h,
                      s32(first[4]) * p.strides.w - p.pad_begin.w};
    s32 tap = p.first_tap;
    for (s32 d = 0; d < p.extents.d; d += p.dilations.d)
      for (s32 h = 0; h < p.extents.h; h += p.dilations.h)
        for (s32 w = 0; w < p.extents.w; w += p.dilations.w, tap += p.tap_step)
#pragma unroll 1
          for (s32 ic = 0; ic < p.src_channels; ic += tile_k, ring.advance()) {
            const u32 stage = shared + ring.stage() * stage_bytes, full = ring.acquire(stage_bytes);
            ptx::load_im2col<Config::spatial_rank>(stage, p.src_map, full, ic, first[0], base, {d, h, w});
            ptx::load_box(stage + src_bytes, p.weights_map, full, ic, tap, corner.channel);
          }
  }
}

// The products of one stage. `src` is where this warpgroup's rows start.
template <int Down>
DEVICE void multiply(f32 (&accumulators)[Down][tile_n / 2], ptx::SharedOperand src, ptx::SharedOperand weights) {
  ptx::wgmma_fence();
#pragma unroll
  for (int k_bytes = 0; k_bytes < row_bytes; k_bytes += 32) {
#pragma unroll
    for (int down = 0; down < Down; ++down) {
      wgmma(accumulators[down], src.at(down * 64 * row_bytes + k_bytes), weights.at(k_bytes));
    }
  }
  ptx::wgmma_commit();
}

DEVICE void consume(const Params& p, char* memory, Stages ring, int warp) {
  constexpr int down = Config::group_rows / 64, turns = Config::pingpong ? 2 : 1;
  const u32 shared = ptx::shared_address(memory);
  const int group = warp / 4, my_turn = Config::pingpong ? group : 0;
  const int first_row = Config::pingpong ? 0 : group * Config::group_rows;
  Epilogue<down, tile_n / slab_channels> epilogue(p, memory + slabs_at + warp * Config::slabs_per_warp * slab_bytes,
                                                  shared + warp_barriers_at + 8 * warp);
  ring.skip(my_turn * p.steps);

  for (s32 tile = blockIdx.x + my_turn * gridDim.x; tile < p.tiles; tile += turns * gridDim.x) {
    Corner corner = tile_corner(p, tile);
    corner.x += first_row + warp % 4 * slab_pixels;
    epilogue.begin(corner);
    f32 accumulators[down][tile_n / 2];
#pragma unroll
    for (auto& rows : accumulators) ptx::clear_accumulators(rows);

    // The order matters beyond speed: a group that waited on the ring a lap ahead would mistake the phase.
    if (Config::pingpong && tile != blockIdx.x) ptx::barrier_wait(1 + group, 256);
    for (s32 step = 0; step < p.steps; ++step, ring.advance()) {
      const u32 stage = shared + ring.stage() * stage_bytes;
      ring.wait_until_full();
      multiply(accumulators, ptx::SharedOperand(stage + first_row * row_bytes), ptx::SharedOperand(stage + src_bytes));
      ptx::wgmma_wait<1>();  // one stage stays in flight, so the tensor cores never drain
      if (step > 0 && lane_index() == 0) ring.release_previous();
    }
    if (Config::pingpong && tile + gridDim.x < p.tiles) ptx::barrier_arrive(2 - group, 256);
    ptx::wgmma_wait<0>();
#pragma unroll
    for (auto& rows : accumulators) ptx::pin_accumulators(rows);
    if (lane_index() == 0) ring.release_previous();
    if (Config::pingpong) ring.skip(p.steps);

    epilogue.finish(accumulators, corner);
  }
  epilogue.drain();
}

extern "C" __global__ void __launch_bounds__(Config::threads, 1) conv_implicit_gemm(const __grid_constant__ Params p) {
  extern __shared__ __align__(1024) char memory[];
  const Stages ring(ptx::shared_address(memory) + ring_barriers_at);
  const int warp = ptx::from_lane(threadIdx.x / warp_size, 0);  // the shuffle puts it in a uniform register

  if (threadIdx.x == 0) ring.init(Config::pingpong ? 4 : consumer_warps), ptx::fence_mbarrier_init();
  if (threadIdx.x == warp_size) ptx::prefetch_map(p.src_map), ptx::prefetch_map(p.weights_map);
  __syncthreads();

  if (warp >= consumer_warps) {
    ptx::release_registers<Config::consumers == 2 ? 40 : 32>();
    if (warp == consumer_warps && lane_index() == 0) produce(p, ptx::shared_address(memory), ring);
  } else {
    ptx::claim_registers<Config::consumers == 2 ? 232 : 160>();
    consume(p, memory, ring, warp);
  }
}
