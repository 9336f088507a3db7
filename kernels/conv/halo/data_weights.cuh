// The weights of conv/halo/data.cu as its operand B in shared memory: [piece of K][column], a piece each.
#pragma once

#include "generated.cuh"

// What the planner's table says of a piece, or if `WeightsAccess::across_columns` of those of eight neighbouring
// channels. Its values lie `Params::weight_steps` apart, and are zeros where `mask` has no bit.
struct alignas(8) WeightsPiece {
  s32 offset;
  u16 channel, mask;
};

// The inverse of the planner's order of columns: see conv/halo/store.cuh.
DEVICE u32 column_of(u32 channel) {
  constexpr u32 held = Config::store_width < 2 ? 2 : Config::store_width;
  return channel / (4 * held) * 4 * held + channel % held / 2 * 8 + channel / held % 4 * 2 + channel % 2;
}

// For all threads of a block. `weights` starts at its slice, which has `channels` outputs.
DEVICE void lay_out_weights(const Params& p, const u16* weights, s32 channels) {
  constexpr WeightsAccess access = Config::weights_access;
  u16* const to = reinterpret_cast<u16*>(memory + p.weights_at);
#pragma unroll(access == WeightsAccess::along_k ? 8 : access == WeightsAccess::singly ? 3 : 1)
  for (u32 i = threadIdx.x; i < p.weights_entries; i += Config::threads) {
    const auto piece = bit_cast<WeightsPiece>(__ldg(static_cast<const u64*>(p.weights_table) + i));
    const u32 mask = piece.channel < channels ? piece.mask : 0;
    if constexpr (access == WeightsAccess::along_k) {
      ptx::copy_or_clear<piece_bytes>(to + 8 * i, weights + piece.offset, mask);
    } else {
      constexpr int width = access == WeightsAccess::singly ? 1 : 8;
      Vector<u16, width> loaded[8] = {};
#pragma unroll
      for (int k = 0; k < 8; ++k) {
        if (mask >> k & 1) loaded[k] = load_vector<width>(weights + (piece.offset + p.weight_steps.at[k]));
      }
#pragma unroll
      for (u32 j = 0; j < width; ++j) {
        Vector<u16, 8> values;
#pragma unroll
        for (int k = 0; k < 8; ++k) values.at[k] = loaded[k].at[j];
        const u32 channel = width * i % Config::columns;
        store_vector(to + 8 * (width == 1 ? i : width * i - channel + column_of(channel + j)), values);
      }
    }
  }
}
