// The weights of conv/halo/data.cu as its operand B in shared memory: [piece of K][column], a piece each.
#pragma once

#include "generated.cuh"

// What the planner's table says of a piece, or if `WeightsAccess::across_columns` of those of eight neighbouring
// channels. Its values lie `Params::weight_steps` apart, and are zeros where `mask` has no bit.
struct alignas(8) WeightsPiece {
  s32 offset;
  u16 channel;
  u16 mask;
};

// The columns of B are permuted so that each lane holds this many neighbouring channels, and can store them itself.
constexpr u32 held = Config::store_width < 2 ? 2 : Config::store_width;

DEVICE u32 column_of(u32 channel) {
  return channel / (4 * held) * 4 * held + channel % held / 2 * 8 + channel / held % 4 * 2 + channel % 2;
}

constexpr bool along_k = Config::weights_access == WeightsAccess::along_k;
constexpr int entry_pieces = Config::weights_access == WeightsAccess::across_columns ? 8 : 1;

using Loaded = Vector<Vector<u16, entry_pieces>, 8>;  // [value along K][column]

// The entry that a thread takes. Along K, a warp takes four pieces of eight columns, which reads whole sectors and
// writes to all banks.
DEVICE u32 entry_of(u32 number) {
  constexpr u32 span = 4 * Config::columns;
  if (!along_k) return number;
  return number / span * span + number / 8 % 4 * Config::columns + number % span / 32 * 8 + number % 8;
}

template <typename Values> DEVICE Values load_or_zeros(bool wanted, const u16* address) {
  using Word = typename Access<sizeof(Values)>::Type;
  return bit_cast<Values>(wanted ? __ldg(reinterpret_cast<const Word*>(address)) : Word{});
}

template <typename Result> DEVICE Result load_entry(const Params& p, const u16* weights, s32 offset, u32 mask) {
  if constexpr (along_k) {
    return load_or_zeros<Result>(mask, weights + offset);
  } else {
    Result loaded;
#pragma unroll
    for (int k = 0; k < 8; ++k) {
      loaded.at[k] = load_or_zeros<Vector<u16, entry_pieces>>(mask >> k & 1, weights + (offset + p.weight_steps.at[k]));
    }
    return loaded;
  }
}

DEVICE void store_entry(const Params& p, u32 entry, const Loaded& loaded) {
  const u32 channel = entry_pieces * entry % Config::columns;
#pragma unroll
  for (int i = 0; i < entry_pieces; ++i) {
    Vector<u16, 8> piece;
#pragma unroll
    for (int k = 0; k < 8; ++k) piece.at[k] = loaded.at[k].at[i];
    const u32 target = entry_pieces == 1 ? entry : entry_pieces * entry - channel + column_of(channel + i);
    store_vector(reinterpret_cast<u16*>(memory + p.weights_at) + 8 * target, piece);
  }
}

// For all threads of a block. `weights` starts at the block's slice, which has `channels` outputs.
DEVICE void lay_out_weights(const Params& p, const u16* weights, s32 channels) {
  constexpr int in_flight = along_k ? (Config::threads > 512 ? 7 : 10) : entry_pieces == 1 ? 3 : 1;
  const u64* const table = static_cast<const u64*>(p.weights_table);
  const u32 count = p.weights_entries;
  const u32 end = count + along_k * 2 * Config::columns;
#pragma unroll 1
  for (u32 first = threadIdx.x; first < end; first += in_flight * Config::threads) {
    const auto entry = [&](int i) { return entry_of(first + i * Config::threads); };
    WeightsPiece pieces[in_flight];
    Loaded loaded[in_flight];
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      pieces[i] = bit_cast<WeightsPiece>(entry(i) < count ? __ldg(table + entry(i)) : 0);
    }
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      loaded[i] = load_entry<Loaded>(p, weights, pieces[i].offset, pieces[i].channel < channels ? pieces[i].mask : 0);
    }
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      if (entry(i) < count) store_entry(p, entry(i), loaded[i]);
    }
  }
}
