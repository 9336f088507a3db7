// The general way out of the accumulators: any output type and layout, phases, and a chain of steps of any length.
//
// A warp parks one slab of sums in shared memory, and takes it out again in vectors of channels, with neighbouring
// lanes on neighbours in the output. It needs nothing of Hopper.
#pragma once

#include "common/warp.cuh"
#include "epilogue/results.cuh"
#include "conv/repair.cuh"

// Where a lane's 32 sums lie in a slab, as matrix instructions leave them. Each pair is two neighbouring channels.
struct MatrixLanes {
  static DEVICE u32 pixel(int sum) { return lane_index() / 4 + sum / 2 % 2 * 8; }
  static DEVICE u32 channel(int sum) { return sum / 4 * 8 + lane_index() % 4 * 2 + sum % 2; }
};

// A warp's share of a tile is `Down` by `Across` slabs, and `corner_of(down, across)` says where each one lies.
template <int Down, int Across, typename Lanes = MatrixLanes> class Epilogue {
  using Sum = Config::Accumulator;
  static constexpr int width = Config::store_width, row_vectors = slab_channels / width;
  static_assert(Config::warp_bytes >= slab_pixels * slab_channels * sizeof(Sum));

 public:
  // `memory` is this warp's own `Config::warp_bytes` of shared memory.
  DEVICE Epilogue(const Params& p, char* memory, u32 = 0) : p_(p), memory_(memory) {}

  template <typename CornerOf> DEVICE void begin(CornerOf) {}
  DEVICE void drain() {}

  template <typename CornerOf> DEVICE void finish(const Sum (&sums)[Down][Across * 32], CornerOf corner_of) {
    if constexpr (Config::repairs) {
      if (ptx::in_any_lane(repair::has_nan<Down * Across * 32>(&sums[0][0]))) return send<true>(sums, corner_of);
    }
    send<false>(sums, corner_of);
  }

 private:
  // Unrolled, slabs share the arithmetic that finds their pixels. Rolled, a long chain of steps is compiled once.
  template <bool Repairs, typename CornerOf>
  DEVICE void send(const Sum (&sums)[Down][Across * 32], CornerOf corner_of) {
#pragma unroll(Config::unrolls && !Repairs ? Down * Across : 1)
    for (int slab = 0; slab < Down * Across; ++slab) {
#pragma unroll
      for (int each = 0; each < Down * Across; ++each) {  // registers can be indexed only by constants
        if (each == slab) park(&sums[each / Across][each % Across * 32]);
      }
      if constexpr (Repairs) repair_parked(p_, corner_of(slab / Across, slab % Across));
      __syncwarp();
      store(corner_of(slab / Across, slab % Across));
      __syncwarp();
    }
  }

  // The phases are side by side, so a slab holds some or all channels of its pixels in each of a few phases.
  template <typename P> DEVICE void repair_parked(const P& p, Corner corner) const {
    const auto& output = p.output;
    if (corner.channel >= output.channels) return;
    const s32 size = output.phase_channels.value, first_phase = output.phase_channels.quotient(corner.channel);
    const s32 last_phase = output.phase_channels.quotient(min(corner.channel + slab_channels, output.channels) - 1);
    s32 line = corner.line;
    const s32 first = output.take_group(line);
    const auto first_column = [&](u32 number) -> s32 { return (first_phase + number / slab_pixels) * size; };
    const auto locate = [&](u32 number, Index<5>& out) {
      return output.locate(corner.line, corner.x + number % slab_pixels, first_column(number), out);
    };
    const auto sum_at = [&](u32 number, s32 channel) {
      const u32 column = first_column(number) + channel - first - corner.channel;
      return column < slab_channels ? parked(byte_of(number % slab_pixels, column)) : nullptr;
    };
    repair::staged_sums<Sum, 2>(p, (last_phase - first_phase + 1) * slab_pixels, first, first + size, locate, sum_at);
  }

  // Runs of four channels are swizzled, so that parking and both orders of taking out spread over the banks.
  static DEVICE u32 byte_of(u32 pixel, u32 channel) {
    const u32 run = channel / 4 ^ channel / 32 ^ (pixel % 4 * 2 + pixel / 4 % 2);
    return (pixel * slab_channels + run * 4 + channel % 4) * sizeof(Sum);
  }
  DEVICE Sum* parked(u32 byte) const { return reinterpret_cast<Sum*>(memory_ + byte); }

  // `byte_of` is linear under xor, so each address is the lane's first one and a constant.
  DEVICE void park(const Sum* sums) const {
    const u32 pixel = Lanes::pixel(0), channel = Lanes::channel(0), first = byte_of(pixel, channel);
#pragma unroll
    for (int i = 0; i < 32; i += 2) {
      Sum* const to = parked(first ^ byte_of(Lanes::pixel(i) - pixel, Lanes::channel(i) - channel));
      store_vector(to, Vector<Sum, 2>{sums[i], sums[i + 1]});
    }
  }

  // An operand may be the output, so no load passes a store. Several rounds therefore load before any stores.
  DEVICE void store(Corner corner) const {
    constexpr int rounds = slab_pixels * row_vectors / warp_size, run = width < 4 ? width : 4;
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
