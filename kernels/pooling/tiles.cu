// Pooling in either direction through shared memory, for channels first and for pixels that are not whole vectors.
//
// A block pools one tile while the inputs of its next arrive, then copies the outputs out. A tile is a few runs of
// neighbouring elements, each at its own address modulo 16, so copies are 16 bytes wide for any size and pointer.
// Each lane of a patch belongs to another group, which spreads the index arithmetic over them.
// Expects dense groups. Reads whole aligned pieces of 16 bytes, so up to 15 unused bytes on each side of a run.
//
// Config  those of pooling/patch.cuh; threads, blocks_per_sm, has_inner (whether a group has several channels);
//         run_for_each_row, run_for_each_slice (whether a tile has gaps in memory between those)
// Params  those of pooling/patch.cuh, whose tensors are `Staged`; channels, groups, inner (channels in a group)
//         tiles, patches  tiles in an image, and patches in a tile, along d, h and w
//         lane_groups     groups that each lane has in a set, which is what a block takes in one iteration
//         box_blocks      blocks that share a box, and take its sets in rotation
//         items           patches in a tile, over the groups of one lane and their inner channels
#include "pooling/patch.cuh"
#include "ptx/copy.cuh"

extern __shared__ __align__(16) char memory[];

constexpr int lane_threads = Config::threads / lanes;  // they copy the groups of one lane

DEVICE s32 copied_lane() { return threadIdx.x / lane_threads; }

// A block takes the same box of several sets of groups, one after another. Their inputs alternate between two buffers.
struct Iteration {
  u32 number;
  s32 group;          // the first of the set
  s32 copied_groups;  // how many of the set belong to the lane that this thread copies
};

// Positions from `first` up to, and not including, `end`.
struct Box { Dhw first, end; };

DEVICE Box clipped(Dhw first, Dhw end, Dhw sizes) {
  return {{max(first.d, 0), max(first.h, 0), max(first.w, 0)},
          {min(end.d, sizes.d), min(end.h, sizes.h), min(end.w, sizes.w)}};
}

// This block's box of one tensor. Sets are a multiple of 16 bytes apart, so each is laid out as the first one is.
template <typename T> struct Tile {
  static constexpr int piece = 16 / sizeof(T);

  const Staged<T>& tensor;
  Dhw sizes;
  s32 origin;      // the byte of shared memory at which position (0, 0, 0) would lie
  T* run;          // the first run that this thread helps to copy, in the first iteration
  s32 run_byte;    // where that run starts in shared memory
  s32 run_length;  // its length if it has one group

  DEVICE Tile(const Params& p, const Staged<T>& tensor, s32 image, s32 group, Box box) : tensor(tensor) {
    constexpr s32 size = sizeof(T);
    const Dhw pitch = pitches();
    T* const corner = tensor.view.at(image, group, box.first);
    const s32 corner_byte = tensor.first_byte + misalignment(corner) * size;
    sizes = {box.end.d - box.first.d, box.end.h - box.first.h, box.end.w - box.first.w};
    origin = corner_byte - size * offset_of(box.first);
    run = corner + copied_lane() * p.lane_groups * tensor.view.group_stride;
    run_byte = corner_byte + copied_lane() * tensor.lane_pitch * size;
    run_length = sizes.w * pitch.w + (Config::run_for_each_row ? 0 : (sizes.h - 1) * pitch.h) +
                 (Config::run_for_each_slice ? 0 : (sizes.d - 1) * pitch.d);
  }

  DEVICE Dhw pitches() const { return {tensor.pitches.d, tensor.pitches.h, Config::has_inner ? tensor.pitches.w : 1}; }
  DEVICE u32 offset_of(Dhw x) const {  // far from the origin it wraps, and the origin wraps with it
    return u32(x.d) * pitches().d + u32(x.h) * pitches().h + u32(x.w) * pitches().w;
  }
  DEVICE T* shared(Iteration iteration, s32 byte) const {
    return reinterpret_cast<T*>(memory + (byte + iteration.number % 2 * tensor.buffer_bytes));
  }

  DEVICE Cursor<T> cursor(Iteration iteration, s32 group, s32 inner, Dhw x) const {
    const u32 offset = group * tensor.group_pitch + inner + offset_of(x);
    return {shared(iteration, origin + offset * u32(sizeof(T))), pitches(), tensor.lane_pitch};
  }

  // Calls `copy(global, shared, length)` for each run that this thread helps to copy.
  template <typename Copy> DEVICE void for_each_run(Iteration iteration, Copy copy) const {
    if (min(min(iteration.copied_groups, sizes.d), min(sizes.h, sizes.w)) <= 0) return;
    const s32 length = run_length + (iteration.copied_groups - 1) * tensor.group_pitch;
    T* const global = run + iteration.number * tensor.iteration_stride;
#pragma unroll 1
    for (s32 d = 0; d < (Config::run_for_each_slice ? sizes.d : 1); ++d) {
#pragma unroll 1
      for (s32 h = 0; h < (Config::run_for_each_row ? sizes.h : 1); ++h) {
        copy(global + (s64(d) * tensor.view.strides.d + s64(h) * tensor.view.strides.h),
             shared(iteration, run_byte) + (d * tensor.pitches.d + h * tensor.pitches.h), length);
      }
    }
  }

  DEVICE void start_loading(Iteration iteration) const {
    for_each_run(iteration, [](const T* from, T* to, s32 length) {
      for_each_piece(threadIdx.x % lane_threads * piece - misalignment(from), length, from, to,
                     [](const T* from, T* to) { ptx::copy<16>(to, from); });
    });
  }

  DEVICE void store(Iteration iteration) const {
    static_assert(lane_threads >= piece);
    for_each_run(iteration, [](T* to, const T* from, s32 length) {
      const s32 thread = threadIdx.x % lane_threads;
      const s32 head = min(-misalignment(to) & (piece - 1), length);
      const s32 tail = length - ((length - head) & (piece - 1));
      if (thread < head) to[thread] = from[thread];
      if (tail + thread < length) to[tail + thread] = from[tail + thread];
      for_each_piece(head + thread * piece, tail, from, to,
                     [](const T* from, T* to) { store_vector(to, load_vector<piece>(from)); });
    });
  }

  // This thread's share of the pieces that start from `first` and before `end`.
  template <typename Copy> static DEVICE void for_each_piece(s32 first, s32 end, const T* from, T* to, Copy copy) {
    constexpr int step = lane_threads * piece;
    constexpr int batch = 4;
    from += first;
    to += first;
#pragma unroll 1
    for (s32 left = end - first; left > 0; left -= batch * step) {
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (i * step < left) copy(from + i * step, to + i * step);
      }
      from += batch * step;
      to += batch * step;
    }
  }
};

extern "C" __global__ void __launch_bounds__(Config::threads, Config::blocks_per_sm)
pooling_tiles(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  s32 number = blockIdx.x;
  const Dhw tile = take_position<Config::has_depth>(p.tiles, number);
  const s32 set_groups = lanes * p.lane_groups;
  const s32 first_group = p.box_blocks.divmod(number) * set_groups;
  const s32 image = number;
  const auto iteration_at = [&](u32 number, s32 group) {
    return Iteration{number, group, min(p.groups - group - copied_lane() * p.lane_groups, p.lane_groups)};
  };
  Iteration iteration = iteration_at(0, first_group);

  const Dhw patches = {p.patches.d.value, p.patches.h.value, p.patches.w.value};
  const Dhw first = {tile.d * patches.d, tile.h * patches.h, tile.w * patches.w};
  const Dhw end = first + patches;
  const Dhw end_input = first_input(end + Dhw{-1, -1, -1}) + Dhw{D::span, H::span, W::span};
  const Box reads = clipped(first_input(first), end_input, p.input_sizes);
  const Box writes = clipped(first_output(first), first_output(end), p.output_sizes);
  const Tile<Input> input(p, p.input, image, first_group, reads);
  const Tile<Output> output(p, p.output, image, first_group, writes);
  const Tile<Tap> workspace(p, p.workspace, image, first_group, Config::backward ? reads : writes);

  const auto start_loading = [&](Iteration iteration) {
    input.start_loading(iteration);
    if (Config::has_workspace && Config::backward) workspace.start_loading(iteration);
  };

  const auto pool = [&](s32 item) {
    const s32 inner = Config::has_inner ? p.inner.divmod(item) : 0;
    const Dhw q = first + take_position<Config::has_depth>(p.patches, item);
    const s32 group = item;
    if (!is_inside(first_output(q), p.output_sizes)) return;
    const auto from = input.cursor(iteration, group, inner, first_input(q));
    const auto to = output.cursor(iteration, group, inner, first_output(q));
    const auto taps = workspace.cursor(iteration, group, inner, first_window(q));
    const auto index_of = [&](int lane, Dhw o) {
      // Lanes past the last group are never copied out. Groups run on through the images where those are dense.
      s64 channel = s64(min(iteration.group + lane * p.lane_groups + group, p.groups - 1)) * p.inner.value + inner;
      const s64 within_image = p.channels.divmod(channel);
      return Index<5>{image + channel, within_image, o.d, o.h, o.w};
    };
    if constexpr (Config::backward) pool_backward(p, q, from, to, taps);
    else pool_forward(p, q, from, to, taps, index_of);
  };

  start_loading(iteration);
  while (iteration.group < p.groups) {
    const auto next = iteration_at(iteration.number + 1, iteration.group + p.box_blocks.value * set_groups);
    ptx::await_copies();
    __syncthreads();
    start_loading(next);
#pragma unroll 1
    for (s32 item = threadIdx.x; item < p.items; item += Config::threads) pool(item);
    __syncthreads();
    output.store(iteration);
    if (Config::has_workspace && !Config::backward) workspace.store(iteration);
    iteration = next;
  }
}
