// Host versions of ldmatrix and mma.sync.
#pragma once

#include "common/convert.cuh"
#include "ptx/shared.cuh"

namespace ptx {

template <bool Transposed> void load_fragment(u32 (&r)[4], const void* row) {
  if (size_t(row) % 16) __builtin_trap();
  const int lane = threadIdx.x % 32;
  shim::with_all_lanes(static_cast<const u16*>(row), [&](auto of) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      const auto at = [&](int i, int j) -> u32 { return Transposed ? of(8 * matrix + j)[i] : of(8 * matrix + i)[j]; };
      r[matrix] = at(lane / 4, lane % 4 * 2) | at(lane / 4, lane % 4 * 2 + 1) << 16;
    }
  });
}

inline u32 round_to_tf32(u32 bits) { return isnan(__uint_as_float(bits)) ? 0x7FFFE000 : round_bits<13>(bits) << 13; }

template <typename T> void mma(f32* sums, const u32* a, const u32* b) {
  constexpr int per_word = 4 / sizeof(T);
  struct { f32 a[4][per_word], b[2][per_word]; } mine;
  for (int i = 0; i < 4 * per_word; ++i) (&mine.a[0][0])[i] = ::widen<f32>(reinterpret_cast<const T*>(a)[i]);
  for (int i = 0; i < 2 * per_word; ++i) (&mine.b[0][0])[i] = ::widen<f32>(reinterpret_cast<const T*>(b)[i]);
  const int lane = threadIdx.x % 32;
  shim::with_all_lanes(mine, [&](auto of) {
    for (int word = 0; word < 4; ++word) {
      for (int odd = 0; odd < 2; ++odd) {
        const auto &rows = of(lane / 4 * 4 + word).a;
        const auto &columns = of((lane % 4 * 2 + odd) * 4 + word).b;
        for (int matrix = 0; matrix < 4; ++matrix)
          for (int i = 0; i < per_word; ++i) sums[matrix % 2 * 2 + odd] += rows[matrix][i] * columns[matrix / 2][i];
      }
    }
  });
}

template <typename T, int Chunks> void mma_chunks(f32* sums, const u32* a, const u32 (&b)[Chunks]) {
  u32 whole_a[4] = {}, whole_b[2] = {};
  memcpy(whole_a, a, 8 * Chunks), memcpy(whole_b, b, 4 * Chunks);
  mma<T>(sums, whole_a, whole_b);
}

template <typename T, typename Sum, int Down, int Across>
void mma_tile(Sum (&sums)[Down][32], const u32 (&a)[Down][4], const u32 (&b)[Across][4]) {
  constexpr int per_word = 4 / sizeof(T);
  struct { Sum a[Down][4][per_word], b[2 * Across][2][per_word]; } mine;
  const auto widen_all = [](const auto* elements, void* values, int count) {
    for (int i = 0; i < count; ++i) static_cast<Sum*>(values)[i] = ::widen<Sum>(elements[i]);
  };
  widen_all(reinterpret_cast<const T*>(a), mine.a, Down * 4 * per_word);
  if constexpr (sizeof(T) == 1) widen_all(reinterpret_cast<const s8*>(b), mine.b, Across * 4 * per_word);
  else widen_all(reinterpret_cast<const T*>(b), mine.b, Across * 4 * per_word);
  const int lane = threadIdx.x % 32;
  shim::with_all_lanes(mine, [&](auto of) {
    for (int word = 0; word < 4; ++word) {
      for (int odd = 0; odd < 2; ++odd) {
        const auto &rows = of(lane / 4 * 4 + word).a, &columns = of((lane % 4 * 2 + odd) * 4 + word).b;
        for (int down = 0; down < Down; ++down)
          for (int eight = 0; eight < 2 * Across; ++eight)
            for (int matrix = 0; matrix < 4; ++matrix)
              for (int i = 0; i < per_word; ++i)
                sums[down][4 * eight + matrix % 2 * 2 + odd] += rows[down][matrix][i] * columns[eight][matrix / 2][i];
      }
    }
  });
}

}  // namespace ptx
