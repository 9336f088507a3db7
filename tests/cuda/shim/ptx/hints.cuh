// Host versions of the hints to the compiler.
#pragma once

#include "common/types.cuh"

namespace ptx {

template <typename T> T* settled(T* address) { return address; }

inline u32 kept(u32 x) { return x; }

}  // namespace ptx
