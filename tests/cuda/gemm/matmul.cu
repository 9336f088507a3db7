// A batch of plain matrix products on the shared tile scheduler: all that it adds is the load of A.
//
// Params  a            a map of (k, row, batch), or if transposed of (row, k, batch)
//         b_batches    1 if B has a matrix for each product, and 0 if they share one
#include "gemm/wgmma/scheduler.cuh"

struct Matmul : TileScheduler {
  static DEVICE bool find(const Params& p, s32 wave, Work& work) {
    return schedule(p, wave, work, [&](s32) {
      work.steps = p.run_steps.value;
      work.line = 0;
    });
  }

  static DEVICE void load(const Params& p, const Work& work, char* memory, Stages& ring) {
    for (s32 step = 0; step < work.steps; ++step) {
      ring.wait_until_empty();
      if (ptx::elect_one()) {
        const s32 k = work.first_step + step;
        if (work.loads_b) load_b(p, work, memory, ring, a_bytes, step, work.batch * p.b_batches, 0, k);
        else ring.expect(a_bytes);
        for (int row = 0; row < tile_m; row += 64) {
          const u32 to = ptx::shared_address(memory) + ring.stage() * stage_bytes + row / 64 * slice_bytes;
          if (Config::a_transposed) ptx::load_box(to, p.a, ring.full(), work.row + row, k * Config::tile_k, work.batch);
          else ptx::load_box(to, p.a, ring.full(), k * Config::tile_k, work.row + row, work.batch);
        }
      }
      ring.advance();
    }
  }
};

extern "C" __global__ void __launch_bounds__(Config::threads, 1) CLUSTER_DIMS matmul(const __grid_constant__ Params p) {
  run_gemm<Matmul>(p);
}
