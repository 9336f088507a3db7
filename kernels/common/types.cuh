// Element types under their Python names. NVRTC has no standard headers, and CUDA's take longer to parse than
// our kernels take to compile, so the narrow floats are plain bit patterns: see common/convert.cuh.
#pragma once

#define DEVICE __device__ __forceinline__

using s8 = signed char;
using u8 = unsigned char;
using s16 = short;
using u16 = unsigned short;
using s32 = int;
using u32 = unsigned int;
using s64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

struct f16 { u16 bits; };
struct bf16 { u16 bits; };
struct f8_e5m2 { u8 bits; };
struct f8_e4m3 { u8 bits; };

struct Dhw { s32 d, h, w; };

template <typename A, typename B> constexpr DEVICE auto ceil_div(A number, B divisor) {
  return (number + (divisor - 1)) / divisor;
}

template <typename A, typename B> constexpr bool is_same = false;
template <typename A> constexpr bool is_same<A, A> = true;
