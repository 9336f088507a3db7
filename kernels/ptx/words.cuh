// Words of 1 to 16 bytes: accesses that stay one instruction each, and the bytes and bits within a word.
#pragma once

#include "ptx/shared.cuh"
#include "ptx/store.cuh"

namespace ptx {

// From shared memory. Of a plain load, the compiler would fetch only the parts that are used, one by one.
template <typename Word> DEVICE Word load_shared_word(const void* address) {
  Word x;
  const u32 from = shared_address(address);
  if constexpr (sizeof(Word) == 16) {
    asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w) : "r"(from));
  } else if constexpr (sizeof(Word) == 8) {
    asm volatile("ld.shared.v2.u32 {%0, %1}, [%2];" : "=r"(x.x), "=r"(x.y) : "r"(from));
  } else {
    x = *static_cast<const Word*>(address);
  }
  return x;
}

// Each hexadecimal digit of `picks` takes one of the bytes of `low` (0 to 3) and `high` (4 to 7).
DEVICE u32 pick_bytes(u32 low, u32 high, u32 picks) { return __byte_perm(low, high, picks); }

// `bits` without those of `a` and `b`. The compiler would first combine each pair of masks, and keep them all.
DEVICE u32 without_bits(u32 bits, u32 a, u32 b) {
  asm("lop3.b32 %0, %0, %1, %2, 0x10;" : "+r"(bits) : "r"(a), "r"(b));
  return bits;
}

#define STORE_IF(type, values) "{.reg .pred p; setp.ne.u32 p, %0, 0; @p st.global." type " [%1], " values ";}"

// To global memory, under a predicate as in ptx/store.cuh.
template <typename Word> DEVICE void store_word_if(bool wanted, void* address, Word x) {
  const u32 flag = wanted;
  if constexpr (sizeof(Word) == 1) asm volatile(STORE_IF("u8", "%2") ::"r"(flag), "l"(address), "h"(u16(x)));
  if constexpr (sizeof(Word) == 2) asm volatile(STORE_IF("u16", "%2") ::"r"(flag), "l"(address), "h"(x));
  if constexpr (sizeof(Word) == 4) asm volatile(STORE_IF("u32", "%2") ::"r"(flag), "l"(address), "r"(x));
  if constexpr (sizeof(Word) == 8) {
    asm volatile(STORE_IF("v2.u32", "{%2, %3}") ::"r"(flag), "l"(address), "r"(x.x), "r"(x.y));
  }
  if constexpr (sizeof(Word) == 16) store_if(wanted, address, x);
}

#undef STORE_IF

}  // namespace ptx
