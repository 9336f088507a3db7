// The scores of one step in the fused kernels, and what hides keys among them: a mask, `causal`, and the last key.
//
// A slab is 16 queries in one warp. wgmma and mma.sync lay their accumulators out alike: for each 8 columns, lane i
// holds columns 2*(i%4) and the next, first of row i/4 (its half 0) and then of row i/4 + 8.
//
// Config  has_mask, mask_is_boolean      a boolean mask comes as u8
//         mask_has_rows, mask_has_keys   whether the mask varies along these axes. Its keys are contiguous
//         mask_in_pairs                  whether two of its elements can be loaded at once
//         scales_first                   whether the scale is applied here, and not as part of the exponential
// Params  mask, scale
#pragma once

#include "attention/tiles.cuh"
#include "common/vector.cuh"
#include "common/warp.cuh"
#include "ptx/ballot.cuh"

using Scores = f32[Config::tile_keys / 2];

DEVICE int own_row(int half) { return lane_index() / 4 + 8 * half; }
DEVICE int own_column() { return lane_index() % 4 * 2; }

// A lane's part of the mask for one step. It is loaded before the scores are ready, and not touched until they are.
class ElementMask {
  using T = decltype(Params::mask)::Type;
  static constexpr int per_word = Config::mask_in_pairs ? 2 : 1;
  static constexpr int halves = Config::mask_has_rows ? 2 : 1;
  static constexpr int words = Config::mask_has_keys ? Config::tile_keys / 4 / per_word : 1;
  using Word = Access<per_word * sizeof(T)>::Type;

 public:
  DEVICE void load(const Params& p, const Tile& tile, s32 first_row) {
    if (!Config::has_mask) return;
    const s32 key = Config::mask_has_keys ? tile.key + own_column() : 0;
    const T* const start = head_of(p, tile.matrix).start_of(p.mask) + key;
#pragma unroll
    for (int half = 0; half < halves; ++half) {
      const s32 row = Config::mask_has_rows ? min(first_row + own_row(half), p.queries - 1) : 0;
      const T* const from = start + row * p.mask.strides[row_axis];
#pragma unroll
      for (int word = 0; word < words; ++word) {
        const int column = word * per_word / 2 * 8 + word * per_word % 2;
        words_[half][word] = column < p.keys - key ? *reinterpret_cast<const Word*>(from + column) : Word{};
      }
    }
  }

  DEVICE void apply(const Params& p, Scores& scores) const {
#pragma unroll
    for (int i = 0; i < Config::tile_keys / 2; ++i) {
      f32& score = scores[i];
      if constexpr (Config::has_mask && !Config::mask_is_boolean) score = fma(score, p.scale, widen<f32>(at(i)));
      else if constexpr (Config::scales_first) score *= p.scale;
      if constexpr (Config::mask_is_boolean) score = widen<f32>(at(i)) ? score : -infinity();
    }
  }

 private:
  DEVICE T at(int score) const {
    const int own = score / 4 * 2 + score % 2;
    return bit_cast<Vector<T, per_word>>(words_[score / 2 % halves][own / per_word % words]).at[own % per_word];
  }

  Word words_[halves][words];
};

// The same for a boolean mask that all queries share. The lanes load a key each, and vote to make bits of them.
class PaddingMask {
  static constexpr int words = ceil_div(Config::tile_keys, warp_size);

 public:
  DEVICE void load(const Params& p, const Tile& tile, s32) {
    const u8* const first = reinterpret_cast<const u8*>(head_of(p, tile.matrix).start_of(p.mask));
#pragma unroll
    for (int word = 0; word < words; ++word) {
      flags_[word] = first[min(tile.key + word * warp_size + s32(lane_index()), p.keys - 1)];
    }
  }

  DEVICE void apply(const Params& p, Scores& scores) const {
    if constexpr (Config::scales_first) {
#pragma unroll
      for (f32& score : scores) score *= p.scale;
    }
    u32 hidden[words];
    u32 any_hidden = 0;
#pragma unroll
    for (int word = 0; word < words; ++word) {
      hidden[word] = ptx::ballot(flags_[word] == 0);
      any_hidden |= hidden[word];
    }
    if (!any_hidden) return;
#pragma unroll
    for (int i = 0; i < Config::tile_keys / 2; ++i) {
      const int column = i / 4 * 8 + i % 2;
      if (hidden[column / warp_size] >> own_column() & 1u << column % warp_size) scores[i] = -infinity();
    }
  }

 private:
  u32 flags_[words];
};

template <bool IsPadding> struct MaskOf : ElementMask {};
template <> struct MaskOf<true> : PaddingMask {};
using StepMask = MaskOf<Config::mask_is_boolean && Config::mask_has_keys && !Config::mask_has_rows>;

// Gives -inf to the keys past the last one, and to those that `causal` hides. Most steps leave at the first test.
DEVICE void hide_keys(const Params& p, const Tile& tile, s32 first_row, Scores& scores) {
  const auto visible = [&](s32 row) { return (p.causal ? min(row + 1, p.keys) : p.keys) - tile.key; };
#pragma unroll
  for (int end = Config::tile_keys; end > 0; end -= 16) {
    if (end <= visible(first_row)) return;
#pragma unroll
    for (int i = end / 2 - 8; i < end / 2; ++i) {
      if (i / 4 * 8 + i % 2 >= visible(first_row + own_row(i / 2 % 2)) - own_column()) scores[i] = -infinity();
    }
  }
}
