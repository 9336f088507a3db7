// The general way out of the accumulators: any dst type and layout, and a chain of steps of any length.
//
// A warp parks one slab of f32 in shared memory, and then loops over it an element to a lane, with neighbouring
// lanes on neighbours in dst. The loop keeps one copy of the chain where conv/epilogue_tma.cuh unrolls 32.
#pragma once

#include "common/reduce.cuh"
#include "conv/output.cuh"

// A warp's share of a tile is `Down` slabs, 64 pixels apart, by `Across` slabs.
template <int Down, int Across> class Epilogue {
  static_assert(Config::slabs_per_warp * slab_bytes >= slab_pixels * slab_channels * sizeof(f32));

 public:
  DEVICE Epilogue(const Params& p, char* slabs, u32) : p_(p), parked_(reinterpret_cast<f32*>(slabs)) {}

  DEVICE void begin(Corner) {}
  DEVICE void drain() {}

  DEVICE void finish(const f32 (&accumulators)[Down][Across * 32], Corner corner) {
#pragma unroll 1
    for (int slab = 0; slab < Down * Across; ++slab) {
#pragma unroll
      for (int each = 0; each < Down * Across; ++each) {  // registers can be indexed only by constants
        if (each == slab) park(&accumulators[each / Across][each % Across * 32]);
      }
      __syncwarp();
      store({corner.channel + slab % Across * slab_channels, corner.x + slab / Across * 64, corner.line});
      __syncwarp();
    }
  }

 private:
  // Rows are rotated against each other, so that neither a row nor a column falls in one bank.
  DEVICE f32& parked(int pixel, int channel) const {
    return parked_[pixel * slab_channels + (channel + 2 * pixel) % slab_channels];
  }

  DEVICE void park(const f32* values) const {
#pragma unroll
    for (int i = 0; i < 32; ++i) parked(lane_index() / 4 + i / 2 % 2 * 8, i / 4 * 8 + lane_index() % 4 * 2 + i % 2) = values[i];
  }

  DEVICE void store(Corner corner) const {
#pragma unroll 2
    for (int i = lane_index(); i < slab_pixels * slab_channels; i += warp_size) {
      const int pixel = Config::channels_last ? i / slab_channels : i % slab_pixels;
      const int channel = Config::channels_last ? i % slab_channels : i / slab_pixels;
      if (corner.x + pixel >= p_.output.width || corner.channel + channel >= p_.output.channels) continue;
      const Index<5> at = p_.output.index(corner.line, corner.x + pixel, corner.channel + channel);
      p_.dst.write(at, apply_steps(p_, parked(pixel, channel), at));
    }
  }

  const Params& p_;
  f32* const parked_;
};
