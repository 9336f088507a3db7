// The main loop of both halo kernels: a team of four warps adds A times B to `Config::down` tiles of 64 rows.
//
// A is read from the halo by ldmatrix, which takes an address for each piece. So a tap is only an offset, and no value
// is loaded twice from global memory. Forward, rows are pixels and K is (tap, channel); backward weights is the reverse.
// The tensor cores are driven by one of conv/halo/by_*.cuh.
#pragma once

#include "common/reduce.cuh"
#include "conv/halo/load.cuh"
#include "generated.cuh"

constexpr int team_threads = 128;

// Bytes into the halo, for each half of K and each of up to four steps of 16.
struct Batch { Vector<u32, 4> offsets[2]; };

// Which 8 of a tile's 64 rows this lane gives addresses for.
DEVICE u32 lane_eight() { return threadIdx.x % team_threads / warp_size * 2 + lane_index() / 8 % 2; }

// `rows` is where this lane's piece of each tile lies in `memory`, before a step's offset and the swizzle.
DEVICE void multiply(Sums& sums, const u32 (&rows)[Config::down], Swizzle swizzle, const Batch* batches, s32 count,
                     SharedMatrix b) {
  const auto offsets_of = [&](s32 batch) { return load_vector<4>(batches[batch].offsets[lane_index() / 16].at); };
  Vector<u32, 4> offsets = offsets_of(0);
#pragma unroll 1
  for (s32 batch = 1; batch <= count; ++batch, b.at += Config::batch_steps * b.step_bytes) {
    Fragments a;
#pragma unroll
    for (int step = 0; step < Config::batch_steps; ++step) {
#pragma unroll
      for (int down = 0; down < Config::down; ++down) {
        ptx::load_fragment<Config::transposed>(a[step][down], memory + swizzle(rows[down] + offsets.at[step]));
      }
    }
    if (batch < count) offsets = offsets_of(batch);
    multiply_batch(sums, a, b);
  }
}

// Between a thread's loads into shared memory and the barrier after which they are multiplied.
template <int PendingGroups = 0> DEVICE void await_loads() {
  ptx::await_copy_groups<PendingGroups>();
  publish_to_tensor_cores();
}
