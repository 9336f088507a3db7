// Repairs the sums of a backward-weights pass whose tiles overhang diff_dst. The zeros that fill a tile meet real
// pixels of src, and turn one that is not finite into NaN. They do so in a whole row of sums: those of one input
// channel and one tap, with all the block's output channels of that group.
//
// So only a row that is all NaN can be wrong, and it is redone by the definition. That is slow, and loss scaling fills
// whole tensors with NaN. One term that is NaN, even of another block's pixels, proves that a weight is NaN anyway.
//
// Params   window, filter, image_count   the problem, as conv/filter.cuh has it, and its batch size
//          src_tensor, dst_tensor        the two factors, read by index
#pragma once

#include "common/warp.cuh"
#include "conv/filter.cuh"
#include "ptx/hints.cuh"

namespace repair {

struct Range { s32 first, end; };

// A block has summed every `step`-th tile from `first` up to `end`, each of which has room for `pixels` pixels.
struct TileShare { s32 first, step, end, pixels; };

// The positions of diff_dst whose `tap` reads src, and not a zero of the padding.
template <Border border> DEVICE Range readers(const WindowAxis& axis, s32 tap) {
  if (border != Border::zeros) return {0, s32(axis.dst_size)};
  const auto windows_before = [&](s64 limit) -> s32 {
    const s64 distance = limit - axis.position(0, tap);
    return distance <= 0 ? 0 : min(axis.stride.quotient(distance - 1) + 1, axis.dst_size);
  };
  return {windows_before(0), windows_before(axis.src_size)};
}

// Whether `read(pixel)` is NaN for one of a few pixels on a diagonal through these positions of all images.
template <typename Read> DEVICE bool finds_nan(s32 images, Range d, Range h, Range w, Read read) {
  constexpr int most_pixels = 32;  // enough where half the values are infinities
  const auto next = [](s32 position, Range range) { return position + 1 < range.end ? position + 1 : range.first; };
  Index<5> at = {0, 0, d.first, h.first, w.first};
#pragma unroll 1
  for (int i = 0; i < most_pixels; ++i) {
    if (is_nan(read(at))) return true;
    at = {next(at[0], {0, images}), 0, next(at[2], d), next(at[3], h), next(at[4], w)};
  }
  return false;
}

// The sums of one input channel and one tap.
template <typename P> struct SumsRow {
  static constexpr Border border = decltype(P::window)::border;
  const P& p;
  s32 ic;
  Dhw tap;
  Range outputs;

  // Rows are numbered with the channel fastest.
  DEVICE SumsRow(const P& p, u32 number, Range block_outputs, Range block_inputs) : p(p) {
    const u32 inputs = block_inputs.end - block_inputs.first;
    const u32 k = number / inputs;
    const u32 height = p.window.h.kernel;
    const u32 width = p.window.w.kernel;
    ic = block_inputs.first + number % inputs;
    tap = {s32(k / width / height), s32(k / width % height), s32(k % width)};
    const s32 size = p.filter.group_oc.value;
    const s32 first = s32(p.filter.group_ic.quotient(u32(ic))) * size;
    outputs = {max(first, block_outputs.first), min(first + size, block_outputs.end)};
  }

  // What this row multiplies by a pixel of diff_dst, which may be a zero of the padding.
  template <typename Sum> DEVICE Sum source_of(const Index<5>& out) const {
    const auto source = [](const WindowAxis& axis, s64 o, s32 k) { return axis.source<border>(axis.position(o, k)); };
    const s64 d = source(p.window.d, out[2], tap.d);
    const s64 h = source(p.window.h, out[3], tap.h);
    const s64 w = source(p.window.w, out[4], tap.w);
    return (d | h | w) >= 0 ? p.src_tensor.template read<Sum>({out[0], ic, d, h, w}) : Sum(0);
  }

  // Whether it must be redone. A row whose tap meets only padding is cleared instead.
  template <typename SumAt> DEVICE bool stays_in_doubt(SumAt sum_at) const {
    const Range d = readers<border>(p.window.d, tap.d);
    const Range h = readers<border>(p.window.h, tap.h);
    const Range w = readers<border>(p.window.w, tap.w);
    const bool is_empty = d.first == d.end || h.first == h.end || w.first == w.end;
    const auto read = [&](const Index<5>& out) { return source_of<f32>(out); };
    if (!is_empty && finds_nan(p.image_count, d, h, w, read)) return false;
#pragma unroll 1
    for (s32 oc = outputs.first; oc < outputs.end; ++oc) {
      auto* const sum = sum_at(oc, ic, tap);
      if (sum && is_empty) set(*sum, 0.0f);
      else if (sum && !is_nan(widen<f32>(*sum))) return false;
    }
    return !is_empty;
  }

  // One of its sums by the definition, for a whole warp.
  template <typename Sum, typename Locate> DEVICE Sum redo(s32 oc, TileShare tiles, Locate locate) const {
    Sum sum = 0;
#pragma unroll 1
    for (s32 tile = tiles.first; tile < tiles.end; tile += tiles.step) {
#pragma unroll 1
      for (s32 first = 0; first < tiles.pixels; first += warp_size) {
        const s32 i = first + lane_index();
        Index<5> out;
        if (i < tiles.pixels && locate(tile, i, out)) {
          out[1] = oc;
          sum = fma(source_of<Sum>(out), p.dst_tensor.template read<Sum>(out), sum);
        }
        if (ptx::in_any_lane(is_nan(sum))) return warp_sum(sum);
      }
    }
    return warp_sum(sum);
  }
};

// For all threads of a block, once they have stored its sums. `met_nan` says whether this thread's had a NaN.
//
// `sum_at(oc, ic, tap)` points to a sum, or is null if another block has it. `locate(tile, i, out)` gives the index in
// diff_dst of a tile's `i`-th pixel, or false if there is none.
template <typename Sum = f32, typename P, typename SumAt, typename Locate>
DEVICE void stored_weights(const P& p, bool met_nan, Range outputs, Range inputs, SumAt sum_at, TileShare tiles,
                           Locate locate) {
  if (!__syncthreads_or(met_nan)) return;
  const u32 thread = ptx::kept(threadIdx.x);  // afresh, which spares registers
  const u32 own_lane = thread % warp_size;

  // A NaN of diff_dst reaches every weight of its channel, as a term or as a product of the padding.
  bool in_doubt = false;
#pragma unroll 1
  for (s32 oc = outputs.first + thread; oc < outputs.end; oc += blockDim.x) {
    const auto all = [](const WindowAxis& axis) { return Range{0, s32(axis.dst_size)}; };
    const auto read = [&](Index<5> at) { return p.dst_tensor.template read<f32>({at[0], oc, at[2], at[3], at[4]}); };
    in_doubt |= !finds_nan(p.image_count, all(p.window.d), all(p.window.h), all(p.window.w), read);
  }
  if (!__syncthreads_or(in_doubt)) return;

  // A thread judges a row, and its warp redoes it. Neighbouring rows go to different warps.
  const u32 warps = blockDim.x / warp_size;
  const u32 rows = (inputs.end - inputs.first) * u32(p.window.d.kernel * p.window.h.kernel * p.window.w.kernel);
#pragma unroll 1
  for (u32 first = thread / warp_size; first < rows; first += blockDim.x) {
    const u32 own = first + own_lane * warps;
    in_doubt = own < rows && SumsRow<P>(p, own, outputs, inputs).stays_in_doubt(sum_at);
    if (!ptx::in_any_lane(in_doubt)) continue;
#pragma unroll 1
    for (int lane = 0; lane < warp_size; ++lane) {
      if (!ptx::from_lane(s32(in_doubt), lane)) continue;
      const SumsRow<P> row(p, first + lane * warps, outputs, inputs);
#pragma unroll 1
      for (s32 oc = row.outputs.first; oc < row.outputs.end; ++oc) {
        auto* const sum = sum_at(oc, row.ic, row.tap);
        if (!sum) continue;
        const auto total = row.template redo<Sum>(oc, tiles, locate);
        if (own_lane == lane) set(*sum, total);
      }
    }
  }
}

}  // namespace repair
