// Host versions of the operations on words.
#pragma once

#include "common/types.cuh"

namespace ptx {

template <typename Word> Word load_shared_word(const void* address) { return *static_cast<const Word*>(address); }

inline u32 pick_bytes(u32 low, u32 high, u32 picks) {
  u32 result = 0;
  for (int i = 0; i < 4; ++i) result |= u32(u8((u64(high) << 32 | low) >> 8 * (picks >> 4 * i & 7))) << 8 * i;
  return result;
}

inline u32 without_bits(u32 bits, u32 a, u32 b) { return bits & ~(a | b); }

template <typename Word> void store_word_if(bool wanted, void* address, Word x) {
  if (wanted) *static_cast<Word*>(address) = x;
}

}  // namespace ptx
