// A batch of matrix products on Hopper's shared tile scheduler, to which this adds only the load of A.
//
// Config  that of gemm/wgmma/scheduler.cuh
// Params  a                 a map of (k, row, batch), or if transposed of (row, k, batch), whose box has 64 rows
//         a_step, b_step    1 if the factor has a matrix for each product, and 0 if they share one
//         and those of the scheduler
#include "gemm/wgmma/scheduler.cuh"

struct Matmul : TileScheduler {
  static DEVICE bool find(const Params& p, s32 wave, Work& work) {
    return schedule(p, wave, work, [&](s32) {
      work.steps = p.run_steps.value;
      work.line = 0;
    });
  }

  static DEVICE void load(const Params& p, const Work& work, char* memory, Stages& ring) {
    const s32 a_batch = work.batch * p.a_step;
    const s32 b_batch = work.batch * p.b_step;
    for (s32 step = 0; step < work.steps; ++step) {
      ring.wait_until_empty();
      if (ptx::elect_one()) {
        const s32 k = work.first_step + step;
        if (work.loads_b) load_b(p, work, memory, ring, a_bytes, step, b_batch, 0, k);
        else ring.expect(a_bytes);
        for (int row = 0; row < tile_m; row += 64) {
          const u32 to = ptx::shared_address(memory) + ring.stage() * stage_bytes + row / 64 * slice_bytes;
          if (Config::a_transposed) ptx::load_box(to, p.a, ring.full(), work.row + row, k * Config::tile_k, a_batch);
          else ptx::load_box(to, p.a, ring.full(), k * Config::tile_k, work.row + row, a_batch);
        }
      }
      ring.advance();
    }
  }
};

extern "C" __global__ void __launch_bounds__(Config::threads, 1) CLUSTER_DIMS
matmul_wgmma(const __grid_constant__ Params p) {
  run_gemm<Matmul>(p);
}
