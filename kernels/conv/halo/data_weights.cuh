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

// A load that the compiler may move before any store.
template <int Width> DEVICE Vector<u16, Width> load_constant(const u16* address) {
  return bit_cast<Vector<u16, Width>>(__ldg(reinterpret_cast<const typename Access<2 * Width>::Type*>(address)));
}

// `Width` pieces, from the eight values or vectors that start at `piece`.
template <int Width> DEVICE void gather_weights(const Params& p, u16* to, const u16* weights, WeightsPiece piece, u32 entry) {
  Vector<u16, Width> loaded[8] = {};
#pragma unroll
  for (int k = 0; k < 8; ++k) {
    if (piece.mask >> k & 1) loaded[k] = load_constant<Width>(weights + (piece.offset + p.weight_steps.at[k]));
  }
#pragma unroll
  for (u32 j = 0; j < Width; ++j) {
    Vector<u16, 8> values;
#pragma unroll
    for (int k = 0; k < 8; ++k) values.at[k] = loaded[k].at[j];
    const u32 channel = Width * entry % Config::columns;
    const u32 place = Width == 1 ? entry : Width * entry - channel + column_of(channel + j);
    if (entry < p.weights_entries) store_vector(to + 8 * place, values);
  }
}

// For all threads of a block. `weights` starts at its slice, which has `channels` outputs.
DEVICE void lay_out_weights(const Params& p, const u16* weights, s32 channels) {
  constexpr WeightsAccess access = Config::weights_access;
  constexpr int in_flight = access == WeightsAccess::along_k ? 10 : access == WeightsAccess::singly ? 3 : 1;
  u16* const to = reinterpret_cast<u16*>(memory + p.weights_at);
#pragma unroll 1
  for (u32 first = threadIdx.x; first < p.weights_entries; first += in_flight * Config::threads) {
    WeightsPiece pieces[in_flight];
#pragma unroll
    for (u32 i = 0, entry = first; i < in_flight; ++i, entry += Config::threads) {
      const u64* const table = static_cast<const u64*>(p.weights_table);
      pieces[i] = bit_cast<WeightsPiece>(entry < p.weights_entries ? __ldg(table + entry) : 0);
    }
#pragma unroll
    for (u32 i = 0, entry = first; i < in_flight; ++i, entry += Config::threads) {
      if (pieces[i].channel >= channels) pieces[i].mask = 0;
      if constexpr (access != WeightsAccess::along_k) {
        gather_weights<access == WeightsAccess::singly ? 1 : 8>(p, to, weights, pieces[i], entry);
      } else if (entry < p.weights_entries) {
        ptx::copy_or_clear<piece_bytes>(to + 8 * entry, weights + pieces[i].offset, pieces[i].mask);
      }
    }
  }
}
