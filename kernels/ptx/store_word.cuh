// Stores of 1 to 16 bytes to global memory under a predicate, for the reason given in ptx/store.cuh.
#pragma once

#include "ptx/store.cuh"

namespace ptx {

#define STORE_IF(type, values) "{.reg .pred p; setp.ne.u32 p, %0, 0; @p st.global." type " [%1], " values ";}"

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
