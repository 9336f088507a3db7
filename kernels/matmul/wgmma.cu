// A batch of matrix products on Hopper's shared tile scheduler, to which this adds only the load of A.
//
// Config  band              the rows of tiles that go through the columns together, or 1
//         and that of gemm/wgmma/scheduler.cuh
// Params  a                 a map of (k, row, batch), or if transposed of (row, k, batch), whose box has 64 rows
//         last_a            the same with a smaller box, for the last rows, or if transposed for a short last step
//         row_tiles         the tiles down one product
//         a_step, b_step    1 if the factor has a matrix for each product, and 0 if they share one
//         and those of the scheduler
#include "gemm/wgmma/scheduler.cuh"

struct Matmul : TileScheduler {
  static DEVICE bool find(const Params& p, s32 wave, Work& work) {
    const bool found = schedule<true>(p, wave, work, [&](s32) {
      work.steps = p.run_steps.value;
      work.line = 0;
    });
    if (Config::band > 1 && found) go_down_band(p, work);
    return found;
  }

  // Renumbers the tiles of a band column by column. A wave then covers a square, and reads only a part of a large B.
  static DEVICE void go_down_band(const Params& p, Work& work) {
    const u32 row = u32(work.row) / tile_m;
    const u32 top = row - row % Config::band;
    const u32 height = min(p.row_tiles.value - s32(top), Config::band);
    const u32 number = (row - top) * p.column_tiles.value + u32(work.column) / tile_n;
    work.row = (top + number % height) * tile_m;
    work.column = number / height * tile_n;
  }

  static DEVICE void load(const Params& p, const Work& work, char* memory, Stages& ring) {
    const s32 a_batch = work.batch * p.a_step;
    const s32 b_batch = work.batch * p.b_step;
    // Rows beyond the last are not loaded. Whatever the stage holds there reaches only sums that are never stored.
    const s32 rows = min(p.output.width - work.row, tile_m);
#pragma unroll 1
    for (s32 step = 0; step < work.steps; ++step) {
      ring.wait_until_empty();
      if (ptx::elect_one()) {
        const s32 k = work.first_step + step;
        const bool is_last = short_k < whole_k && k == p.run_steps.value - 1;
        const s32 bytes = Config::a_transposed ? ceil_div(rows, 64) * 64 * 32 * (is_last ? short_k : whole_k)
                                               : rows * Config::k_bytes;
        if (work.loads_b) load_b(p, work, memory, ring, bytes, step, b_batch, 0, k);
        else ring.expect(bytes);
#pragma unroll
        for (int row = 0; row < tile_m; row += 64) {
          if (row > 0 && row >= rows) break;
          const u32 to = ptx::shared_address(memory) + ring.stage() * stage_bytes + row / 64 * slice_bytes;
          const TensorMap& map = (Config::a_transposed ? is_last : rows - row < 64) ? p.last_a : p.a;
          if (Config::a_transposed) ptx::load_box(to, map, ring.full(), work.row + row, k * Config::tile_k, a_batch);
          else ptx::load_box(to, map, ring.full(), k * Config::tile_k, work.row + row, a_batch);
        }
      }
      ring.advance();
    }
  }
};

extern "C" __global__ void __launch_bounds__(Config::threads, 1) CLUSTER_DIMS
matmul_wgmma(const __grid_constant__ Params p) {
  if (threadIdx.x == 2 * warp_size) ptx::prefetch_map(p.last_a);
  run_gemm<Matmul>(p);
}
