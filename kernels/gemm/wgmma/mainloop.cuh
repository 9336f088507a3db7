// The mainloop of a persistent GEMM on Hopper. A kernel adds only what its tiles mean.
//
// One block stays on each SM. A producer warp fills a ring of stages by TMA, each a slice of K for A and for B;
// consumer warpgroups drain it with wgmma, and then run the epilogue. Padding and the overhang of a last tile need
// no branch, because TMA reads zeros outside a tensor. If TMA cannot describe an operand, the whole producer
// warpgroup copies it by cp.async (`Config::copies`): see common/sliced.cuh.
//
// Cooperative consumers share a tile, one above the other or side by side. Pingpong consumers take turns with whole
// tiles, so that one's epilogue runs under the other's mainloop.
//
// If all tiles of a block have the same B, and it fits, B comes with the first tile and stays beside the ring.
//
// A kernel calls `run_gemm<Gemm>(params)`, where `Gemm` has these. gemm/wgmma/scheduler.cuh provides most of them.
//   Work                                       a tile, and its number of `steps` along K
//   find(p, wave, work)                        this block's tile for a wave, or false once there are no more
//   is_short(p, work, step)                    whether a step has only `Config::short_k_bytes` to multiply
//   load(p, work, memory, ring)                run by the producer warps: fills `work.steps` stages
//   corner(p, work, row, column)               where the slab at this position of the tile lies in the output
//   auxiliary(p, work, memory, ring, index)    run by `Config::auxiliary_warps` more warps, which read the stages too
//
// Config  threads, consumers, cluster            the block, its consumer warpgroups, and the blocks that split K
//         pingpong, side_by_side                 how the consumers stand; with neither, they are stacked
//         group_rows, group_columns              the accumulators of a warpgroup
//         k_bytes, tile_k, short_k_bytes         a step along K in bytes and in elements, and a short step
//         {a,b}_transposed, {a,b}_row_bytes      the operands' layouts: see `SharedOperand`
//         stages, kept_steps                     the stages of the ring, and the steps of B that stay beside it
//         warp_bytes, shared_bytes               the shared memory of a warp's epilogue, and of the block
//         copies, producer_registers             whether the producer warpgroup copies, and its registers
//         promotes, clears_overhang              see `accumulate` and `clear_overhang`
// Params  a, b                                   each a `TensorMap` or a `Sliced`
// The epilogue adds its own members to both: see epilogue/output.cuh.
#pragma once

#include "common/pipeline.cuh"
#include "common/sliced.cuh"
#include "common/swizzle.cuh"
#include "generated.cuh"
#include "ptx/barrier.cuh"
#include "ptx/cluster.cuh"
#include "ptx/copy.cuh"
#include "ptx/shared.cuh"
#include "ptx/tma.cuh"
#include "ptx/warp.cuh"
#include "ptx/wgmma.cuh"

constexpr bool stacked = !Config::pingpong && !Config::side_by_side;
constexpr int tile_m = Config::group_rows * (stacked ? Config::consumers : 1);
constexpr int tile_n = Config::group_columns * (Config::side_by_side ? Config::consumers : 1);
constexpr int slice_bytes = 64 * Config::k_bytes;  // 64 rows of A or columns of B, in one stage
constexpr int a_bytes = tile_m / 64 * slice_bytes;
constexpr int b_bytes = ceil_div(tile_n, 64) * slice_bytes;
constexpr bool keeps_b = Config::kept_steps > 0;
constexpr int stage_bytes = a_bytes + (keeps_b ? 0 : b_bytes);
constexpr int whole_k = Config::k_bytes / 32;  // the instructions along K of a whole step
constexpr int short_k = ceil_div(Config::short_k_bytes, 32);
constexpr int consumer_warps = 4 * Config::consumers;

// The block starts with 3 x 168 or 4 x 128 registers a thread, and shares them out again.
constexpr int consumer_registers =
    ((Config::consumers == 2 ? 504 : 512) - Config::producer_registers) / Config::consumers / 8 * 8;

using Stages = Ring<Config::stages>;
using Sums = Config::Accumulator[Config::group_rows / 64][Config::group_columns / 2];

// Shared memory: the stages, a kept B, each warp's epilogue, the ring's barriers, and a barrier for each epilogue.
constexpr int kept_at = Config::stages * stage_bytes;
constexpr int epilogues_at = kept_at + Config::kept_steps * b_bytes;
constexpr int ring_barriers_at = epilogues_at + consumer_warps * Config::warp_bytes;
constexpr int warp_barriers_at = ring_barriers_at + Stages::barrier_bytes;
static_assert(warp_barriers_at + 8 * consumer_warps <= Config::shared_bytes);
static_assert(!Config::pingpong || Config::consumers == 2);

// Where B lies for a step of a tile.
DEVICE u32 b_at(const Stages& ring, s32 step) {
  return keeps_b ? kept_at + step * b_bytes : ring.stage() * stage_bytes + a_bytes;
}

// True in one lane of the producer warps, which must all call it.
DEVICE bool issues_tma() {
  return (!Config::copies || ptx::from_lane(threadIdx.x / warp_size, 0) == consumer_warps) && ptx::elect_one();
}

DEVICE void prefetch_map(const TensorMap& map) { ptx::prefetch_map(map); }
template <typename Other> DEVICE void prefetch_map(const Other&) {}

DEVICE void clear(Sums& sums) {
#pragma unroll
  for (auto& rows : sums) ptx::clear_accumulators(rows);
}

DEVICE void await(Sums& sums) {
  ptx::wgmma_wait<0>();
#pragma unroll
  for (auto& rows : sums) ptx::pin_accumulators(rows);
}

// Starts the products of one stage, given where this warpgroup's rows of A and columns of B start.
template <int K> DEVICE void multiply(Sums& sums, u32 a_address, u32 b_address) {
  const SharedOperand<Config::k_bytes, Config::a_transposed, Config::a_row_bytes> a(a_address);
  const SharedOperand<Config::k_bytes, Config::b_transposed, Config::b_row_bytes> b(b_address);
  ptx::wgmma_fence();
#pragma unroll
  for (int k = 0; k < K; ++k) {
#pragma unroll
    for (int down = 0; down < Config::group_rows / 64; ++down) wgmma(sums[down], a.at(down, k), b.at(0, k));
  }
  ptx::wgmma_commit();
}

template <int K> DEVICE void accumulate(Sums& sums, u32 a_address, u32 b_address) {
  if constexpr (Config::promotes) {  // fp8 tensor cores keep only about 14 bits of a sum
    Sums part;
    clear(part);
    multiply<K>(part, a_address, b_address);
    await(part);
#pragma unroll
    for (int i = 0; i < sizeof(Sums) / 4; ++i) (&sums[0][0])[i] += (&part[0][0])[i];
  } else {
    multiply<K>(sums, a_address, b_address);
    ptx::wgmma_wait<1>();  // one stage stays in flight, so the tensor cores never drain
  }
}

// A short step may end half way through an instruction. If the batches of A lie side by side along K, TMA has put
// the next one's elements in the other half, and a NaN among them would outlive its zero in B.
DEVICE void clear_overhang(char* a, int group) {
#pragma unroll
  for (u32 row = threadIdx.x % warpgroup_size; row < Config::group_rows; row += warpgroup_size) {
    *reinterpret_cast<uint4*>(a + swizzled<Config::k_bytes>(row, 2 * short_k - 1)) = {};
  }
  ptx::fence_for_async_reads();
  ptx::barrier_wait(barrier_id::warpgroup + group, warpgroup_size);
}

template <typename Gemm> DEVICE void consume(const Params& p, char* memory, Stages ring, int warp) {
  const u32 shared = ptx::shared_address(memory);
  const int group = warp / 4;
  const int first_row = stacked ? group * Config::group_rows : 0;
  const int first_column = Config::side_by_side ? group * Config::group_columns : 0;
  Epilogue<Config::group_rows / 64, ceil_div(Config::group_columns, 64)> epilogue(
      p, memory + epilogues_at + warp * Config::warp_bytes, shared + warp_barriers_at + 8 * warp);

  typename Gemm::Work work;
  typename Gemm::Work next;
  for (s32 wave = 0; Gemm::find(p, wave, work); ++wave) {
    if (Config::pingpong && wave % 2 != group) {
      ring.skip(work.steps);
      continue;
    }
    const auto corner_of = [&](int down, int across) {
      return Gemm::corner(p, work, first_row + down * 64 + warp % 4 * slab_pixels, first_column + across * 64);
    };
    epilogue.begin(corner_of);
    Sums sums;
    clear(sums);

    // The order matters beyond speed: a group that waited on the ring a lap ahead would mistake the phase.
    if (Config::pingpong && wave > 0) ptx::barrier_wait(barrier_id::pingpong + group, 2 * warpgroup_size);
    for (s32 step = 0; step < work.steps; ++step) {
      const u32 a = ring.stage() * stage_bytes + first_row / 64 * slice_bytes;
      const u32 b = b_at(ring, step) + first_column / 64 * slice_bytes;
      ring.wait_until_full();
      if (Config::copies) ptx::fence_for_async_reads();
      if ((short_k < whole_k || Config::clears_overhang) && Gemm::is_short(p, work, step)) {
        if (Config::clears_overhang) clear_overhang(memory + a, group);
        accumulate<short_k>(sums, shared + a, shared + b);
      } else {
        accumulate<whole_k>(sums, shared + a, shared + b);
      }
      if (step > 0 && lane_index() == 0) ring.release_previous();
      ring.advance();
    }
    if (Config::pingpong && Gemm::find(p, wave + 1, next)) {
      ptx::barrier_arrive(barrier_id::pingpong + 1 - group, 2 * warpgroup_size);
    }
    await(sums);
    if (work.steps > 0 && lane_index() == 0) ring.release_previous();

    epilogue.finish(sums, corner_of);
  }
  epilogue.drain();
}

template <typename Gemm> DEVICE void run_gemm(const Params& p) {
  extern __shared__ __align__(1024) char memory[];
  Stages ring(ptx::shared_address(memory) + ring_barriers_at);
  const int warp = ptx::from_lane(threadIdx.x / warp_size, 0);  // the shuffle puts it in a uniform register

  if (threadIdx.x == 0) {
    const int readers = (Config::pingpong ? 4 : consumer_warps) + Config::auxiliary_warps;
    ring.init(readers, Config::copies ? warpgroup_size : 0);
    ptx::fence_mbarrier_init();
  }
  if (threadIdx.x == warp_size) {
    prefetch_map(p.a);
    prefetch_map(p.b);
  }
  __syncthreads();
  ptx::await_earlier_kernels();

  if (warp >= consumer_warps) {
    ptx::release_registers<Config::producer_registers>();
    if constexpr (Config::cluster > 1) ptx::cluster_arrive_relaxed();
    typename Gemm::Work work;
    if (Config::copies || warp == consumer_warps) {
      for (s32 wave = 0; Gemm::find(p, wave, work); ++wave) Gemm::load(p, work, memory, ring);
      if (Config::copies) ptx::await_copies();
    } else if constexpr (Config::auxiliary_warps > 0) {
      const int index = warp - consumer_warps - 1;
      for (s32 wave = 0; index < Config::auxiliary_warps && Gemm::find(p, wave, work); ++wave) {
        Gemm::auxiliary(p, work, memory, ring, index);
      }
    }
    if constexpr (Config::cluster > 1) ptx::cluster_wait();
  } else {
    ptx::claim_registers<consumer_registers>();
    consume<Gemm>(p, memory, ring, warp);
  }
}
