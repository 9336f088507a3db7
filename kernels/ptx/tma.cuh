// The tensor memory accelerator. One thread starts a copy. A load counts its bytes on an mbarrier, the zeros that it
// gives for elements outside the tensor included. Coordinates go innermost first.
#pragma once

#include "common/types.cuh"

struct alignas(64) TensorMap { u64 opaque[16]; };  // must be a __grid_constant__ parameter

namespace ptx {

// True in one lane of a converged warp. Unlike a test of the lane's number, it lets the compiler keep what a copy
// needs in uniform registers, which makes issuing one several times cheaper.
DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}

DEVICE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

DEVICE void load_box(u32 to, const TensorMap& map, u32 barrier, s32 x, s32 y, s32 z) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3, %4, %5}], [%2];"
               ::"r"(to), "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z) : "memory");
}

DEVICE void load_box(u32 to, const TensorMap& map, u32 barrier, s32 x, s32 y, s32 z, s32 last) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3, %4, %5, %6}], [%2];"
               ::"r"(to), "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z), "r"(last) : "memory");
}

DEVICE void load_box(u32 to, const TensorMap& map, u32 barrier, s32 x, s32 y, s32 z, s32 fourth, s32 last) {
  asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];"
               ::"r"(to), "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z), "r"(fourth), "r"(last) : "memory");
}

// Loads a run of pixels from the base pixel (n, at) on, each shifted by `tap`. `Rank` counts the spatial axes.
template <int Rank>
DEVICE void load_im2col(u32 to, const TensorMap& map, u32 barrier, s32 channel, s32 n, Dhw at, Dhw tap) {
  if constexpr (Rank == 1)
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%3, %4, %5}], [%2], {%6};"
                 ::"r"(to), "l"(&map), "r"(barrier), "r"(channel), "r"(at.w), "r"(n), "h"(u16(tap.w)) : "memory");
  else if constexpr (Rank == 2)
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};"
                 ::"r"(to), "l"(&map), "r"(barrier), "r"(channel), "r"(at.w), "r"(at.h), "r"(n),
                   "h"(u16(tap.w)), "h"(u16(tap.h)) : "memory");
  else
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};"
                 ::"r"(to), "l"(&map), "r"(barrier), "r"(channel), "r"(at.w), "r"(at.h), "r"(at.d), "r"(n),
                   "h"(u16(tap.w)), "h"(u16(tap.h)), "h"(u16(tap.d)) : "memory");
}

// Elements outside the tensor are not written.
DEVICE void store_box(const TensorMap& map, u32 from, s32 x, s32 y, s32 z) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];"
               ::"l"(&map), "r"(from), "r"(x), "r"(y), "r"(z) : "memory");
}

// Stores a run of pixels from (n, at) on, which goes on across rows and images.
DEVICE void store_im2col(const TensorMap& map, u32 from, s32 channel, s32 n, Dhw at) {
  asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.im2col_no_offs.bulk_group [%0, {%2, %3, %4, %5, %6}], [%1];"
               ::"l"(&map), "r"(from), "r"(channel), "r"(at.w), "r"(at.h), "r"(at.d), "r"(n) : "memory");
}

// Makes one group of this thread's stores since the last call.
DEVICE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until all but the last `Pending` groups of this thread's stores have read their shared memory.
template <int Pending> DEVICE void wait_for_store_reads() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

}  // namespace ptx
