// Just enough CUDA for g++ to run kernels on the host. A kernel's inline PTX is replaced by the files of the same
// names in ptx/ beside this one. Dynamic shared memory must be called `memory`.
#pragma once

#define _GLIBCXX_BITS_SPECFUN_H  // leaves out Bessel functions and the like, which are half of the precompiled header
#include <math.h>
#include <string.h>

#include "threads.h"

#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ thread_local  // blocks run one after another
#define __align__(n) __attribute__((aligned(n)))

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };

inline void __syncthreads() { shim::block->barrier.wait(); }
inline int __syncthreads_or(int condition) {
  static thread_local int any;
  any = 0, __syncthreads();
  any |= condition, __syncthreads();
  const int result = any;
  return __syncthreads(), result;
}
inline void __syncwarp() { shim::warp().barrier.wait(); }

template <typename T> T min(T a, T b) { return b < a ? b : a; }
template <typename T> T max(T a, T b) { return a < b ? b : a; }
template <typename T> T __ldg(const T* address) { return *address; }
inline float __uint_as_float(unsigned bits) { float x; memcpy(&x, &bits, 4); return x; }
inline unsigned __float_as_uint(float x) { unsigned bits; memcpy(&bits, &x, 4); return bits; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
inline float __fdividef(float a, float b) { return a / b; }
#define __expf expf
