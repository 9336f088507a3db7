// The first pass of a bias gradient: a block sums a range of the pixels of diff_dst for some channels, and stores one
// row of the partial sums that gemm/split_k.cu adds up.
//
// A thread loads vectors of `Config::width` channels, or of that many pixels of one channel. If the tensor's address
// is not aligned for them, it loads their elements one by one, and the result is the same.
//
// Config  Input, Accumulator, width, along_channels
// Params  diff_dst, grid, channels, pixels    the input and its sizes
//         partials, row_stride                the output
//         lanes, channel_tiles                the threads across the channels of a block, and the blocks across all
//         split_pixels                        the pixels of a block
#include "common/vector.cuh"
#include "generated.cuh"

using Sum = Config::Accumulator;
using Values = Vector<Config::Input, Config::width>;
constexpr int thread_channels = Config::along_channels ? Config::width : 1;
constexpr int thread_pixels = Config::width / thread_channels;
using Sums = Vector<Sum, thread_channels>;

template <bool Aligned> DEVICE Values load(const Config::Input* address) {
  if (Aligned) return load_vector<Config::width>(address);
  Values values;
#pragma unroll
  for (int i = 0; i < Config::width; ++i) values.at[i] = address[i];
  return values;
}

// Sums the pixels from `first` up to `end`, `step` apart.
template <bool Aligned> DEVICE Sums thread_sums(const Params& p, s32 channel, u32 first, u32 end, u32 step) {
  constexpr int in_flight = Aligned ? 4 : 1;
  Sums sums = {};
#pragma unroll 1
  for (u32 pixel = first; pixel < end; pixel += in_flight * step) {
    Values values[in_flight] = {};
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      if (pixel + i * step < end) values[i] = load<Aligned>(&p.diff_dst[p.grid.index(pixel + i * step, channel)]);
    }
#pragma unroll
    for (const Values& each : values) {
      const auto wide = widen_all<Sum>(each);
#pragma unroll
      for (int i = 0; i < Config::width; ++i) sums.at[i % thread_channels] += wide.at[i];
    }
  }
  return sums;
}

extern "C" __global__ void __launch_bounds__(Config::threads, 3) conv_bias_sums(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  __shared__ Sums totals[Config::threads];
  // The block's threads stand in `rows` of `lanes`: across are channels, and down are pixels.
  s32 split = blockIdx.x;
  s32 row = threadIdx.x;
  const s32 lanes = p.lanes.value;
  const s32 rows = p.lanes.quotient(Config::threads);
  const s32 channel = (p.channel_tiles.divmod(split) * lanes + p.lanes.divmod(row)) * thread_channels;

  Sums sums = {};
  if (row < rows && channel < p.channels) {
    const u32 begin = split * p.split_pixels;
    const u32 end = min(begin + p.split_pixels, u32(p.pixels));
    const u32 first = begin + row * thread_pixels;
    const u32 step = rows * thread_pixels;
    if (u64(p.diff_dst.data) % sizeof(Values) == 0) sums = thread_sums<true>(p, channel, first, end, step);
    else sums = thread_sums<false>(p, channel, first, end, step);
  }

  for (s32 left = rows; left > 1; left = ceil_div(left, 2)) {  // the upper half of the rows hand over to the lower
    const s32 half = ceil_div(left, 2);
    if (row >= half && row < left) totals[threadIdx.x] = sums;
    __syncthreads();
    if (row + half < left) add_to(sums, Sums(totals[threadIdx.x + half * lanes]));
  }
  if (row > 0 || channel >= p.channels) return;
#pragma unroll
  for (int i = 0; i < thread_channels; ++i) p.partials[s64(split) * p.row_stride + channel + i] = sums.at[i];
}
