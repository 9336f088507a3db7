// Forward and backward-data convolution with narrow groups, on tensor cores, with the weights in registers.
//
// A block slides down one strip of the sheet, for one set of whole groups. Each warp has up to 16 of its output
// channels as the rows of A, and reads a window of `Config::depth` times 16 input channels as B. One read of a row
// serves all taps along H, whose sums stay in registers until their last row has passed. Strided backward data has sums
// for each phase. A step has no branch, so that its copies and stores are issued between its products.
//
// A holds zeros wherever the window is of another group, so a sum that turns out NaN is repaired.
//
// Takes 2-D, channels-last f16 and bf16 whose pixels are 16-byte aligned, and pads with zeros.
#include "conv/narrow_groups/store.cuh"
#include "ptx/copy.cuh"
#include "ptx/hints.cuh"
#include "ptx/mma.cuh"
#include "ptx/packed.cuh"

using Rows = HaloRows<4>;
using Weights = u32[Down::taps][Across::taps][Config::depth][4];

// The order of rows and of K is free, so a lane has two neighbouring outputs by four neighbouring inputs of each
// product. It loads them in vectors along whichever of the two is contiguous.
class LoadedWeights {
 public:
  // `output` and `input` count from the start of the set.
  DEVICE LoadedWeights(const Params& p, s32 set, s32 output, s32 input, bool has_output) {
    const WeightsSteps& steps = p.weights_steps;
#pragma unroll
    for (int number = 0; number < Config::depth * vectors; ++number) {
      const int k = number / vectors, vector = number % vectors;
      const int row = by_outputs ? 0 : vector * width / 4, column = by_outputs ? vector : vector * width % 4;
      s32 group = set * p.output.set_channels + output + row;
      const s32 own_output = p.group_outputs.divmod(group);
      const s32 own_input = set * p.input.set_channels + input + 16 * k + column - group * p.group_inputs;
      const s32 offset = group * steps.group + own_output * steps.output + own_input * steps.input;
      const bool exists = has_output & (u32(own_input) < u32(p.group_inputs));
      const auto* const first = ptx::settled(p.weights.data + (steps.first + (exists ? offset : 0)));
#pragma unroll
      for (int i = 0; i < width; ++i) masks_[k].at[vector * width + i] = -u16(exists);
#pragma unroll
      for (int tap = 0; tap < taps; ++tap) {
        const auto* const from = first + (tap / Across::taps * steps.down + tap % Across::taps * steps.across);
        words_[tap][k].at[vector] = __ldg(reinterpret_cast<const Word*>(from));
      }
    }
  }

  // Only this waits for the loads.
  DEVICE void arrange(Weights& weights) const {
#pragma unroll
    for (int number = 0; number < taps * Config::depth; ++number) {
      const int tap = number / Config::depth, k = number % Config::depth;
      const auto loaded = bit_cast<uint4>(words_[tap][k]), mask = bit_cast<uint4>(masks_[k]);
      const u32 pairs[4] = {loaded.x & mask.x, loaded.y & mask.y, loaded.z & mask.z, loaded.w & mask.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int output = i % 2, half = i / 2;
        const u32 transposed = ptx::pick_bytes(pairs[2 * half], pairs[2 * half + 1], output ? 0x7632 : 0x5410);
        weights[tap / Across::taps][tap % Across::taps][k][i] = by_outputs ? transposed : pairs[2 * output + half];
      }
    }
  }

 private:
  static constexpr int width = Config::vector_outputs * Config::vector_inputs, vectors = 8 / width;
  static constexpr int taps = Down::taps * Across::taps;
  static constexpr bool by_outputs = Config::vector_outputs == 2;
  using Word = Access<2 * width>::Type;

  Vector<Word, vectors> words_[taps][Config::depth];
  Vector<u16, 8> masks_[Config::depth];
};

// The lane's share of B: four channels from `input` on, of one pixel of a run.
DEVICE Vector<u32, 2> load_pixels(const char* stage, u32 lane, u32 input, int row, int across, int k, int run) {
  const char* const first = stage + (Rows::place(lane / 4, across, input / 8 + 2 * k) + input % 8 * 2);
  const int further = row * halo_bytes + run * 8 * Across::step * slot_bytes;
  return load_vector<2>(reinterpret_cast<const u32*>(first + further));
}

// `sums[age]` are those of the row of the grid that began `age` steps ago.
DEVICE void multiply(Sums (&sums)[Down::lag + 1], const Weights& weights, const char* stage, u32 input) {
#pragma unroll
  for (int number = 0; number < Down::step * Across::taps * Config::depth * Config::runs; ++number) {
    const int run = number % Config::runs, k = number / Config::runs % Config::depth;
    const int tap = number / Config::runs / Config::depth, across = tap % Across::taps, row = tap / Across::taps;
    const auto pixels = load_pixels(stage, threadIdx.x % 32, input, row, across, k, run);
#pragma unroll
    for (int down = Down::taps - 1; down >= 0; --down) {
      const int phase = Down::phase(down) * Across::phases + Across::phase(across);
      f32* const own = sums[Down::offset(down) / Down::step][phase * Config::runs + run];
      if (Down::offset(down) % Down::step == row) ptx::mma<Config::Input>(own, weights[down][across][k], pixels.at);
    }
  }
}

// 2.0 for each of two inputs or weights that is NaN, and 0 for any other. It has the same bits in f16 and bf16.
constexpr u32 twos = 0x40004000;
DEVICE u32 mark_nan(u32 pair) {
  constexpr u32 infinity_bits = is_same<Config::Input, f16> ? 0x7C00 : 0x7F80;
  return ((pair & 0x7FFF7FFF) + (0x7FFF - infinity_bits) * 0x10001) >> 1 & twos;
}

DEVICE bool needs_repair(const Sums& sums) {
  return Config::repairs && ptx::in_any_lane(repair::has_nan<sizeof(Sums) / sizeof(f32)>(&sums[0][0]));
}

// Whether each of the warp's finished sums that is NaN has a factor that is NaN among its last taps, whose inputs are
// still in `stage`. The tensor cores count those factors, so that a tensor full of NaN costs no further global load.
DEVICE bool nans_are_real(const Params& p, const Sums& sums, const Weights& weights, const char* stage, bool has_output) {
  u64 nans[Down::phases * Across::phases] = {};  // four bits for each run. The sums' registers are then free
#pragma unroll
  for (int i = 0; i < sizeof(Sums) / sizeof(f32); ++i) {
    if (is_nan(sums[i / 4][i % 4])) nans[i / 4 / Config::runs] |= 1ull << i % (4 * Config::runs);
  }
  const u32 thread = ptx::kept(threadIdx.x);
  const s32 first_output = thread / 32 * Config::warp_outputs, output = first_output + thread % 32 / 4 * 2;
  const s32 input = (p.group_outputs.quotient(first_output) * p.group_inputs & -4) + thread % 4 * 4;

  u32 own_group[Config::depth][4] = {};  // as A
#pragma unroll
  for (int number = 0; number < 8 * Config::depth; ++number) {
    const int k = number / 8, row = number / 4 % 2, column = number % 4;
    const u32 in_group = input + 16 * k + column - p.group_outputs.quotient(output + row) * p.group_inputs;
    if (in_group < u32(p.group_inputs)) own_group[k][column / 2 * 2 + row] |= u16(twos) << column % 2 * 16;
  }
  bool in_doubt = false;
#pragma unroll
  for (int phase = 0; phase < Down::phases * Across::phases; ++phase) {
    const auto for_each_last_tap = [&](auto visit) {
#pragma unroll
      for (int number = 0; number < Down::taps * Across::taps * Config::depth; ++number) {
        const int k = number % Config::depth, tap = number / Config::depth;
        const int down = tap / Across::taps, across = tap % Across::taps;
        const bool is_last = Down::offset(down) / Down::step == Down::lag;
        if (is_last && Down::phase(down) * Across::phases + Across::phase(across) == phase) visit(down, across, k);
      }
    };
    Vector<f32, 4> in_weights = {};
    for_each_last_tap([&](int down, int across, int k) {
      u32 marks[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) marks[i] = mark_nan(ptx::kept(weights[down][across][k][i]));
      const u32 everywhere[2] = {twos, twos};
      ptx::mma<Config::Input>(in_weights.at, marks, everywhere);
    });
#pragma unroll 1
    for (int run = 0; run < Config::runs; ++run, nans[phase] >>= 4) {
      Vector<f32, 4> counts = in_weights;
      for_each_last_tap([&](int down, int across, int k) {
        const auto pixels = load_pixels(stage, thread % 32, input, Down::offset(down) % Down::step, across, k, run);
        const u32 marks[2] = {mark_nan(pixels.at[0]), mark_nan(pixels.at[1])};
        ptx::mma<Config::Input>(counts.at, own_group[k], marks);
      });
#pragma unroll
      for (int i = 0; i < 4; ++i) in_doubt |= nans[phase] >> i & (counts.at[i] == 0);
    }
  }
  return !ptx::in_any_lane(in_doubt & has_output);
}

// Shared memory holds the stages, then the outbox.
extern "C" __global__ void __launch_bounds__(Config::threads, Config::blocks_per_sm)
conv_narrow_groups_data(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  s32 number = blockIdx.x;
  const s32 set = p.strips.sets.divmod(number);
  const Strips::Tile tile = p.strips.tile(number);

  const s32 first_output = threadIdx.x / 32 * Config::warp_outputs, in_warp = threadIdx.x % 32 / 4 * 2;
  const s32 output = first_output + in_warp;
  const s32 input = (p.group_outputs.quotient(first_output) * p.group_inputs & -4) + threadIdx.x % 4 * 4;
  const bool has_row = in_warp < Config::warp_outputs;
  const bool has_output = has_row && set * p.output.set_channels + output < p.output.channels;
  const LoadedWeights loaded(p, set, output, input, has_output);

  s32 step = Rows::first_step(p.input, tile);
  Rows rows(p.input, set, tile, step);
  Outbox outbox(p, set, tile, step - Down::lag, has_row ? output : Outbox::no_channel);
  const auto load = [&](char* stage) { rows.load(stage), outbox.prefetch(stage); };
  CopyRing<Outbox::stage_bytes, decltype(load)> ring(load);
  Weights weights;
  loaded.arrange(weights);

  Sums sums[Down::lag + 1] = {};
#pragma unroll 1
  for (; step < Rows::end_step(p.input, tile); ++step) {
    const char* const stage = ring.next();
    grow_older(sums);
    multiply(sums, weights, stage, input);
    outbox.send(stage), outbox.put(sums[Down::lag]);
    if (!needs_repair(sums[Down::lag])) continue;
    if (!nans_are_real(p, sums[Down::lag], weights, stage, has_output)) outbox.repair();
  }
#pragma unroll 1
  for (;; ++step) {
    outbox.send(Config::prefetches ? ring.next() : (__syncthreads(), memory));
    if (step >= tile.rows + Down::lag) break;
    grow_older(sums), outbox.put(sums[Down::lag]);
    if (needs_repair(sums[Down::lag])) outbox.repair();
  }
  ptx::await_copy_groups<0>();
}
