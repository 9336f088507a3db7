// A 1x1 convolution with few channels, forward or backward data, which is bound by memory:
//
//   output[pixel, n] = sum over channels c of  input[pixel, c] * weights[n, c]
//
// A block keeps all the weights in shared memory, and its warps go through strips of pixels, each on its own. The input
// goes straight from global memory into the operands of mma.sync: a sum does not care in which order it takes the
// channels, so a lane keeps the vectors that it loaded, and the weights are laid out to match. The results gather in
// shared memory, and leave as one contiguous run.
//
// Expects 16-bit, channels-last data whose pixels are evenly spaced. The weights may have any plain layout.
//
// Config   threads, shared_bytes, Input, Dst, prefetches
//          inputs, outputs, m_tiles       the channels, and a strip's length in sixteens of pixels
//          load_width, store_width        the values of one access to the input, and to the output
//          inputs_innermost, dense        the order of the weights, and whether the output's pixels have no gaps
// Params   input, dst, prefetched         the last is an operand that lies as dst does, if `prefetches`
//          input_pitch, output_pitch      from one pixel to the next
//          weights, input_stride, output_stride
//          output, and those of the expression: see epilogue/output.cuh
#include "common/vector.cuh"
#include "common/warp.cuh"
#include "generated.cuh"
#include "ptx/copy.cuh"
#include "ptx/global.cuh"
#include "ptx/mma.cuh"

using Input = Config::Input;
constexpr int inputs = Config::inputs;
constexpr int outputs = Config::outputs;
constexpr int m_tiles = Config::m_tiles;
constexpr int strip = 16 * m_tiles;
constexpr int load_width = Config::load_width;
constexpr int store_width = Config::store_width;

// A pixel's channels are dealt out to four lanes in vectors. Each step of 16 takes four values from each lane.
constexpr int dealt = load_width == 8 ? 32 : 16;
constexpr int steps = ceil_div(inputs, dealt) * dealt / 16;
DEVICE u32 channel_of(u32 lane, u32 value) {
  return (value / load_width * 4 + lane % 4) * load_width + value % load_width;
}

// The outputs come in chunks of 32, in an order that leaves a lane 8 neighbours: two from each instruction.
constexpr int chunks = ceil_div(outputs, 32);
constexpr int run = access_bytes(2 * outputs) / 2;

struct Shared {
  Vector<u16, 8> weights[chunks][steps][2][warp_size];  // a lane's B operands for two instructions
  Vector<u16, strip * outputs> results[Config::threads / warp_size];
};
static_assert(sizeof(Shared) == Config::shared_bytes);

// A thread takes the four values that a lane needs of one output in one step. Neighbouring threads take what lies side
// by side in the weights.
DEVICE void stage_weights(const Params& p, Shared& shared) {
  constexpr u32 quads = 4 * steps;
  constexpr u32 count = 32 * chunks * quads;
  constexpr u32 rounds = (count - 1) / Config::threads + 1;
  const auto for_each_quad = [&](auto visit) {
#pragma unroll
    for (u32 round = 0; round < rounds; ++round) {
      const u32 i = min(round * Config::threads + threadIdx.x, count - 1);
      const u32 quad = Config::inputs_innermost ? i % quads : i / (32 * chunks);
      visit(round, Config::inputs_innermost ? i / quads : i % (32 * chunks), quad / 4, quad % 4);
    }
  };
  Vector<u16, 4> values[rounds];
  for_each_quad([&](u32 round, u32 n, u32 step, u32 lane) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const u32 c = channel_of(lane, 4 * step + j);
      const u16* const weight = p.weights + (n * p.output_stride + c * p.input_stride);
      values[round].at[j] = n < outputs && c < inputs ? __ldg(weight) : 0;
    }
  });
  for_each_quad([&](u32 round, u32 n, u32 step, u32 lane) {
    const u32 column = n % 32 / 8 * 2 + n % 2;
    const u32 eight = n % 8 / 2;
    store_vector(shared.weights[n / 32][step][eight / 2][4 * column + lane].at + eight % 2 * 4, values[round]);
  });
}

// A lane's share of pixels lane/4, lane/4 + 8 and so on.
using Rows = Vector<Vector<Vector<u16, load_width>, 4 * steps / load_width>, 2 * m_tiles>;
constexpr bool loads_early = load_width >= 4 && sizeof(Rows) <= 64;  // where there are registers for two strips

DEVICE void load(const Params& p, s32 first, Rows& rows) {
  using Word = Access<2 * load_width>::Type;
#pragma unroll
  for (int row = 0; row < 2 * m_tiles; ++row) {
    const s32 pixel = first + 8 * row + lane_index() / 4;
    const u16* const own = p.input + pixel * p.input_pitch + channel_of(lane_index(), 0);
#pragma unroll
    for (int value = 0; value < 4 * steps; value += load_width) {
      const bool exists = pixel < p.output.width && channel_of(lane_index(), value) < inputs;
      const Word word = exists ? __ldg(reinterpret_cast<const Word*>(own + 4 * value)) : Word{};
      rows.at[row].at[value / load_width] = bit_cast<Vector<u16, load_width>>(word);
    }
  }
}

DEVICE void multiply(const Shared& shared, const Rows& rows, int chunk, f32 (&sums)[m_tiles][32]) {
#pragma unroll
  for (int step = 0; step < steps; ++step) {
    u32 a[m_tiles][4];
    u32 b[2][4];
#pragma unroll
    for (int i = 0; i < 4 * m_tiles; ++i) {
      a[i / 4][i % 4] = bit_cast<Vector<u32, 2 * steps>>(rows.at[i / 4 * 2 + i % 2]).at[2 * step + i / 2 % 2];
    }
#pragma unroll
    for (int pair = 0; pair < 2; ++pair) {
      const auto words = bit_cast<Vector<u32, 4>>(load_vector<8>(shared.weights[chunk][step][pair][lane_index()].at));
#pragma unroll
      for (int i = 0; i < 4; ++i) b[pair][i] = words.at[i];
    }
    ptx::mma_tile<Input>(sums, a, b);
  }
}

// Applies the expression, and writes the results over the prefetched operand in shared memory.
DEVICE void finish(const Params& p, const f32 (&sums)[m_tiles][32], s32 first, int chunk, u16* results) {
#pragma unroll
  for (int row = 0; row < 2 * m_tiles; ++row) {
    const int pixel = 8 * row + lane_index() / 4;
    Element at = {};
    p.output.locate(0, min(first + pixel, p.output.width - 1), 0, at.index);
#pragma unroll
    for (int i = 0; i < 8; i += run) {
      const int channel = 32 * chunk + lane_index() % 4 * 8 + i;
      const int nearest = min(channel, outputs - run);
      u16* const own = results + pixel * outputs + nearest;
      const bool is_own = outputs % 32 == 0 || channel < outputs;  // else another lane writes there
      const auto old = Config::prefetches && is_own ? load_vector<run>(own) : Vector<u16, run>{};
      Vector<f32, run> values;
#pragma unroll
      for (int j = 0; j < run; ++j) {
        at.index[1] = nearest + j;
        at.prefetched = old.at[j];
        values.at[j] = result_of(p, sums[row / 2][(i + j) / 2 * 4 + row % 2 * 2 + (i + j) % 2], at);
      }
      if (channel < outputs) store_vector(own, bit_cast<Vector<u16, run>>(narrow_all<Config::Dst>(values)));
    }
  }
}

// Calls `visit(element of the strip, offset in the output, whether it exists)` for this lane's vectors.
template <typename Visit> DEVICE void for_each_vector(const Params& p, s32 first, Visit visit) {
  const s32 count = min(p.output.width - first, strip) * outputs;
#pragma unroll 8
  for (u32 i = 0; i < strip * outputs; i += warp_size * store_width) {
    const u32 element = i + lane_index() * store_width;
    const s64 in_strip = Config::dense ? element : element / outputs * p.output_pitch + element % outputs;
    if (element < strip * outputs) visit(element, first * p.output_pitch + in_strip, s32(element) < count);
  }
}

DEVICE void prefetch(const Params& p, s32 first, u16* results) {
  if constexpr (Config::prefetches) {
    for_each_vector(p, first, [&](u32 element, s64 offset, bool exists) {
      const u16* const from = p.prefetched + offset;
      if constexpr (store_width > 1) ptx::copy_or_clear<2 * store_width>(results + element, from, exists);
      else results[element] = exists ? __ldg(from) : 0;
    });
    ptx::end_copy_group();
  }
}

extern "C" __global__ void __launch_bounds__(Config::threads, 1) conv_pointwise(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  u16* const results = shared.results[threadIdx.x / warp_size].at;
  const s32 stride = gridDim.x * (Config::threads / warp_size) * strip;
  s32 first = (threadIdx.x / warp_size * gridDim.x + blockIdx.x) * strip;

  Rows rows;
  Rows next;
  load(p, first, rows);
  prefetch(p, first, results);
  stage_weights(p, shared);
  __syncthreads();
  for (; first < p.output.width; first += stride) {
    if (loads_early) load(p, first + stride, next);
    if (Config::prefetches) ptx::await_copy_groups<0>();
    __syncwarp();
    // With a count that it knew, the compiler would always load early, and run out of registers.
#pragma unroll 1
    for (int chunk = 0; 32 * chunk < p.output.channels; ++chunk) {
      f32 sums[m_tiles][32] = {};
      multiply(shared, rows, chunk, sums);
      finish(p, sums, first, chunk, results);
    }
    __syncwarp();
    if (!loads_early) load(p, first + stride, rows);
    for_each_vector(p, first, [&](u32 element, s64 offset, bool exists) {
      using Word = Access<2 * store_width>::Type;
      ptx::store_if(exists, p.dst + offset, *reinterpret_cast<const Word*>(results + element));
    });
    prefetch(p, first + stride, results);
    if (loads_early) rows = next;
  }
  if (Config::prefetches) ptx::await_copy_groups<0>();
}
