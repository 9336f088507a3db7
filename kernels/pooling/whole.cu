// Pooling where a window covers a whole image: a reduction in a fixed order, or backward a broadcast.
//
// An item is a row, which is all of one channel in a run, or a column, which is a vector of channels in each pixel.
// A subwarp takes one part of an item. Forward, the results of several parts go to the scratchpad, where a second
// launch takes those of each dst element as a row. Backward, it takes only columns, and src and dst hold the gradients.
// Rows are read in aligned pieces of 16 bytes, so with up to 15 unused bytes on each side. Columns must be aligned.
//
// Config  those of pooling/reductions.cuh; threads, Src, lanes (elements in a vector), in_rows (or else in columns),
//         loads (in flight in a thread), writes_parts, reads_parts
// Params  src (a `View`), dst, workspace, length (positions in an image), part_length (positions in a part)
//         subwarps, log2_subwarp   how many subwarps have work, and their size
//         vectors, parts, groups   columns in a group, parts in an item and groups in an image, which number them
//         partials, partial_count  [dst element][part], and the length of its rows
//         neutral                  a word of elements that change nothing
#include "pooling/reductions.cuh"
#include "ptx/warp.cuh"

using Src = Config::Src;
constexpr int lanes = Config::lanes;
constexpr int channels = Config::in_rows ? 1 : lanes;  // in an item

struct Assignment {
  s32 rank;  // within the subwarp
  s32 image, group, inner, part;
  bool is_idle;

  // Neighbours in a warp read neighbours in memory. So a subwarp is contiguous in rows, and interleaved in columns.
  DEVICE explicit Assignment(const Params& p) {
    const s32 thread = blockIdx.x * Config::threads + threadIdx.x;
    const s32 in_warp = warp_size >> p.log2_subwarp;
    s32 number = Config::in_rows ? thread >> p.log2_subwarp : thread / warp_size * in_warp + (thread & (in_warp - 1));
    rank = Config::in_rows ? thread & ((1 << p.log2_subwarp) - 1) : thread % warp_size >> (5 - p.log2_subwarp);
    is_idle = number >= p.subwarps;
    inner = Config::in_rows ? 0 : p.vectors.divmod(number) * lanes;
    part = p.parts.divmod(number);
    group = p.groups.divmod(number);
    image = number;
  }

  DEVICE Src* item(const Params& p) const { return p.src.at(image, group, {}) + inner; }
  DEVICE Index<5> dst_index(const Params& p, int i) const {
    return {image, s64(group) * p.vectors.value * channels + inner + i};
  }
  DEVICE s64 dst_number(const Params& p, int i) const {
    return s64(image) * p.groups.value * p.vectors.value * channels + dst_index(p, i)[1];
  }
};

// The result of reducing some of the positions of one channel, in any order.
struct alignas(2 * sizeof(Math)) Partial {
  Math value;
  u32 tap;

  // If nothing is larger than the least value, tap 0 is the winner indeed.
  static DEVICE Partial empty() {
    if constexpr (is_same<Math, s64>) return {Math(1ull << 63), 0};
    else return {Math(is_max ? -infinity() : 0), 0};
  }

  // An average sums its terms times `scale`, which is `scale_of_terms` of the image.
  DEVICE void take_later(Math x, u32 its_tap, Math scale) {
    if constexpr (!is_max) value = may_overflow_sum<Src> ? multiply_add(x, scale, value) : value + x;
    else if (beats(x, value)) *this = {x, its_tap};
  }

  DEVICE void merge(Partial other) {
    if constexpr (!is_max) value += other.value;
    else if (other.tap < tap ? !beats(value, other.value) : beats(other.value, value)) *this = other;
  }
};

DEVICE void read_item(const Params& p, const Assignment& work, Math scale, Vector<Partial, channels>& results) {
  const Src* const item = work.item(p);
  // Positions count elements of a row, or pixels of a column. A load takes `width` of them.
  constexpr s32 width = Config::in_rows ? lanes : 1;
  const s32 stride = Config::in_rows ? 1 : p.src.strides.w;
  const s32 step = width << p.log2_subwarp;
  const s32 first = work.part * p.part_length - (Config::in_rows ? misalignment(item) : 0);
  const s32 end = work.is_idle ? first : min(first + p.part_length, p.length);
#pragma unroll 1
  for (s32 start = first + work.rank * width; start < end; start += Config::loads * step) {
    const auto loaded = vector_of<Config::loads>([&](int j) {
      return load_or<lanes>(item + s64(start + j * step) * stride, start + j * step < end, p.neutral);
    });
#pragma unroll
    for (int j = 0; j < Config::loads; ++j) {
      const auto values = widen_all<Math>(loaded.at[j]);
#pragma unroll
      for (int i = 0; i < lanes; ++i) {
        const u32 position = start + j * step + (Config::in_rows ? i : 0);
        if (!Config::in_rows || position < u32(p.length)) {
          results.at[i % channels].take_later(values.at[i], position, scale);
        }
      }
    }
  }
}

DEVICE void forward(const Params& p, const Assignment& work) {
  const Math scale = scale_of_terms<Src>(p.length);
  const auto partials = [&](int i) {
    return static_cast<Partial*>(p.partials) + work.dst_number(p, i) * p.partial_count;
  };
  auto results = repeated<channels>(Partial::empty());
  if constexpr (!Config::reads_parts) {
    read_item(p, work, scale, results);
  } else if (!work.is_idle) {
#pragma unroll 4
    for (s32 part = work.rank; part < p.partial_count; part += warp_size) results.at[0].merge(partials(0)[part]);
  }

#pragma unroll 1
  for (s32 distance = 1; distance < 1 << p.log2_subwarp; distance *= 2) {
    const s32 mask = Config::in_rows ? distance : distance << (5 - p.log2_subwarp);
#pragma unroll
    for (Partial& result : results.at) {
      result.merge({ptx::from_lane_xor(result.value, mask), is_max ? ptx::from_lane_xor(result.tap, mask) : 0});
    }
  }
  if (work.is_idle || work.rank > 0) return;

#pragma unroll
  for (int i = 0; i < channels; ++i) {
    const Partial result = results.at[i];
    if constexpr (Config::writes_parts) {
      partials(i)[work.part] = result;
    } else {
      const Index<5> at = work.dst_index(p, i);
      p.dst.write(at, evaluate(p, is_max ? result.value : Reciprocal(p.length * scale).times(result.value), at));
      if (Config::has_workspace) p.workspace[at] = result.tap;
    }
  }
}

DEVICE void backward(const Params& p, const Assignment& work) {
  if (work.is_idle) return;
  const auto gradients = vector_of<lanes>([&](int i) { return p.dst.read<Math>(work.dst_index(p, i)); });
  const auto winners = vector_of<lanes>([&](int i) -> s32 { return is_max ? p.workspace[work.dst_index(p, i)] : 0; });
  const auto shares = is_max ? gradients : Reciprocal(p.length).times(gradients);

  Src* const item = work.item(p);
  const s32 first = work.part * p.part_length;
  const s32 end = min(first + p.part_length, p.length);
#pragma unroll 2
  for (s32 position = first + work.rank; position < end; position += 1 << p.log2_subwarp) {
    const auto share = [&](int i) { return !is_max || winners.at[i] == position ? shares.at[i] : Math(0); };
    store_vector(item + s64(position) * p.src.strides.w, narrow_all<Src>(vector_of<lanes>(share)));
  }
}

extern "C" __global__ void __launch_bounds__(Config::threads, 2) pooling_whole(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  if constexpr (Config::backward) backward(p, Assignment(p));
  else forward(p, Assignment(p));
}
