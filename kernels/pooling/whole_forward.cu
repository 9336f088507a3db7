// Forward pooling of whole images, as a reduction in a fixed order. pooling/whole.cuh shares out the work.
//
// Where an item has several parts, their results go to the scratchpad, and pooling/whole_finish.cu merges them.
// Rows are read in aligned pieces of 16 bytes, so with up to 15 unused bytes on each side. Columns must be aligned.
#include "pooling/whole.cuh"
#include "pooling/whole_result.cuh"

using Src = Config::Src;
constexpr int lanes = Config::lanes, channels = Config::in_rows ? 1 : lanes;

extern "C" __global__ void __launch_bounds__(Config::threads, Config::blocks_per_sm)
pooling_whole_forward(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  const Member member(p);
  const Src* const item = member.item_of(p.src);

  // Positions count elements of a row, or pixels of a column. A load takes `width` of them.
  constexpr s32 width = Config::in_rows ? lanes : 1;
  const s32 stride = Config::in_rows ? 1 : p.src.strides.w, step = width << p.log2_team;
  const s32 first = member.part * p.part_length - (Config::in_rows ? misalignment(item) : 0);
  const s32 end = member.is_idle ? first : min(first + p.part_length, p.length);

  const f32 scale = scale_of_terms<Src>(p.length);
  auto results = repeated<channels>(Partial::empty());
#pragma unroll 1
  for (s32 start = first + member.rank * width; start < end; start += Config::loads * step) {
    Vector<Src, lanes> loaded[Config::loads];
#pragma unroll
    for (int j = 0; j < Config::loads; ++j) {
      loaded[j] = load_or<lanes>(item + s64(start + j * step) * stride, start + j * step < end, p.neutral);
    }
#pragma unroll
    for (int j = 0; j < Config::loads; ++j) {
      const auto values = widen_all<f32>(loaded[j]);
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
  for (s32 distance = 1; distance < 1 << p.log2_team; distance *= 2) {
    const s32 mask = Config::in_rows ? distance : distance << (5 - p.log2_team);
#pragma unroll
    for (int i = 0; i < channels; ++i) results.at[i].merge_with_lane_xor(mask);
  }
  if (member.is_idle || member.rank > 0) return;

#pragma unroll
  for (int i = 0; i < channels; ++i) {
    const s64 channel = s64(member.group) * p.vectors.value * channels + member.inner + i;
    if constexpr (Config::in_parts) {
      const s64 result = s64(member.image) * p.groups.value * p.vectors.value * channels + channel;
      static_cast<Partial*>(p.partials)[result * p.parts.value + member.part] = results.at[i];
    } else {
      results.at[i].write(p, member.image, channel);
    }
  }
}
