// Keeps an address as it is. The compiler would otherwise take its sum apart, and add it up again for each access.
#pragma once

#include "common/types.cuh"

namespace ptx {

template <typename T> DEVICE T* settled(T* address) {
  asm("" : "+l"(address));
  return address;
}

}  // namespace ptx
