// Matrices whose rows are 16-byte chunks of shared memory, given by their 32-bit addresses. The fragments are those of
// ptx/mma.cuh, or halves of them. All lanes of a warp must make each call.
#pragma once

#include "ptx/mma.cuh"

namespace ptx {

// The inverse of `shared_address`.
template <typename T> DEVICE T& shared_at(u32 address) { return *static_cast<T*>(__cvta_shared_to_generic(address)); }

// `load_matrices` of four matrices, or of two from the addresses of lanes 0 to 15.
template <bool Transposed, int Count> DEVICE void load_chunks(u32 (&r)[Count], u32 address) {
  if constexpr (Count == 4) {
    load_matrices<Transposed>(r, address);
  } else if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(r[0]), "=r"(r[1]) : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];" : "=r"(r[0]), "=r"(r[1]) : "r"(address));
  }
}

// The inverse of a transposed load, if it is `wanted` by all lanes. Before sm_90, it transposes in registers.
DEVICE void store_chunks_if(bool wanted, u32 address, const u32 (&r)[4]) {
#if __CUDA_ARCH__ >= 900
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; "
               "@p stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%4], {%0, %1, %2, %3}; }"
               ::"r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3]), "r"(address), "r"(u32(wanted)));
#else
  if (!wanted) return;
#pragma unroll
  for (int matrix = 0; matrix < 4; ++matrix) {
    const u32 word = __shfl_sync(~0u, address, 8 * matrix + threadIdx.x % 32 / 4) + threadIdx.x % 4 * 4;
    asm volatile("{ .reg .b32 t; movmatrix.sync.aligned.m8n8.trans.b16 t, %1; st.shared.b32 [%0], t; }"
                 ::"r"(word), "r"(r[matrix]));
  }
#endif
}

#define HALF_MMA(type)                                                                           \
  asm("mma.sync.aligned.m16n8k8.row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, {%4, %5}, "  \
      "{%6}, {%0, %1, %2, %3};"                                                                  \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) : "r"(a[0]), "r"(a[1]), "r"(b[0]))

// `mma` of f16 or bf16, with one chunk along K or two.
template <typename T, int Chunks> DEVICE void mma_chunks(f32* sums, const u32* a, const u32 (&b)[Chunks]) {
  if constexpr (Chunks == 2) mma<T>(sums, a, b);
  else if constexpr (is_same<T, f16>) HALF_MMA("f16");
  else HALF_MMA("bf16");
}

#undef HALF_MMA

// The low halves of two words, or their high halves, with `a`'s in the low half.
template <int Half> DEVICE u32 join_halves(u32 a, u32 b) { return __byte_perm(a, b, Half ? 0x7632 : 0x5410); }

// `x`, as a value that the compiler must keep, and cannot work out again wherever it is used.
DEVICE u32 kept(u32 x) {
  asm volatile("" : "+r"(x));
  return x;
}

DEVICE bool in_any_lane(bool condition) { return __any_sync(~0u, condition); }

}  // namespace ptx
