// Host versions of the copies to shared memory. They land at once.
#pragma once

#include "common/vector.cuh"

namespace ptx {

template <int Bytes> void fetch(void* to, const void* from) {
  store_vector(static_cast<u8*>(to), load_vector<Bytes>(static_cast<const u8*>(from)));
}

inline void wait_for_fetches() {}

}  // namespace ptx
