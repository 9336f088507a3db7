// Forward pooling of whole images, as a reduction in a fixed order. pooling/whole.cuh shares out the work.
//
// Where an item has several parts, their results go to the scratchpad, and pooling/whole_finish.cu merges them.
// Rows are read in aligned pieces of 16 bytes, so with up to 15 unused bytes on each side. Columns must be aligned.
//
// Config  those of pooling/whole.cuh; blocks_per_sm, loads (in flight in a thread), in_parts
// Params  those of pooling/whole.cuh; partials ([dst element][part]), neutral (a word of elements that change nothing)
#include "pooling/whole.cuh"
#include "pooling/whole_result.cuh"

using Src = Config::Src;
constexpr int lanes = Config::lanes;
constexpr int channels = Config::in_rows ? 1 : lanes;

extern "C" __global__ void __launch_bounds__(Config::threads, Config::blocks_per_sm)
pooling_whole_forward(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  const Assignment work(p);
  const Src* const item = work.item_of(p.src);

  // Positions count elements of a row, or pixels of a column. A load takes `width` of them.
  constexpr s32 width = Config::in_rows ? lanes : 1;
  const s32 stride = Config::in_rows ? 1 : p.src.strides.w;
  const s32 step = width << p.log2_subwarp;
  const s32 first = work.part * p.part_length - (Config::in_rows ? misalignment(item) : 0);
  const s32 end = work.is_idle ? first : min(first + p.part_length, p.length);

  const Math scale = scale_of_terms<Src>(p.length);
  auto results = repeated<channels>(Partial::empty());
#pragma unroll 1
  for (s32 start = first + work.rank * width; start < end; start += Config::loads * step) {
    Vector<Src, lanes> loaded[Config::loads];
#pragma unroll
    for (int j = 0; j < Config::loads; ++j) {
      loaded[j] = load_or<lanes>(item + s64(start + j * step) * stride, start + j * step < end, p.neutral);
    }
#pragma unroll
    for (int j = 0; j < Config::loads; ++j) {
      const auto values = widen_all<Math>(loaded[j]);
#pragma unroll
      for (int i = 0; i < lanes; ++i) {
        const u32 position = start + j * step + (Config::in_rows ? i : 0);
        if (!Config::in_rows || position < u32(p.length)) {
          results.at[i % channels].take_later(values.at[i], position, scale);
        }
      }
    }
  }

#pragma unroll 1
  for (s32 distance = 1; distance < 1 << p.log2_subwarp; distance *= 2) {
    const s32 mask = Config::in_rows ? distance : distance << (5 - p.log2_subwarp);
#pragma unroll
    for (int i = 0; i < channels; ++i) results.at[i].merge_with_lane_xor(mask);
  }
  if (work.is_idle || work.rank > 0) return;

#pragma unroll
  for (int i = 0; i < channels; ++i) {
    const s64 channel = s64(work.group) * p.vectors.value * channels + work.inner + i;
    if constexpr (Config::in_parts) {
      const s64 result = s64(work.image) * p.groups.value * p.vectors.value * channels + channel;
      static_cast<Partial*>(p.partials)[result * p.parts.value + work.part] = results.at[i];
    } else {
      results.at[i].write(p, work.image, channel);
    }
  }
}
