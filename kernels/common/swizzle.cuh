// The layout of the tiles in shared memory that TMA and wgmma share.
#pragma once

#include "common/types.cuh"

// Where a 16-byte piece of a row lies in a tile that starts at a multiple of 1024. TMA and wgmma swizzle the pieces,
// so that the same piece of eight rows spreads over all banks.
template <int RowBytes> DEVICE u32 swizzled(u32 row, u32 piece) {
  return row * RowBytes + (piece ^ row * RowBytes / 128 % (RowBytes / 16)) * 16;
}

// A tile in shared memory, in slices of 64 rows of A or columns of B, each with `KBytes` along K. A slice is 64
// swizzled rows of `KBytes`, or if `Transposed`, which only 16-bit types can be, a row of 128 bytes for each k.
// A transposed tile of one slice may have shorter rows, which wgmma then reads several times over.
template <int KBytes, bool Transposed, int TransposedBytes = 128> class SharedOperand {
  static constexpr u32 row_bytes = Transposed ? TransposedBytes : KBytes;
  static constexpr u32 slice_bytes = 64 * KBytes;
  static constexpr u32 across = !Transposed ? 1 : TransposedBytes == 128 ? slice_bytes >> 4 : 0;
  static constexpr u64 swizzle = row_bytes == 128 ? 1 : row_bytes == 64 ? 2 : 3;

 public:
  DEVICE explicit SharedOperand(u32 address) : start_((address & 0x3FFFF) >> 4 | across << 16) {}

  // wgmma's descriptor of the `k`-th 32 bytes along K, from `slice` on.
  DEVICE u64 at(u32 slice, u32 k) const {
    const u32 bytes = slice * slice_bytes + k * (Transposed ? 16 * row_bytes : 32);
    return (start_ + (bytes >> 4)) | u64(8 * row_bytes >> 4) << 32 | swizzle << 62;
  }

 private:
  u32 start_;
};
