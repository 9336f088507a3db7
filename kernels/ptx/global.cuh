// Global memory, in accesses that cost one multiply-add for the address, and one predicate. Behind a branch, the
// compiler works out each address from scratch, and waits for early loads before it issues late ones.
#pragma once

#include "common/types.cuh"

namespace ptx {

template <typename T> DEVICE T* advance(T* base, s32 steps, s32 step_bytes) {
  char* bytes = (char*)base;  // NVRTC 13.0 fails on a pointer to a struct of one byte, such as an 8-bit float
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(bytes) : "r"(steps), "r"(step_bytes));
  __builtin_assume(__isGlobal(bytes));
  return (T*)bytes;
}

// These leave `x` as it is unless the load is `wanted`.
DEVICE void load_if(bool wanted, u32 (&x)[4], const void* address) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; "
               "@p ld.global.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4]; }"
               : "+r"(x[0]), "+r"(x[1]), "+r"(x[2]), "+r"(x[3]) : "l"(address), "r"(u32(wanted)));
}

DEVICE void load_half_if(bool wanted, u32& x, const void* address) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.u16 %0, [%1]; }"
               : "+r"(x) : "l"(address), "r"(u32(wanted)));
}

#define LOAD_IF(type, values, flag, address, ...)                                                             \
  asm volatile("{.reg .pred p; setp.ne.u32 p, " flag ", 0; @p ld.global" type " " values ", [" address "];}"  \
               : __VA_ARGS__ : "r"(u32(wanted)), "l"(from))

#define LOAD_WORD_IF(cache)                                                                                   \
  if constexpr (sizeof(Word) == 1) LOAD_IF(cache ".u8", "%0", "%1", "%2", "+r"(x.x));                         \
  if constexpr (sizeof(Word) == 2) LOAD_IF(cache ".u16", "%0", "%1", "%2", "+r"(x.x));                        \
  if constexpr (sizeof(Word) == 4) LOAD_IF(cache ".u32", "%0", "%1", "%2", "+r"(x.x));                        \
  if constexpr (sizeof(Word) == 8) LOAD_IF(cache ".v2.u32", "{%0, %1}", "%2", "%3", "+r"(x.x), "+r"(x.y));    \
  if constexpr (sizeof(Word) == 16) {                                                                         \
    LOAD_IF(cache ".v4.u32", "{%0, %1, %2, %3}", "%4", "%5", "+r"(x.x), "+r"(x.y), "+r"(x.z), "+r"(x.w));     \
  }

// Loads a word of 1 to 16 bytes if that is `wanted`. A word that is read only once may bypass L1, and L2 then fetches
// its whole cache line.
template <typename Word, bool BypassesL1> DEVICE Word load_or_zero(bool wanted, const void* from) {
  uint4 x = {};
  if constexpr (BypassesL1) {
    LOAD_WORD_IF(".L1::no_allocate.L2::128B")
  } else {
    LOAD_WORD_IF("")
  }
  Word word;
  memcpy(&word, &x, sizeof(Word));
  return word;
}

#undef LOAD_IF
#undef LOAD_WORD_IF

// A load that the compiler merges with others of the same address, and does not narrow to the part that is used.
// Only the use of its result orders it against stores.
DEVICE uint4 load_once(const void* address) {
  uint4 x;
  asm("ld.global.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w) : "l"(address));
  return x;
}

// Asks for a range in the L2 cache. Both numbers are multiples of 16. Before sm_90, it does nothing.
DEVICE void prefetch([[maybe_unused]] u64 address, [[maybe_unused]] u32 bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
#endif
}

// Asks for the cache line of an address that is about to be read, and does not wait for it.
DEVICE void prefetch_line(const void* address) { asm volatile("prefetch.global.L1 [%0];" ::"l"(address)); }

#define STORE_IF(type, values) "{.reg .pred p; setp.ne.u32 p, %0, 0; @p st.global." type " [%1], " values ";}"

// Stores a word of 1 to 16 bytes if that is `wanted`.
template <typename Word> DEVICE void store_if(bool wanted, void* address, Word x) {
  const u32 flag = wanted;
  if constexpr (sizeof(Word) == 1) asm volatile(STORE_IF("u8", "%2") ::"r"(flag), "l"(address), "h"(u16(x)));
  if constexpr (sizeof(Word) == 2) asm volatile(STORE_IF("u16", "%2") ::"r"(flag), "l"(address), "h"(x));
  if constexpr (sizeof(Word) == 4) asm volatile(STORE_IF("u32", "%2") ::"r"(flag), "l"(address), "r"(x));
  if constexpr (sizeof(Word) == 8) {
    asm volatile(STORE_IF("v2.u32", "{%2, %3}") ::"r"(flag), "l"(address), "r"(x.x), "r"(x.y));
  }
  if constexpr (sizeof(Word) == 16) {
    asm volatile(STORE_IF("v4.u32", "{%2, %3, %4, %5}")
                 ::"r"(flag), "l"(address), "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w));
  }
}

#undef STORE_IF

}  // namespace ptx
