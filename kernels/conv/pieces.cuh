// The work of the kernels beside a padded, channels-last temporary: a thread takes 16 bytes of one pixel's channels.
// Neighbouring threads take what lies side by side in the caller's tensor.
//
// Config  along_channels, border    whether that tensor is channels last, and what its padding reads
// Params  count, pixel_pieces       the pieces in all, and in a pixel
//         grid, pixels, window      the sizes of the tensor that is written, and the padding
#pragma once

#include "generated.cuh"
#include "ptx/warp.cuh"

// Calls `visit(pixel, channel)` for each piece. Any grid will do.
template <int Width, typename Visit> DEVICE void for_each_piece(const Params& p, Visit visit) {
  const s64 threads = s64(gridDim.x) * Config::threads;
  for (s64 number = s64(blockIdx.x) * Config::threads + threadIdx.x; number < p.count; number += threads) {
    s64 rest = number;
    const s32 lane = Config::along_channels ? 0 : rest % warp_size;
    if (!Config::along_channels) rest /= warp_size;
    const s32 piece = p.pixel_pieces.divmod(rest);
    const s32 pixel = Config::along_channels ? rest : rest * warp_size + lane;
    if (pixel < p.pixels) visit(pixel, piece * Width);
  }
}
