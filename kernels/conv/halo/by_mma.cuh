// The halo kernels' products by mma.sync, for sm_80 and later. ldmatrix reads what wgmma would.
#pragma once

#include "conv/halo/operands.cuh"
#include "ptx/mma.cuh"

DEVICE void publish_to_tensor_cores() {}

// This lane's row of the 8 by 8 values at `eight` rows of A or columns of B, in one `half` of K.
template <int RowBytes> DEVICE const char* row_of(Descriptor operand, u32 eight, u32 half) {
  constexpr u32 row_pieces = RowBytes / piece_bytes;
  const u32 leading = u32(operand) >> 16, stride = operand >> 32;
  const u32 piece = row_pieces == 1      ? eight * stride + half * leading
                    : Config::transposed ? eight / row_pieces * leading + eight % row_pieces + half * stride
                                         : eight * stride + half;
  return memory + Swizzle{RowBytes - piece_bytes}((u16(operand) + piece) * piece_bytes + lane_index() % 8 * RowBytes);
}

DEVICE void multiply(Sums& sums, const Operands& operands, s32 first, s32 end) {
  constexpr int eights = Config::columns / 8;
  const u32 low = lane_index() / 8 % 2, high = lane_index() / 16;
#pragma unroll 1
  for (s32 step = first; step < end; ++step) {
    u32 a[Config::down][4], b[4];
#pragma unroll
    for (int down = 0; down < Config::down; ++down) {
      const Descriptor rows = operands.a + operands.a_tiles[down] + operands.a_steps[step];
      ptx::load_fragment<Config::transposed>(a[down], row_of<Config::a_row_bytes>(rows, 2 * team_warp() + low, high));
    }
#pragma unroll
    for (int eight = 0; eight < eights; eight += 2) {
      const int count = eight + 1 < eights ? 2 : 1;
      const Descriptor columns = operands.b + step * operands.b_step;
      ptx::load_fragment<Config::transposed>(b, row_of<Config::b_row_bytes>(columns, eight + high % count, low));
#pragma unroll
      for (int i = 0; i < count * Config::down; ++i) {
        ptx::mma<Config::Input>(&sums[i / count][4 * (eight + i % count)], a[i / count], &b[i % count * 2]);
      }
    }
  }
}
