// A first pass before pooling/direct_forward.cu, where a few large windows would leave most of the GPU idle.
//
// The taps of a window that lie inside src are cut, in row-major order, into `p.parts` ranges. A thread reduces one to
// its sum or its maximum, and to the tap that holds the maximum, which is -1 if the range is empty.
//
// Config  threads, algorithm, Partial (the type of `partials`)
// Params  walk (over `partials`), window, src, parts; partials and winners, which have dst's axes and then the part
#include "generated.cuh"

extern "C" __global__ void __launch_bounds__(Config::threads, 2)
pooling_direct_parts(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each(p.walk, [&](const Index<6>& at) {
    const auto& [d, h, w] = p.window;
    const TapRange ds = taps_inside(d, at[2]);
    const TapRange hs = taps_inside(h, at[3]);
    const TapRange ws = taps_inside(w, at[4]);
    const s64 taps = ds.count() * hs.count() * ws.count();
    const s64 part_taps = (taps + p.parts - 1) / p.parts;
    const s64 end = min((at[5] + 1) * part_taps, taps);
    Config::Partial result = 0;
    s32 winner = -1;
#pragma unroll 1
    for (s64 number = at[5] * part_taps; number < end;) {
      const s64 row = number / ws.count();
      const s64 kd = ds.first + row / hs.count();
      const s64 kh = hs.first + row % hs.count();
      const s32 first_kw = ws.first + number % ws.count();
      const s32 count = min(end, (row + 1) * ws.count()) - number;
#pragma unroll 4
      for (s32 kw = first_kw; kw < first_kw + count; ++kw) {
        const Index<5> in = {at[0], at[1], d.position(at[2], kd), h.position(at[3], kh), w.position(at[4], kw)};
        const auto value = p.src.read<Config::Partial>(in);
        if (Config::algorithm == Pooling::max && winner >= 0 && !beats(value, result)) continue;
        result = Config::algorithm == Pooling::max ? value : result + value;
        winner = (kd * h.kernel + kh) * w.kernel + kw;
      }
      number += count;
    }
    p.partials[at] = result;
    p.winners[at] = winner;
  });
}
