// Shared memory, by its 32-bit addresses.
#pragma once

#include "common/types.cuh"

namespace ptx {

DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

// The inverse of `shared_address`.
template <typename T> DEVICE T& shared_at(u32 address) { return *static_cast<T*>(__cvta_shared_to_generic(address)); }

// Loads a word of up to 16 bytes. Of a plain load, the compiler would fetch only the used parts, one by one.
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

// Each thread calls this between its own stores to shared memory and the barrier after which TMA or wgmma reads them.
DEVICE void fence_for_async_reads() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Loads four 8x8 matrices of 16-bit values. Lane i gives the address of row i%8 of matrix i/8; in each matrix it holds
// the two values from column 2*(i%4) of row i/4. If `Transposed`, the addresses are those of columns.
// With a `Count` of 2, only the first two matrices. All lanes of a warp must make the call.
template <bool Transposed = false, int Count> DEVICE void load_matrices(u32 (&r)[Count], u32 row_address) {
  if constexpr (Count == 2 && Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(r[0]), "=r"(r[1]) : "r"(row_address));
  } else if constexpr (Count == 2) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(r[0]), "=r"(r[1]) : "r"(row_address));
  } else if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(row_address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(row_address));
  }
}

// The inverse of `load_matrices`. It needs sm_90.
template <bool Transposed = false> DEVICE void store_matrices(u32 row_address, const u32 (&r)[4]) {
  if constexpr (Transposed) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%4], {%0, %1, %2, %3};"
                 ::"r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3]), "r"(row_address));
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%4], {%0, %1, %2, %3};"
                 ::"r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3]), "r"(row_address));
  }
}

// The inverse of a transposed load, if it is `wanted` by all lanes. Before sm_90, it transposes in registers.
DEVICE void store_transposed_if(bool wanted, u32 address, const u32 (&r)[4]) {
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

}  // namespace ptx
