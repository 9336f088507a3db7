// No instructions, but ways to keep the compiler from undoing what a kernel has worked out once.
#pragma once

#include "common/types.cuh"

namespace ptx {

// Keeps an address as it is. The compiler would otherwise take its sum apart, and add it up again for each access.
template <typename T> DEVICE T* settled(T* address) {
  asm("" : "+l"(address));
  return address;
}

// `x`, as a value that the compiler must keep, and cannot work out again wherever it is used.
DEVICE u32 kept(u32 x) {
  asm volatile("" : "+r"(x));
  return x;
}

}  // namespace ptx
