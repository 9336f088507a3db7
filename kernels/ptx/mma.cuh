// The tensor cores of sm_80 and later, driven by one warp. All of its lanes must make each call.
//
// One instruction adds the product of 16 rows by 8 columns over 32 bytes of K. Its operands are made of 8x8 matrices
// of 16-bit values, 8x4 of TF32 or 8x16 of int8: lane i holds word i%4 of row i/4, and rows run along K.
#pragma once

#include "ptx/shared.cuh"

namespace ptx {

// Loads four matrices. Lane i points to the 16 bytes of row i%8 of matrix i/8, or if `Transposed` of that column.
template <bool Transposed> DEVICE void load_fragment(u32 (&r)[4], const void* row) {
  load_matrices<Transposed>(r, shared_address(row));
}

// Rounds to nearest. The tensor cores themselves would truncate, which biases a long sum.
DEVICE u32 round_to_tf32(u32 bits) {
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#endif
  return bits;
}

#define MMA(shape, types, constraint)                                                                      \
  asm("mma.sync.aligned." shape ".row.col." types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "        \
      "{%0, %1, %2, %3};"                                                                                  \
      : constraint(sums[0]), constraint(sums[1]), constraint(sums[2]), constraint(sums[3])                 \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

// `a` is rows 0-7 and 8-15 of the first half of K, then of the second, and `b` is the two halves. f32 means TF32.
// Lane i holds the sums of columns 2*(i%4) and the next, in rows i/4 and i/4 + 8.
// With `a` of u8 or s8, `b` is of s8, and the sums wrap.
template <typename T, typename Sum> DEVICE void mma(Sum* sums, const u32* a, const u32* b) {
  if constexpr (is_same<T, f16>) MMA("m16n8k16", "f32.f16.f16.f32", "+f");
  else if constexpr (is_same<T, bf16>) MMA("m16n8k16", "f32.bf16.bf16.f32", "+f");
  else if constexpr (is_same<T, f32>) MMA("m16n8k8", "f32.tf32.tf32.f32", "+f");
  else if constexpr (is_same<T, u8>) MMA("m16n8k32", "s32.u8.s8.s32", "+r");
  else MMA("m16n8k32", "s32.s8.s8.s32", "+r");
}

#define HALF_MMA(type)                                                                           \
  asm("mma.sync.aligned.m16n8k8.row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, {%4, %5}, "  \
      "{%6}, {%0, %1, %2, %3};"                                                                  \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) : "r"(a[0]), "r"(a[1]), "r"(b[0]))

// `mma` of f16 or bf16, with one chunk of 16 bytes along K, or two.
template <typename T, int Chunks> DEVICE void mma_chunks(f32* sums, const u32* a, const u32 (&b)[Chunks]) {
  if constexpr (Chunks == 2) mma<T>(sums, a, b);
  else if constexpr (is_same<T, f16>) HALF_MMA("f16");
  else HALF_MMA("bf16");
}

#undef MMA
#undef HALF_MMA

// Multiplies each 16 rows of `a` by each 16 columns of `b`. The order snakes, so that neighbours share an operand.
template <typename T, typename Sum, int Down, int Across>
DEVICE void mma_tile(Sum (&sums)[Down][32], const u32 (&a)[Down][4], const u32 (&b)[Across][4]) {
#pragma unroll
  for (int down = 0; down < Down; ++down) {
#pragma unroll
    for (int i = 0; i < 2 * Across; ++i) {
      const int eight = down % 2 ? 2 * Across - 1 - i : i;
      mma<T>(&sums[down][4 * eight], a[down], &b[eight / 2][eight % 2 * 2]);
    }
  }
}

}  // namespace ptx
