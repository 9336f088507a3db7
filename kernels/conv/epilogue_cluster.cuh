// The way out of the accumulators where the blocks of a cluster have split K: they add up their sums through each
// other's shared memory, which spares a second launch. Each block has one tile.
//
// A thread's sums come in vectors of four: two channels of two pixels. Each block finishes an equal share of those.
// The others write theirs into its inbox, and it adds them in the order of the blocks.
#pragma once

#include "common/pipeline.cuh"
#include "common/reduce.cuh"
#include "conv/results.cuh"
#include "ptx/cluster.cuh"
#include "ptx/send.cuh"
#include "ptx/shared.cuh"

// A warp's share of a tile is `Down` by `Across` slabs, and `corner_of(down, across)` says where each one lies.
template <int Down, int Across> class Epilogue {
  using Sum = Config::Accumulator;
  using Sums = Vector<Sum, 4>;
  static constexpr int vectors = Down * Across * 8, share = vectors / Config::cluster;
  static_assert(vectors % Config::cluster == 0 && vectors * warp_size * sizeof(Sums) <= Config::warp_bytes);

 public:
  // `memory` is this warp's own `Config::warp_bytes` of shared memory, and `barrier` its own mbarrier. Every other
  // warp of the block passes the cluster's barrier too.
  DEVICE Epilogue(const Params& p, char* memory, u32 barrier)
      : p_(p), inbox_(reinterpret_cast<Sums*>(memory) + lane_index()), landed_(barrier) {
    if (lane_index() == 0) {
      ptx::mbarrier_init(landed_, 1), ptx::fence_mbarrier_init();
      ptx::mbarrier_arrive_expecting(landed_, vectors * warp_size * sizeof(Sums));
    }
    __syncwarp();
    ptx::cluster_arrive_relaxed(), ptx::cluster_wait();
  }

  template <typename CornerOf> DEVICE void begin(CornerOf) {}
  DEVICE void drain() {}

  template <typename CornerOf> DEVICE void finish(const Sum (&sums)[Down][Across * 32], CornerOf corner_of) {
    const u32 rank = blockIdx.x % Config::cluster, place = ptx::shared_address(inbox_ + rank * share * warp_size);
#pragma unroll
    for (int i = 0; i < vectors; ++i) {
      const u32 to = ptx::address_in_block(place, i / share) + i % share * warp_size * sizeof(Sums);
      ptx::send(to, ptx::address_in_block(landed_, i / share), &sums[i / (Across * 8)][i % (Across * 8) * 4]);
    }
    wait_for_phase(landed_, 0);

#pragma unroll(Config::unrolls ? 4 : 1)
    for (int i = 0; i < share; ++i) {
      Sums total = {};
#pragma unroll
      for (int block = 0; block < Config::cluster; ++block) {
        const Sums part = load_vector<4>(inbox_[(block * share + i) * warp_size].at);
#pragma unroll
        for (int j = 0; j < 4; ++j) total.at[j] += part.at[j];
      }
      const u32 vector = rank * share + i;
      store(total, corner_of(vector / (Across * 8), vector / 8 % Across), vector % 8);
    }
  }

 private:
  DEVICE void store(const Sums& total, Corner slab, int eight) const {
    const s32 x = slab.x + lane_index() / 4, channel = slab.channel + 8 * eight + lane_index() % 4 * 2;
    Results results[4 / Config::store_width];
#pragma unroll
    for (int j = 0; j < 4; j += Config::store_width) {
      results[j / Config::store_width] = results_at(p_, total.at + j, slab.line, x + j / 2 * 8, channel + j % 2);
    }
#pragma unroll
    for (const Results& each : results) each.store();
  }

  const Params& p_;
  Sums* const inbox_;
  const u32 landed_;
};
