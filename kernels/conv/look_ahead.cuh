// Having the L2 cache fetch what later tiles will read, so that memory works while a block multiplies.
#pragma once

#include "ptx/global.cuh"

// A dense tensor as equal shares of bytes, one for each tile, in about the order in which tiles read them.
struct Shares {
  s64 bytes;
  s32 share, ahead;  // `ahead` is the number of tiles from the one that asks to the one that reads
};

// By one thread.
DEVICE void look_ahead(const void* tensor, const Shares& shares, s32 own_share) {
  const s64 start = (s64(own_share) + shares.ahead) * shares.share, left = shares.bytes - start;
  if (left > 0) ptx::prefetch((u64(tensor) + 15) / 16 * 16 + start, min(s64(shares.share), left));
}
