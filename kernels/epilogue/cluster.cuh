// The epilogue where the blocks of a cluster have split K: they add up their sums through each other's shared memory,
// which spares a second launch. Each of the `Config::cluster` blocks has one tile.
//
// A thread's sums come in vectors of four: two channels of two pixels. Each block finishes an equal share of those.
// The others write theirs into its inbox, and it adds them in the order of the blocks.
#pragma once

#include "common/pipeline.cuh"
#include "common/warp.cuh"
#include "epilogue/results.cuh"
#include "ptx/barrier.cuh"
#include "ptx/cluster.cuh"
#include "ptx/shared.cuh"

template <int Down, int Across> class Epilogue {
  using Sum = Config::Accumulator;
  using Sums = Vector<Sum, 4>;
  static constexpr int vectors = Down * Across * 8;
  static constexpr int share = vectors / Config::cluster;
  static constexpr int pitch = warp_size + 1;  // of the inbox, which spreads a pixel's channels over the banks
  static_assert(vectors % Config::cluster == 0 && vectors * pitch * sizeof(Sums) <= Config::warp_bytes);

  // To store them, a lane takes `run` channels of two pixels, and neighbouring lanes take the next channels.
  static constexpr int run = share % 4 == 0 ? 8 : share % 2 == 0 ? 4 : 2;
  static constexpr int runs = 8 * share / run;
  static constexpr int width = Config::store_width;
  static_assert(run % width == 0);

 public:
  // Every other warp of the block passes the cluster's barrier too.
  DEVICE Epilogue(const Params& p, char* memory, u32 barrier)
      : p_(p), inbox_(reinterpret_cast<Sums*>(memory)), landed_(barrier) {
    if (lane_index() == 0) {
      ptx::mbarrier_init(landed_, 1);
      ptx::fence_mbarrier_init();
    }
    __syncwarp();  // the compiler makes that an instruction of the whole warp
    if (lane_index() == 0) ptx::mbarrier_arrive_expecting(landed_, (vectors - share) * warp_size * sizeof(Sums));
    __syncwarp();
    ptx::cluster_arrive_relaxed();
  }

  template <typename CornerOf> DEVICE void begin(CornerOf) {}
  DEVICE void drain() {
    if (!has_finished_) ptx::cluster_wait();
  }

  template <typename CornerOf> DEVICE void finish(const Sum (&sums)[Down][Across * 32], CornerOf corner_of) {
    // For the others' inboxes. Not sooner: under racecheck this also waits until the producer has reached its own wait.
    ptx::cluster_wait();
    has_finished_ = true;
    const u32 rank = blockIdx.x % Config::cluster;
    Sums* const slot = inbox_ + rank * share * pitch + lane_index();
#pragma unroll
    for (u32 block = 0; block < Config::cluster; ++block) {
      const u32 there = ptx::address_in_block(ptx::shared_address(slot), block);
#pragma unroll
      for (int i = 0; i < share; ++i) {
        const int vector = block * share + i;
        const Sum* const own = &sums[vector / (Across * 8)][vector % (Across * 8) * 4];
        if (block == rank) store_vector(slot[i * pitch].at, Sums{own[0], own[1], own[2], own[3]});
        else ptx::send(there + i * pitch * sizeof(Sums), ptx::address_in_block(landed_, block), own);
      }
    }
    __syncwarp();
    wait_for_phase(landed_, 0);
    ptx::acquire_sent(landed_, 0);

#pragma unroll 1
    for (u32 item = lane_index(); item < 8 * runs; item += warp_size) {
      const u32 pixel = item / runs;
      const u32 own = item % runs * run / 8;
      const u32 channel = item % runs * run % 8;
      Sum totals[2][run] = {};
#pragma unroll
      for (int i = 0; i < Config::cluster * run / 2; ++i) {
        const int block = i / (run / 2);
        const int pair = i % (run / 2);
        const Sums part = load_vector<4>(inbox_[(block * share + own) * pitch + 4 * pixel + channel / 2 + pair].at);
#pragma unroll
        for (int j = 0; j < 4; ++j) totals[j / 2][2 * pair + j % 2] += part.at[j];
      }
      const u32 vector = rank * share + own;
      const Corner slab = corner_of(vector / (Across * 8), vector / 8 % Across);
      store(totals, {s32(slab.channel + vector % 8 * 8 + channel), s32(slab.x + pixel), slab.line});
    }
  }

 private:
  DEVICE void store(const Sum (&totals)[2][run], Corner at) const {
    constexpr int count = 2 * run / width;
    Results results[count];
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const int half = i * width / run;
      const int first = i * width % run;
      results[i] = results_at(p_, totals[half] + first, at.line, at.x + 8 * half, at.channel + first);
    }
#pragma unroll
    for (const Results& each : results) each.store();
  }

  const Params& p_;
  Sums* const inbox_;
  const u32 landed_;
  bool has_finished_ = false;
};
