// Host versions of the predicated loads and stores.
#pragma once

#include "common/types.cuh"

namespace ptx {

template <typename T> T* advance(T* base, s32 steps, s32 step_bytes) {
  return reinterpret_cast<T*>(s64(base) + s64(steps) * step_bytes);
}

inline void load_if(bool wanted, u32 (&x)[4], const void* address) {
  if (wanted && size_t(address) % 16) __builtin_trap();
  if (wanted) memcpy(x, address, 16);
}

template <typename Word, bool BypassesL1> Word load_or_zero(bool wanted, const void* from) {
  return wanted ? *static_cast<const Word*>(from) : Word{};
}

inline uint4 load_once(const void* address) { return *static_cast<const uint4*>(address); }

inline void prefetch(u64 address, u32 bytes) {
  if (address % 16 || bytes % 16) __builtin_trap();
}

inline void prefetch_line(const void* address) { *static_cast<const volatile u8*>(address); }

inline void load_half_if(bool wanted, u32& x, const void* address) {
  if (wanted) x = *static_cast<const u16*>(address);
}

template <typename Word> void store_if(bool wanted, void* address, Word x) {
  if (wanted) *static_cast<Word*>(address) = x;
}

}  // namespace ptx
