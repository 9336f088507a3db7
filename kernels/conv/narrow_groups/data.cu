// Forward and backward-data convolution with narrow groups, on tensor cores, with the weights in registers. Takes 2-D,
// channels-last f16 and bf16 whose pixels are 16-byte aligned, and pads with zeros.
//
// A block slides down one strip of the wide image, for one set of whole groups. Each warp has up to 16 of its output
// channels as the rows of A, and reads a window of its input channels as B. One read of a row serves all taps along H,
// whose sums stay in registers until their last row has passed. Strided backward data has sums for each phase. A step
// has no branch, so that its copies and stores are issued between its products.
//
// A holds zeros wherever the window is of another group, so a sum that turns out NaN is repaired.
//
// Config   those of pipeline.cuh
//          warp_outputs, depth             a warp's output channels, and its window in sixteens of channels
//          vector_inputs, vector_outputs   the weights that are loaded at once; one of the two is 1
//          Dst, Staged                     the types of the output, and of the sums in shared memory
//          prefetches, holds, repairs      whether `prefetched` and `held` are read, and whether A holds zeros
// Params   those of pipeline.cuh, of conv/repair.cuh and of the expression
//          input, output                   wide images
//          prefetched, held                an operand that lies as the output does, and one value for each channel
#include "conv/narrow_groups/epilogue.cuh"
#include "ptx/mma.cuh"
#include "ptx/packed.cuh"

using Rows = HaloRows<4>;
using Weights = u32[H::taps][W::taps][Config::depth][4];

// The order of rows and of K is free, so a lane has two neighbouring outputs by four neighbouring inputs of each
// product. These are the first of each, from the start of the set.
struct LaneChannels {
  s32 output;
  s32 input;
  bool has_rows;

  DEVICE LaneChannels(const Params& p, u32 thread) {
    const s32 first_output = thread / warp_size * Config::warp_outputs;
    const s32 in_warp = thread % warp_size / 4 * 2;
    output = first_output + in_warp;
    input = (p.group_outputs.quotient(first_output) * p.group_inputs & -4) + thread % 4 * 4;
    has_rows = in_warp < Config::warp_outputs;
  }
};

// A lane's weights, loaded in vectors along whichever channels are contiguous.
class LoadedWeights {
 public:
  DEVICE LoadedWeights(const Params& p, s32 set, LaneChannels own, bool has_output) {
    const WeightsStrides& strides = p.weights_strides;
#pragma unroll
    for (int number = 0; number < Config::depth * vectors; ++number) {
      const int k = number / vectors;
      const int vector = number % vectors;
      const int column = 16 * k + (by_outputs ? vector : vector * width % 4);
      s32 group = set * p.output.set_channels + own.output + (by_outputs ? 0 : vector * width / 4);
      const s32 output = p.group_outputs.divmod(group);
      const s32 input = set * p.input.set_channels + own.input + column - group * p.group_inputs;
      const s32 offset = group * strides.group + output * strides.output + input * strides.input;
      const bool exists = has_output & (u32(input) < u32(p.group_inputs));
      const auto* const first = ptx::settled(p.weights.data + (strides.first + (exists ? offset : 0)));
#pragma unroll
      for (int i = 0; i < width; ++i) masks_[k].at[vector * width + i] = -u16(exists);
#pragma unroll
      for (int tap = 0; tap < taps; ++tap) {
        const auto* const from = first + (tap / W::taps * strides.h + tap % W::taps * strides.w);
        words_[tap][k].at[vector] = __ldg(reinterpret_cast<const Word*>(from));
      }
    }
  }

  // Makes them fragments of A. Only this waits for the loads.
  DEVICE void arrange(Weights& weights) const {
#pragma unroll
    for (int number = 0; number < taps * Config::depth; ++number) {
      const int tap = number / Config::depth;
      const int k = number % Config::depth;
      const auto loaded = bit_cast<uint4>(words_[tap][k]);
      const auto mask = bit_cast<uint4>(masks_[k]);
      const u32 pairs[4] = {loaded.x & mask.x, loaded.y & mask.y, loaded.z & mask.z, loaded.w & mask.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) {  // the output is i % 2, and the half of K is i / 2
        const u32 transposed = ptx::pick_bytes(pairs[i / 2 * 2], pairs[i / 2 * 2 + 1], i % 2 ? 0x7632 : 0x5410);
        weights[tap / W::taps][tap % W::taps][k][i] = by_outputs ? transposed : pairs[i % 2 * 2 + i / 2];
      }
    }
  }

 private:
  static constexpr int width = Config::vector_outputs * Config::vector_inputs;
  static constexpr int vectors = 8 / width;
  static constexpr bool by_outputs = Config::vector_outputs == 2;
  using Word = Access<2 * width>::Type;

  Vector<Word, vectors> words_[taps][Config::depth];
  Vector<u16, 8> masks_[Config::depth];
};

// A lane's fragment of B: four channels from `input` on, of what tap `kw` reads for one pixel of a run.
DEVICE Vector<u32, 2> load_pixels(const char* stage, u32 lane, u32 input, int row, int kw, int k, int run) {
  const char* const first = stage + (Rows::byte_of(lane / 4, kw, input / 8 + 2 * k) + input % 8 * 2);
  return load_vector<2>(reinterpret_cast<const u32*>(first + (row * halo_bytes + run * 8 * W::step * slot_bytes)));
}

DEVICE constexpr int phase_of(int kh, int kw) { return H::phase(kh) * W::phases + W::phase(kw); }

// `sums[age]` are those of the row of the grid that began `age` steps ago.
DEVICE void multiply(Sums (&sums)[H::lag + 1], const Weights& weights, const char* stage, u32 input) {
#pragma unroll
  for (int number = 0; number < H::step * W::taps * Config::depth * Config::runs; ++number) {
    const int run = number % Config::runs;
    const int k = number / Config::runs % Config::depth;
    const int kw = number / Config::runs / Config::depth % W::taps;
    const int row = number / Config::runs / Config::depth / W::taps;
    const auto pixels = load_pixels(stage, threadIdx.x % warp_size, input, row, kw, k, run);
#pragma unroll
    for (int kh = H::taps - 1; kh >= 0; --kh) {
      f32* const own = sums[H::offset(kh) / H::step][phase_of(kh, kw) * Config::runs + run];
      if (H::offset(kh) % H::step == row) ptx::mma<Config::Input>(own, weights[kh][kw][k], pixels.at);
    }
  }
}

DEVICE bool needs_repair(const Sums& sums) {
  return Config::repairs && ptx::in_any_lane(repair::has_nan<4 * phases * Config::runs>(&sums[0][0]));
}

// 2.0, which has the same bits in f16 and bf16, for each of a pair of factors that is NaN, and 0 for any other.
constexpr u32 twos = 0x40004000;
DEVICE u32 mark_nan(u32 pair) {
  constexpr u32 infinity_bits = is_same<Config::Input, f16> ? 0x7C00 : 0x7F80;
  return ((pair & 0x7FFF7FFF) + (0x7FFF - infinity_bits) * 0x10001) >> 1 & twos;
}

// Whether each of the warp's finished sums that is NaN has a factor that is NaN among its last taps, whose inputs are
// still in `stage`. The tensor cores count those factors, so that a tensor full of NaN costs no further global load.
DEVICE bool nans_are_real(const Params& p, const Sums& sums, const Weights& weights, const char* stage,
                          bool has_output) {
  u64 nans[phases] = {};  // four bits for each run, which frees the registers of the sums
#pragma unroll
  for (int i = 0; i < 4 * phases * Config::runs; ++i) {
    if (is_nan(sums[i / 4][i % 4])) nans[i / 4 / Config::runs] |= 1ull << i % (4 * Config::runs);
  }
  const u32 thread = ptx::kept(threadIdx.x);  // afresh, so that the mainloop holds no registers for this
  const LaneChannels own(p, thread);
  u32 own_group[Config::depth][4] = {};  // an A with 2.0 for each weight that the problem has
#pragma unroll
  for (int i = 0; i < 8 * Config::depth; ++i) {
    const int row = i / 4 % 2;
    const u32 input = own.input + i / 8 * 16 + i % 4 - p.group_outputs.quotient(own.output + row) * p.group_inputs;
    if (input < u32(p.group_inputs)) own_group[i / 8][i % 4 / 2 * 2 + row] |= u16(twos) << i % 2 * 16;
  }
  bool in_doubt = false;
#pragma unroll
  for (int phase = 0; phase < phases; ++phase) {
    const auto for_each_last_tap = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < taps * Config::depth; ++i) {
        const int kh = i / Config::depth / W::taps;
        const int kw = i / Config::depth % W::taps;
        if (H::offset(kh) / H::step == H::lag && phase_of(kh, kw) == phase) visit(kh, kw, i % Config::depth);
      }
    };
    Vector<f32, 4> in_weights = {};
    for_each_last_tap([&](int kh, int kw, int k) {
      const u32 everywhere[2] = {twos, twos};
      u32 marks[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) marks[i] = mark_nan(ptx::kept(weights[kh][kw][k][i]));
      ptx::mma<Config::Input>(in_weights.at, marks, everywhere);
    });
#pragma unroll 1
    for (int run = 0; run < Config::runs; ++run) {
      Vector<f32, 4> counts = in_weights;
      for_each_last_tap([&](int kh, int kw, int k) {
        const auto pixels = load_pixels(stage, thread % warp_size, own.input, H::offset(kh) % H::step, kw, k, run);
        const u32 marks[2] = {mark_nan(pixels.at[0]), mark_nan(pixels.at[1])};
        ptx::mma<Config::Input>(counts.at, own_group[k], marks);
      });
#pragma unroll
      for (int i = 0; i < 4; ++i) in_doubt |= nans[phase] >> i & (counts.at[i] == 0);
      nans[phase] >>= 4;
    }
  }
  return !ptx::in_any_lane(in_doubt & has_output);
}

// Shared memory holds the stages, then the epilogue's buffers.
extern "C" __global__ void __launch_bounds__(Config::threads, Config::blocks_per_sm)
conv_narrow_groups_data(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  s32 number = blockIdx.x;
  const s32 set = p.strips.sets.divmod(number);
  const Strips::Tile tile = p.strips.tile(number);
  const LaneChannels own(p, threadIdx.x);
  const bool has_output = own.has_rows && set * p.output.set_channels + own.output < p.output.channels;
  const LoadedWeights loaded(p, set, own, has_output);

  s32 step = Rows::first_step(p.input, tile);
  Rows rows(p.input, set, tile, step);
  Epilogue epilogue(p, set, tile, step - H::lag, own.has_rows ? own.output : Epilogue::no_channel);
  const auto load = [&](char* stage) {
    rows.load(stage);
    epilogue.prefetch(stage);
  };
  CopyRing<Epilogue::stage_bytes, decltype(load)> ring(load);
  Weights weights;
  loaded.arrange(weights);

  Sums sums[H::lag + 1] = {};
  const Sums& finished = sums[H::lag];
#pragma unroll 1
  for (; step < Rows::end_step(p.input, tile); ++step) {
    const char* const stage = ring.next();
    grow_older(sums);
    multiply(sums, weights, stage, own.input);
    epilogue.store(stage);
    epilogue.put(finished);
    if (needs_repair(finished) && !nans_are_real(p, finished, weights, stage, has_output)) epilogue.repair();
  }

  // The last rows have only padding left to read.
#pragma unroll 1
  for (;; ++step) {
    if (!Config::prefetches) __syncthreads();
    epilogue.store(Config::prefetches ? ring.next() : memory);
    if (step >= tile.rows + H::lag) break;
    grow_older(sums);
    epilogue.put(finished);
    if (needs_repair(finished)) epilogue.repair();
  }
  ptx::await_copy_groups<0>();
}
