// The halo kernels' products by mma.sync, for sm_80 and later. ldmatrix reads what wgmma would.
#pragma once

#include "conv/halo/mma.cuh"
#include "ptx/mma.cuh"

// Waits for all but the last `Pending` groups of this thread's copies. A barrier must follow.
template <int Pending> DEVICE void await_operands() { ptx::await_copy_groups<Pending>(); }

// This lane's row of the 8 by 8 values at `eight` rows of A or columns of B, in one `half` of K.
template <int RowBytes> DEVICE const char* row_of(Descriptor operand, u32 eight, u32 half) {
  constexpr u32 row_pieces = RowBytes / piece_bytes;
  const u32 leading = u32(operand) >> 16;
  const u32 stride = operand >> 32;
  const u32 piece = row_pieces == 1      ? eight * stride + half * leading
                    : Config::transposed ? eight / row_pieces * leading + eight % row_pieces + half * stride
                                         : eight * stride + half;
  return memory + Swizzle{RowBytes - piece_bytes}((u16(operand) + piece) * piece_bytes + lane_index() % 8 * RowBytes);
}

// Adds the steps from `first` up to `end`.
DEVICE void multiply(Sums& sums, const Operands& operands, s32 first, s32 end) {
  constexpr int eights = Config::columns / 8;
  const u32 low = lane_index() / 8 % 2;
  const u32 high = lane_index() / 16;
#pragma unroll 1
  for (s32 step = first; step < end; ++step) {
    u32 a[Config::m_tiles][4];
    u32 b[4];
#pragma unroll
    for (int m = 0; m < Config::m_tiles; ++m) {
      const Descriptor rows = operands.a + operands.a_tiles[m] + operands.a_steps[step];
      const u32 eight = 2 * warp_in_warpgroup() + low;
      ptx::load_fragment<Config::transposed>(a[m], row_of<Config::a_row_bytes>(rows, eight, high));
    }
#pragma unroll
    for (int eight = 0; eight < eights; eight += 2) {
      const int count = eight + 1 < eights ? 2 : 1;
      const Descriptor columns = operands.b + step * operands.b_step;
      ptx::load_fragment<Config::transposed>(b, row_of<Config::b_row_bytes>(columns, eight + high % count, low));
#pragma unroll
      for (int i = 0; i < count * Config::m_tiles; ++i) {
        ptx::mma<Config::Input>(&sums[i / count][4 * (eight + i % count)], a[i / count], &b[i % count * 2]);
      }
    }
  }
}
