// What a src zero point adds to the sums of an int8 convolution: `ZeroPointSums` of conv/zero_point.cuh.
//
// Tensor cores multiply the raw src, with zeros for padding. So the true sum is theirs, less zero_point * weight
// over the taps that lie inside src. One block takes an output channel: first each tap's total, then the entries.
//
// Config  threads
// Params  sums, zero_point          the output, and src's zero point
//         weights, window, filter   the convolution
#include "common/warp.cuh"
#include "generated.cuh"

DEVICE u32 tap_total(const Params& p, s64 oc, s64 kd, s64 kh, s64 kw) {
  u32 total = 0;
  for (s64 ic = lane_index(); ic < p.filter.group_ic.value; ic += warp_size) {
    const u32 zero_point = p.zero_point.read<s32>(Index<5>{0, ic});
    total += zero_point * p.weights.read<s32>(p.filter.index(p.window, 0, oc, ic, kd, kh, kw));
  }
  return warp_sum(total);
}

extern "C" __global__ void __launch_bounds__(Config::threads, 2)
conv_zero_point(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  extern __shared__ __align__(1024) char memory[];
  u32* const totals = reinterpret_cast<u32*>(memory);
  const s32 oc = blockIdx.x;
  const s32 height = p.window.h.kernel;
  const s32 width = p.window.w.kernel;
  constexpr int warps = Config::threads / warp_size;
  for (s32 tap = threadIdx.x / warp_size; tap < p.window.d.kernel * height * width; tap += warps) {
    const u32 total = tap_total(p, oc, tap / width / height, tap / width % height, tap % width);
    if (lane_index() == 0) totals[tap] = total;
  }
  __syncthreads();

  const ZeroPointSums& table = p.sums;
  for (s32 entry = threadIdx.x; entry < table.d.entries * table.h.entries * table.w.entries; entry += Config::threads) {
    const s32 row = entry / table.w.entries;
    u32 sum = 0;
    p.window.d.for_each_tap<Border::zeros>(table.d.position(row / table.h.entries), [&](s64 kd, s64) {
      p.window.h.for_each_tap<Border::zeros>(table.h.position(row % table.h.entries), [&](s64 kh, s64) {
        p.window.w.for_each_tap<Border::zeros>(table.w.position(entry % table.w.entries), [&](s64 kw, s64) {
          sum += totals[(kd * height + kh) * width + kw];
        });
      });
    });
    table.data[entry * table.channels + oc] = sum;
  }
}
