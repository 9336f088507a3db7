// Shared memory, by its 32-bit addresses.
#pragma once

#include "common/swizzle.cuh"

namespace ptx {

DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

// Each thread calls this between its own stores to shared memory and the barrier after which TMA or wgmma reads them.
DEVICE void fence_for_async_reads() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Four 8x8 matrices of 16-bit values. Lane i gives the address of row i%8 of matrix i/8; in each matrix it holds
// the two values from column 2*(i%4) of row i/4. If `Transposed`, the addresses are those of columns.
template <bool Transposed = false> DEVICE void load_matrices(u32 (&r)[4], u32 row_address) {
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(row_address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(row_address));
  }
}

template <bool Transposed = false> DEVICE void store_matrices(u32 row_address, const u32 (&r)[4]) {
  if constexpr (Transposed) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%4], {%0, %1, %2, %3};"
                 ::"r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3]), "r"(row_address));
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%4], {%0, %1, %2, %3};"
                 ::"r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3]), "r"(row_address));
  }
}

}  // namespace ptx
