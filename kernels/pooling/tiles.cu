// Pooling in either direction through shared memory, for channels first and for pixels that are not whole vectors.
//
// A block copies a tile of its inputs in, pools its patches there, and copies the outputs out. A tile is a few runs of
// neighbouring elements, each placed at its own address modulo 16, so copies are 16 bytes wide for any size and pointer.
// Each lane of a patch belongs to another group, which spreads the index arithmetic over them.
// Expects dense groups. Reads whole aligned pieces of 16 bytes, so up to 15 unused bytes on each side of a run.
#include "generated.cuh"
#include "pooling/patch_backward.cuh"
#include "pooling/patch_forward.cuh"
#include "ptx/fetch.cuh"

extern __shared__ __align__(16) char memory[];

constexpr int team = Config::threads / lanes;  // the threads that copy the groups of one lane

// Positions from `first` up to, and not including, `end`.
struct Box { Dhw first, end; };

DEVICE Box clipped(Dhw first, Dhw end, Dhw sizes) {
  return {{max(first.d, 0), max(first.h, 0), max(first.w, 0)},
          {min(end.d, sizes.d), min(end.h, sizes.h), min(end.w, sizes.w)}};
}

// This block's part of one tensor.
template <typename T> struct Tile {
  const Params& p;
  const Staged<T>& tensor;
  Box box;
  s32 groups_left;
  T *global, *shared;  // the first element

  DEVICE Tile(const Params& p, const Staged<T>& tensor, s32 image, s32 group, Box box)
      : p(p), tensor(tensor), box(box), groups_left(p.groups - group), global(tensor.view.at(image, group, box.first)),
        shared(reinterpret_cast<T*>(memory + tensor.first_byte) + misalignment(global)) {}

  DEVICE Cursor<T> cursor(s32 group, s32 inner, Dhw x) const {
    const Dhw pitches = {tensor.pitches.d, tensor.pitches.h, Config::has_inner ? tensor.pitches.w : 1};
    const Cursor<T> corner = {shared + (group * tensor.group_pitch + inner), pitches};
    return {corner.at({x.d - box.first.d, x.h - box.first.h, x.w - box.first.w}), pitches, tensor.lane_pitch};
  }

  // Calls `copy(global, shared, length)` for each run of this thread's team. An axis splits the runs if tiles divide
  // the next one.
  template <typename Copy> DEVICE void for_each_run(Copy copy) const {
    const s32 lane = threadIdx.x / team, groups = min(groups_left - lane * p.lane_groups, p.lane_groups);
    const Dhw n = {box.end.d - box.first.d, box.end.h - box.first.h, box.end.w - box.first.w};
    if (min(min(groups, n.d), min(n.h, n.w)) <= 0) return;
    const bool split_h = p.tiles.w.value > 1, split_d = split_h || p.tiles.h.value > 1;
    const Dhw &strides = tensor.view.strides, &pitches = tensor.pitches;
    const s32 length = n.w * pitches.w + (split_h ? 0 : (n.h - 1) * pitches.h) + (split_d ? 0 : (n.d - 1) * pitches.d) +
                       (groups - 1) * tensor.group_pitch;
    T* const from = global + lane * p.lane_groups * tensor.view.group_stride;
#pragma unroll 1
    for (s32 d = 0; d < (split_d ? n.d : 1); ++d) {
#pragma unroll 1
      for (s32 h = 0; h < (split_h ? n.h : 1); ++h) {
        copy(from + (s64(d) * strides.d + s64(h) * strides.h),
             shared + (lane * tensor.lane_pitch + d * pitches.d + h * pitches.h), length);
      }
    }
  }

  static constexpr int piece = 16 / sizeof(T);

  DEVICE void start_loading() const {
    for_each_run([](const T* from, T* to, s32 length) {
#pragma unroll 4
      for (s32 i = threadIdx.x % team * piece - misalignment(from); i < length; i += team * piece) {
        ptx::fetch<16>(to + i, from + i);
      }
    });
  }

  DEVICE void store() const {
    static_assert(team >= piece);
    for_each_run([](T* to, const T* from, s32 length) {
      const s32 member = threadIdx.x % team, head = min(-misalignment(to) & (piece - 1), length);
      const s32 tail = length - ((length - head) & (piece - 1));
      if (member < head) to[member] = from[member];
#pragma unroll 1
      for (s32 i = head + member * piece; i < tail; i += team * piece) store_vector(to + i, load_vector<piece>(from + i));
      if (tail + member < length) to[tail + member] = from[tail + member];
    });
  }
};

extern "C" __global__ void __launch_bounds__(Config::threads, Config::blocks_per_sm)
pooling_tiles(const __grid_constant__ Params p) {
  s32 number = blockIdx.x;
  const Dhw tile = take_position(p.tiles, number);
  const s32 first_group = p.group_tiles.take_digit(number) * lanes * p.lane_groups, image = number;

  const Dhw patches = {p.patches.d.value, p.patches.h.value, p.patches.w.value};
  const Dhw first = {tile.d * patches.d, tile.h * patches.h, tile.w * patches.w}, end = first + patches;
  const Dhw end_input = first_input(end + Dhw{-1, -1, -1}) + Dhw{D::span, H::span, W::span};
  const Box reads = clipped(first_input(first), end_input, p.input_sizes);
  const Box writes = clipped(first_output(first), first_output(end), p.output_sizes);
  const Tile<Input> input(p, p.input, image, first_group, reads);
  const Tile<Output> output(p, p.output, image, first_group, writes);
  const Tile<Tap> workspace(p, p.workspace, image, first_group, Config::backward ? reads : writes);

  input.start_loading();
  if (Config::has_workspace && Config::backward) workspace.start_loading();
  ptx::wait_for_fetches();
  __syncthreads();

#pragma unroll 1
  for (s32 item = threadIdx.x; item < p.items; item += Config::threads) {
    s32 group = item;
    const s32 inner = Config::has_inner ? p.inner.take_digit(group) : 0;
    const Dhw q = first + take_position(p.patches, group);
    if (!is_inside(first_output(q), p.output_sizes)) continue;
    const auto from = input.cursor(group, inner, first_input(q));
    const auto to = output.cursor(group, inner, first_output(q));
    if constexpr (Config::backward) {
      pool_backward(p, q, from, to, workspace.cursor(group, inner, first_input(q)));
    } else {
      pool_forward(p, q, from, to, workspace.cursor(group, inner, first_output(q)), [&](int lane, Dhw o) {
        // Lanes past the last group are never copied out. Groups run on through the images where those are dense.
        s64 channel = s64(min(first_group + lane * p.lane_groups + group, p.groups - 1)) * p.inner.value + inner;
        const s64 within_image = p.channels.take_digit(channel);
        return Index<5>{image + channel, within_image, o.d, o.h, o.w};
      });
    }
  }
  __syncthreads();

  output.store();
  if (Config::has_workspace && !Config::backward) workspace.store();
}
