// Host version of the predicated stores of any width.
#pragma once

#include "common/types.cuh"

namespace ptx {

template <typename Word> void store_word_if(bool wanted, void* address, Word x) {
  if (wanted) *static_cast<Word*>(address) = x;
}

}  // namespace ptx
