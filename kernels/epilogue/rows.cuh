// The general epilogue: any output type and layout, phases, and an expression of any length.
//
// A warp parks one slab of sums in shared memory, and takes it out again in vectors of channels, with neighbouring
// lanes on neighbours in the output. It needs nothing of Hopper.
//
// Config  unrolls          whether the expression is short enough to repeat for each vector
//         along_channels   whether neighbouring lanes take neighbouring channels, or else pixels
#pragma once

#include "common/warp.cuh"
#include "epilogue/results.cuh"

// Where a lane's 32 sums lie in a slab, as matrix instructions leave them. Each pair is two neighbouring channels.
struct MatrixLanes {
  static DEVICE u32 pixel(int sum) { return lane_index() / 4 + sum / 2 % 2 * 8; }
  static DEVICE u32 channel(int sum) { return sum / 4 * 8 + lane_index() % 4 * 2 + sum % 2; }
};

template <int Down, int Across, typename Lanes = MatrixLanes> class Epilogue {
  using Sum = Config::Accumulator;
  static constexpr int width = Config::store_width;
  static constexpr int row_vectors = slab_channels / width;
  static_assert(Config::warp_bytes >= slab_pixels * slab_channels * sizeof(Sum));

 public:
  DEVICE Epilogue(const Params& p, char* memory, u32 = 0) : p_(p), memory_(memory) {}

  template <typename CornerOf> DEVICE void begin(CornerOf) {}
  DEVICE void drain() {}

  template <typename CornerOf> DEVICE void finish(const Sum (&sums)[Down][Across * 32], CornerOf corner_of) {
    if constexpr (Config::repairs) {
      if (ptx::in_any_lane(needs_repair<Down * Across * 32>(&sums[0][0]))) return send<true>(sums, corner_of);
    }
    send<false>(sums, corner_of);
  }

 private:
  // Unrolled, slabs share the arithmetic that finds their pixels. Rolled, a long expression is compiled once.
  template <bool Repairs, typename CornerOf>
  DEVICE void send(const Sum (&sums)[Down][Across * 32], CornerOf corner_of) {
#pragma unroll(Config::unrolls && !Repairs ? Down * Across : 1)
    for (int slab = 0; slab < Down * Across; ++slab) {
#pragma unroll
      for (int each = 0; each < Down * Across; ++each) {  // registers can be indexed only by constants
        if (each == slab) park(&sums[each / Across][each % Across * 32]);
      }
      if constexpr (Repairs) {
        const auto slab_at = [&](u32 pixel, u32 channel) { return parked(byte_of(pixel, channel)); };
        repair_slab<Sum>(p_, corner_of(slab / Across, slab % Across), slab_at);
      }
      __syncwarp();
      store(corner_of(slab / Across, slab % Across));
      __syncwarp();
    }
  }

  // Runs of four channels are swizzled, so that parking and both orders of taking out spread over the banks.
  static DEVICE u32 byte_of(u32 pixel, u32 channel) {
    const u32 run = channel / 4 ^ channel / 32 ^ (pixel % 4 * 2 + pixel / 4 % 2);
    return (pixel * slab_channels + run * 4 + channel % 4) * sizeof(Sum);
  }
  DEVICE Sum* parked(u32 byte) const { return reinterpret_cast<Sum*>(memory_ + byte); }

  // `byte_of` is linear under xor, so each address is the lane's first one and a constant.
  DEVICE void park(const Sum* sums) const {
    const u32 pixel = Lanes::pixel(0);
    const u32 channel = Lanes::channel(0);
    const u32 first = byte_of(pixel, channel);
#pragma unroll
    for (int i = 0; i < 32; i += 2) {
      Sum* const to = parked(first ^ byte_of(Lanes::pixel(i) - pixel, Lanes::channel(i) - channel));
      store_vector(to, Vector<Sum, 2>{sums[i], sums[i + 1]});
    }
  }

  // An operand may be the output, so no load passes a store. Several rounds therefore load before any stores.
  DEVICE void store(Corner corner) const {
    constexpr int rounds = slab_pixels * row_vectors / warp_size;
    constexpr int run = width < 4 ? width : 4;
    constexpr int batch = !Config::reads_operands ? 1 : Config::unrolls ? 4 : 2;
#pragma unroll(Config::unrolls ? rounds / batch : 2 / batch)
    for (int first = 0; first < rounds; first += batch) {
      if (!Config::along_channels && corner.channel + first * 2 * width >= p_.output.channels) break;
      Results results[batch];
#pragma unroll
      for (int round = 0; round < batch; ++round) {
        const u32 i = (first + round) * warp_size + lane_index();
        const u32 pixel = Config::along_channels ? i / row_vectors : i % slab_pixels;
        const u32 channel = (Config::along_channels ? i % row_vectors : i / slab_pixels) * width;
        Vector<Sum, run> sums[width / run];
#pragma unroll
        for (int j = 0; j < width / run; ++j) sums[j] = load_vector<run>(parked(byte_of(pixel, channel + j * run)));
        const auto all = bit_cast<Vector<Sum, width>>(sums);
        results[round] = results_at(p_, all.at, corner.line, corner.x + pixel, corner.channel + channel);
      }
#pragma unroll
      for (const Results& each : results) each.store();
    }
  }

  const Params& p_;
  char* const memory_;
};
