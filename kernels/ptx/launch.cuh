// The order of kernels in a stream.
#pragma once

#include "common/types.cuh"

namespace ptx {

// From sm_90 on, a kernel is launched while the one before it ends. This returns once that one has ended and its
// writes are visible. Every thread calls it before it touches global memory. The compiler may still move an `__ldg`
// above it; the launcher sees that in the machine code, and does not let such a kernel start early.
DEVICE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

}  // namespace ptx
