// A normalization of contiguous rows, forward or backward, that reads each row once and writes it once.
//
// A group of `lanes` threads takes one row after another. Each thread always has the same columns, so it keeps their
// scales and shifts in registers, and backward their sums for diff_scale and diff_shift. It fetches its vectors some
// rows ahead, into a ring in shared memory that no other thread touches. The output may be an input.
// Expects tensors that are aligned to a vector, and a grid with which all the rows of a thread overhang equally.
//
// Config  threads, resident (blocks on an SM), lanes, slots (the vectors of a row in a thread), width (of a vector),
//         stages (of the ring), ragged, kept_rank, reduced_rank, backward, has_mean, sums_scale, sums_shift
//         keeps_terms  whether the backward pass has the registers to compute each term only once
// Params  src, diff_dst (forward, src again), output, mean and variance (null if they are hidden), and input5 and on,
//         all as reduce/inputs.cuh describes; kept, reduced, rows, length, reciprocal_length, epsilon
//         diff_scale, diff_shift  the sums of each block, as [block][column]
// The generated `evaluate` applies the scale, and forward also the shift and the post-ops. `Fixed` holds its operands
// that are the same for all rows, and `Streamed` the others.
#include "generated.cuh"
#include "ptx/copy.cuh"
#include "ptx/warp.cuh"

constexpr int width = Config::width;
constexpr int lanes = Config::lanes;
constexpr int slots = Config::slots;
constexpr int rows_at_once = Config::threads / lanes;
constexpr u32 all_inside = (1u << width) - 1;

using Src = decltype(Params::src)::Type;
using DiffDst = decltype(Params::diff_dst)::Type;
using Output = decltype(Params::output)::Type;
using Values = Vector<f32, width>;
using Where = Place<Config::kept_rank, Config::reduced_rank>;

template <typename T> using Slots = Vector<T, width>[slots][Config::threads];

struct Stage {
  Slots<Src> src;
  Slots<DiffDst> diff_dst;  // forward, it is not there
};
constexpr int stage_bytes = Config::backward ? sizeof(Stage) : sizeof(Stage::src);

template <typename T> DEVICE Values values_in(const Vector<T, width> (&slot)[Config::threads]) {
  return widen_all<f32>(load_vector<width>(slot[threadIdx.x].at));
}

// The part of every row that one thread has.
struct Columns {
  int lane, overhang;
  u32 mask = 0;  // a bit for each element that is inside the row

  DEVICE Columns(const Params& p, s32 first_row) : lane(threadIdx.x % lanes) {
    overhang = Config::ragged ? p.src.overhang(Where{p.kept[first_row]}) : 0;
#pragma unroll
    for (int slot = 0; slot < slots; ++slot) mask |= elements_inside<width>(column(slot), p.length) << slot * width;
  }

  DEVICE int column(int slot) const { return (slot * lanes + lane) * width - overhang; }

  // Of rows that are whole vectors, only the last slot may be missing. A ragged row may also end in the one before.
  DEVICE u32 inside(int slot) const {
    if (!Config::ragged) return slot + 1 < slots || mask >> slot * width ? all_inside : 0;
    return slot > 0 && slot + 2 < slots ? all_inside : mask >> slot * width & all_inside;
  }
  DEVICE bool is_inside(int slot, int i) const { return Config::ragged ? inside(slot) >> i & 1 : inside(slot); }

  DEVICE Where place(const Params& p, s32 row, int slot) const {
    return {p.kept[row], p.reduced[slot * lanes + lane], overhang, row < p.rows ? inside(slot) : 0};
  }

  // In a tensor whose rows are contiguous.
  template <typename Strided> DEVICE auto* address(const Params& p, const Strided& tensor, s32 row, int slot) const {
    return tensor.address(Where{p.kept[row]}) + column(0) + slot * lanes * width;
  }

  template <typename Strided, typename T>
  DEVICE void fetch(const Params& p, const Strided& tensor, s32 row, Slots<T>& to) const {
#pragma unroll
    for (int slot = 0; slot < slots; ++slot) {
      const T* const from = address(p, tensor, row, slot);
      if (!inside(slot)) continue;
      if (tensor.may_load_whole(from)) ptx::copy<sizeof(T) * width>(&to[slot][threadIdx.x], from);
      else store_vector(to[slot][threadIdx.x].at, tensor.gathered(from, inside(slot)));
    }
  }

  DEVICE void store(const Params& p, s32 row, int slot, const Values& values) const {
    Output* const to = address(p, p.output, row, slot);
    const auto narrowed = narrow_all<Output>(values);
    if (inside(slot) == all_inside) {
      store_vector(to, narrowed);
    } else if (Config::ragged && inside(slot)) {
#pragma unroll
      for (int i = 0; i < width; ++i) {
        if (is_inside(slot, i)) to[i] = narrowed.at[i];
      }
    }
  }
};

// Averages over a row. The whole block calls it together.
struct Averager {
  int turn = 0;  // a table is written again only after the barrier of the next call, by which all have read it

  template <int N> DEVICE Vector<f32, N> operator()(const Params& p, Vector<f32, N> sums) {
    sums = over_lanes<(lanes < warp_size ? lanes : warp_size)>(sums);
    if constexpr (lanes > warp_size) {
      constexpr int warps = lanes / warp_size;
      Vector<f32, 2>* const of_warps = table(turn ^= 1);
      if (threadIdx.x % warp_size == 0) store_vector(of_warps[threadIdx.x / warp_size].at, sums);
      __syncthreads();
      sums = {};
#pragma unroll
      for (int warp = 0; warp < warps; ++warp) {
        add_to(sums, load_vector<N>(of_warps[threadIdx.x / lanes * warps + warp].at));
      }
    }
    return vector_of<N>([&](int i) { return sums.at[i] * p.reciprocal_length; });
  }

  static DEVICE Vector<f32, 2>* table(int number) {
    __shared__ Vector<f32, 2> tables[2][Config::threads / warp_size];
    return tables[number];
  }

  template <int Lanes, int N> static DEVICE Vector<f32, N> over_lanes(Vector<f32, N> sums) {
#pragma unroll
    for (int apart = 1; apart < Lanes; apart *= 2) {
      add_to(sums, vector_of<N>([&](int i) { return ptx::from_lane_xor(sums.at[i], apart); }));
    }
    return sums;
  }
};

// What a thread keeps from row to row.
struct Thread {
  Columns columns;
  Averager average;
  Fixed fixed[slots];
  Values scale_sums[slots] = {};
  Values shift_sums[slots] = {};
  f32 mean = 0;  // backward, the statistics of the next row
  f32 variance = 0;

  DEVICE Thread(const Params& p, s32 first_row) : columns(p, first_row) {
#pragma unroll
    for (int slot = 0; slot < slots; ++slot) fixed[slot].load(p, columns.place(p, 0, slot));
  }

  DEVICE void fetch(const Params& p, s32 row, Stage& stage) const {
    if (row < p.rows) {
      columns.fetch(p, p.src, row, stage.src);
      if constexpr (Config::backward) columns.fetch(p, p.diff_dst, row, stage.diff_dst);
    }
    ptx::end_copy_group();
  }

  DEVICE void load_statistics(const Params& p, s32 row) {
    if (row >= p.rows) return;
    if constexpr (Config::has_mean) mean = widen<f32>(*p.mean.address(Where{p.kept[row]}));
    variance = widen<f32>(*p.variance.address(Where{p.kept[row]}));
  }

  DEVICE f32 evaluated(const Params& p, f32 x, const Streamed& streamed, int slot, int i) const {
    return evaluate(p, x, Element<Fixed, Streamed>{fixed[slot], streamed, i});
  }

  // The distances from a first estimate of the mean give the variance, and correct that estimate's rounding error.
  DEVICE void forward(const Params& p, s32 row, const Stage& stage, const Streamed (&streamed)[slots]) {
    Values x[slots];
    f32 sum = 0;
#pragma unroll
    for (int slot = 0; slot < slots; ++slot) {
      x[slot] = values_in(stage.src[slot]);
#pragma unroll
      for (int i = 0; i < width; ++i) sum += columns.is_inside(slot, i) ? x[slot].at[i] : 0;
    }
    const f32 estimate = Config::has_mean ? average(p, Vector<f32, 1>{sum}).at[0] : 0;

    Vector<f32, 1 + Config::has_mean> sums{};
#pragma unroll
    for (int slot = 0; slot < slots; ++slot) {
#pragma unroll
      for (int i = 0; i < width; ++i) {
        const f32 distance = x[slot].at[i] -= estimate;
        if (!columns.is_inside(slot, i)) continue;
        sums.at[0] = fma(distance, distance, sums.at[0]);
        if constexpr (Config::has_mean) sums.at[Config::has_mean] += distance;
      }
    }
    const auto averages = average(p, sums);
    const f32 correction = Config::has_mean ? averages.at[Config::has_mean] : 0;
    const f32 row_variance = op::larger(averages.at[0] - correction * correction, 0.0f);
    const f32 reciprocal = 1 / sqrt(row_variance + p.epsilon);
    const f32 offset = Config::has_mean ? -correction * reciprocal : -0.0f;
    if (row >= p.rows) return;

    if (p.variance.data && columns.lane == 0) {
      const Where where{p.kept[row]};
      if constexpr (Config::has_mean) *p.mean.address(where) = narrow<decltype(p.mean)::Type>(estimate + correction);
      *p.variance.address(where) = narrow<decltype(p.variance)::Type>(row_variance);
    }
#pragma unroll
    for (int slot = 0; slot < slots; ++slot) {
      columns.store(p, row, slot, vector_of<width>([&](int i) {
        return evaluated(p, fma(x[slot].at[i], reciprocal, offset), streamed[slot], slot, i);
      }));
    }
  }

  // diff_src = (gradient - average(gradient) - normalized * average(gradient * normalized)) / deviation.
  DEVICE void backward(const Params& p, s32 row, s32 next_row, const Stage& stage, const Streamed (&streamed)[slots]) {
    const f32 row_mean = mean;
    const f32 reciprocal = 1 / sqrt(variance + p.epsilon);
    load_statistics(p, next_row);

    Values diff_dst, gradients[slots], distances[slots];
    const auto read = [&](int slot) {
      const Values src = values_in(stage.src[slot]);
      diff_dst = values_in(stage.diff_dst[slot]);
      distances[slot] = vector_of<width>([&](int i) { return Config::has_mean ? src.at[i] - row_mean : src.at[i]; });
      gradients[slot] = vector_of<width>([&](int i) { return evaluated(p, diff_dst.at[i], streamed[slot], slot, i); });
    };

    // The sums of columns that do not exist are never read.
    Vector<f32, 1 + Config::has_mean> sums{};
    if (row < p.rows) {
#pragma unroll
      for (int slot = 0; slot < slots; ++slot) {
        read(slot);
#pragma unroll
        for (int i = 0; i < width; ++i) {
          scale_sums[slot].at[i] = fma(diff_dst.at[i] * reciprocal, distances[slot].at[i], scale_sums[slot].at[i]);
          shift_sums[slot].at[i] += diff_dst.at[i];
          if (!columns.is_inside(slot, i)) continue;
          sums.at[0] = fma(gradients[slot].at[i], distances[slot].at[i], sums.at[0]);
          if constexpr (Config::has_mean) sums.at[Config::has_mean] += gradients[slot].at[i];
        }
      }
    }
    const auto averages = average(p, sums);
    if (row >= p.rows) return;

    const f32 slope = -averages.at[0] * reciprocal * reciprocal * reciprocal;
    const f32 offset = Config::has_mean ? -averages.at[Config::has_mean] * reciprocal : 0;
#pragma unroll
    for (int slot = 0; slot < slots; ++slot) {
      if constexpr (!Config::keeps_terms) read(slot);
      columns.store(p, row, slot, vector_of<width>([&](int i) {
        return fma(gradients[slot].at[i], reciprocal, fma(distances[slot].at[i], slope, offset));
      }));
    }
  }

  // Adds the sums of all groups, and writes them for this block. A gap after every 32 spreads them over the banks.
  DEVICE void write_sums(const Params& p, const Values (&sums)[slots], f32* table, f32* of_blocks) const {
    const auto entry = [&](u32 group, int column) -> f32& {
      const u32 number = group * p.length + column;
      return table[number + number / warp_size];
    };
    __syncthreads();
#pragma unroll
    for (int slot = 0; slot < slots; ++slot) {
#pragma unroll
      for (int i = 0; i < width; ++i) {
        if (columns.is_inside(slot, i)) entry(threadIdx.x / lanes, columns.column(slot) + i) = sums[slot].at[i];
      }
    }
    __syncthreads();
    for (int column = threadIdx.x; column < p.length; column += Config::threads) {
      f32 total = 0;
#pragma unroll 8
      for (int group = 0; group < rows_at_once; ++group) total += entry(group, column);
      of_blocks[s64(blockIdx.x) * p.length + column] = total;
    }
  }
};

extern "C" __global__ void __launch_bounds__(Config::threads, Config::resident)
normalization_resident(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  extern __shared__ __align__(1024) char memory[];
  const auto stage = [&](int number) -> Stage& { return *reinterpret_cast<Stage*>(memory + number * stage_bytes); };
  const s32 step = gridDim.x * rows_at_once;
  const s32 group = threadIdx.x / lanes;
  const s32 first_row = blockIdx.x * rows_at_once + group;

  Thread thread(p, first_row);
  if constexpr (Config::backward) thread.load_statistics(p, first_row);
#pragma unroll 1
  for (int number = 0; number < Config::stages; ++number) thread.fetch(p, first_row + number * step, stage(number));

#pragma unroll 1
  for (s32 row = first_row, number = 0; row - group < p.rows; row += step) {
    Streamed streamed[slots];
#pragma unroll
    for (int slot = 0; slot < slots; ++slot) streamed[slot].load(p, thread.columns.place(p, row, slot));
    ptx::await_copy_groups<Config::stages - 1>();
    if constexpr (Config::backward) thread.backward(p, row, row + step, stage(number), streamed);
    else thread.forward(p, row, stage(number), streamed);
    __syncwarp();  // keeps the compiler from moving a read of the stage past the copies that refill it
    thread.fetch(p, row + Config::stages * step, stage(number));
    number = number + 1 < Config::stages ? number + 1 : 0;
  }

  f32* const table = reinterpret_cast<f32*>(memory);  // no copy is in flight, as each row that was fetched is done
  if constexpr (Config::sums_scale) thread.write_sums(p, thread.scale_sums, table, p.diff_scale);
  if constexpr (Config::sums_shift) thread.write_sums(p, thread.shift_sums, table, p.diff_shift);
}
