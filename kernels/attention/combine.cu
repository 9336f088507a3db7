// Ends a fused attention whose keys were split: one thread for each result adds up its splits, in order.
//
// Config  threads
// Params  walk (over the output), output, exponent_scale, splits, batch, heads, queries
//         partials, partial_pitch   a row for each split of each query: its sums, and at `summary` two more floats,
//         summary                   which are its largest score and the total of its weights
#include "generated.cuh"

extern "C" __global__ void __launch_bounds__(Config::threads) attention_combine(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each(p.walk, [&](const Index<5>& at) {
    const s64 query = ((at[0] * p.batch + at[1]) * p.heads + at[2]) * p.queries + at[3];
    const f32* const rows = p.partials + query * p.splits * p.partial_pitch;
    f32 maximum = -infinity();
#pragma unroll 8
    for (s32 split = 0; split < p.splits; ++split) maximum = fmax(maximum, rows[split * p.partial_pitch + p.summary]);
    const f32 origin = maximum == -infinity() ? 0 : maximum;

    f32 total = 0;
    f32 sum = 0;
#pragma unroll 8
    for (s32 split = 0; split < p.splits; ++split) {
      const f32* const row = rows + split * p.partial_pitch;
      const f32 correction = ptx::power_of_two((row[p.summary] - origin) * p.exponent_scale);
      total += correction * row[p.summary + 1];
      sum += correction * row[at[4]];
    }
    p.output.write(at, total == 0 ? 0 : sum / total);
  });
}
