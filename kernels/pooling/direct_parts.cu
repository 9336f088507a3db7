// A first pass before pooling/direct_forward.cu, where a few large windows would leave most of the GPU idle.
//
// The taps of a window that lie inside src are cut, in row-major order, into `p.parts` ranges. A thread reduces one to
// its sum or its maximum, and to the tap that holds the maximum, which is -1 if the range is empty.
#include "generated.cuh"

extern "C" __global__ void __launch_bounds__(Config::threads, 2)
pooling_direct_parts(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each(p.walk, [&](const Index<6>& at) {  // the index of dst, and then the part
    const auto& [d, h, w] = p.window;
    const TapRange ds = d.taps_within(at[2], 0, d.src_size), hs = h.taps_within(at[3], 0, h.src_size),
                   ws = w.taps_within(at[4], 0, w.src_size);
    const s64 height = hs.count(), width = ws.count(), taps = ds.count() * height * width;
    const s64 share = (taps + p.parts - 1) / p.parts, first = at[5] * share, end = min(first + share, taps);
    Config::Partial result = 0;
    s32 winner = -1;
#pragma unroll 1
    for (s64 number = first; number < end;) {
      const s64 row = number / width, kd = ds.first + row / height, kh = hs.first + row % height;
      const s32 first_kw = ws.first + number % width, count = min(end, (row + 1) * width) - number;
#pragma unroll 4
      for (s32 kw = first_kw; kw < first_kw + count; ++kw) {
        const Index<5> in = {at[0], at[1], d.position(at[2], kd), h.position(at[3], kh), w.position(at[4], kw)};
        const auto value = p.src.read<Config::Partial>(in);
        const s32 tap = (kd * h.kernel + kh) * w.kernel + kw;
        if (Config::algorithm != Pooling::max) result += value, winner = tap;
        else if (winner < 0 || (result == result && !(value <= result))) result = value, winner = tap;
      }
      number += count;
    }
    p.partials[at] = result;
    p.winners[at] = winner;
  });
}
