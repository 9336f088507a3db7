// The gradient of a convolution's bias, the sum of diff_dst over all its pixels: one warp for each channel.
//
// Config  Math
// Params  diff_bias, walk     the output, and the order of its elements
//         diff_dst, pixels    the input, and the order of its pixels
#include "common/warp.cuh"
#include "generated.cuh"

extern "C" __global__ void __launch_bounds__(Config::threads, 2)
conv_direct_bias(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each<warp_size>(p.walk, [&](const Index<1>& channel) {
    const s64 pixels = p.walk.is_padding(channel) ? 0 : p.pixels.count;
    f64 sum = 0;
    for (s64 number = lane_index(); number < pixels; number += warp_size) {
      Index<5> at = p.pixels[number];
      at[1] = channel[0];
      sum += p.diff_dst.read<Config::Math>(at);
    }
    sum = warp_sum(sum);
    if (lane_index() == 0) p.diff_bias.write(channel, Config::Math(sum));
  });
}
