// Summarises the rows of a tensor over any axes, and writes expressions of each summary.
//
// A block is a grid of threads, `across` wide and `depth` deep, whose columns take different rows. A vector runs along
// a row, or with `Config::columns` across neighbouring rows. Each thread accumulates every `depth`-th vector of its
// block's part of a row, and a tree in shared memory merges the summaries in a fixed order. With several parts, the
// results are the summaries themselves, which another launch of this kernel merges.
//
// It may also write an elementwise function of its inputs as it goes. A thread writes only elements that it has read,
// and ignores those that its vectors overhang, so that works in place.
//
// Config  threads, resident (blocks on an SM), width (of a vector), columns, ragged, batch (vectors in flight);
//         kept_rank, reduced_rank, result_rank
// Params  input0 and on, which reduce/inputs.cuh describes, and what `terms` and `write_results` read
//         kept, reduced    the modes of the streamed inputs
//         strips, vectors  the products of each: the rows, or sets of `width` rows, and the vectors along one
//         run              the elements along the first reduced mode
//         results, spread  the modes of the results, of which each row has `spread`
//         tiles            the blocks that take each part
//         part_vectors, across, depth
// The generated code also has `Accumulator` (of reduce/accumulators.cuh), `Fixed`, `Streamed`, and
// `write_mapped(p, place, element)`, which stores that function of a vector, or does nothing.
#include "generated.cuh"

constexpr int width = Config::width;
constexpr int batch = Config::batch;
constexpr int strip_rows = Config::columns ? width : 1;
constexpr int along = width / strip_rows;  // the positions of a row in a vector
constexpr u32 all_inside = (1u << width) - 1;

using Summary = Accumulator::Summary;
using Kept = Coordinates<Config::kept_rank>;

// The index of a result. Its last axis counts parts.
struct Result : Index<Config::result_rank + 1> {
  Summary summary;

  DEVICE Result(const Params& p, s32 number, s32 part) {
    const auto coordinates = p.results[number];
#pragma unroll
    for (int mode = 0; mode < Config::result_rank; ++mode) at[mode] = coordinates.at[mode];
    at[Config::result_rank] = part;
  }
};

// The vector with this number in a strip.
struct Located : Place<Config::kept_rank, Config::reduced_rank> {
  s32 column;    // of its first element, along the first reduced mode
  s32 position;  // of that in the row
  int count;     // of the positions that exist

  DEVICE Located(const Params& p, const Kept& strip, s32 number, bool exists, bool is_whole) {
    kept = strip;
    reduced = p.reduced[number];
    overhang = Config::ragged ? p.input0.overhang(*this) : 0;
    column = reduced.at[0] * along - overhang;
    position = (Config::reduced_rank > 1 ? p.reduced.sizes[0].quotient(number) * p.run : 0) + column;
    const bool may_overhang = Config::ragged && !is_whole;
    inside = !exists ? 0 : may_overhang ? elements_inside<width>(column, p.run) : all_inside;
    count = !inside ? 0 : may_overhang ? min(p.run - column, width) + min(column, 0) : along;
  }
};

// One thread's share of the rows of a strip.
struct Share {
  Kept strip;
  Fixed fixed;
  Accumulator accumulators[strip_rows];
  int count = 0;

  // `first` is the number of the thread's first vector, or of another if it has none.
  DEVICE Share(const Params& p, s32 strip_number, s32 first) : strip(p.kept[strip_number]) {
    fixed.load(p, [&](int i) { return Result(p, (strip_number * strip_rows + i) * p.spread.value, 0); });
    const Located place(p, strip, first, true, false);
    const auto* const pivots = p.input0.address(place) + (clamp(place.column, 0, p.run - 1) - place.column);
#pragma unroll
    for (int i = 0; i < strip_rows; ++i) accumulators[i].start(pivots + i);
  }

  // Adds a batch of vectors from `first` on, as far as they lie before `end`.
  template <bool IsWhole> DEVICE void add(const Params& p, s32 first, s32 end) {
    const auto located = [&](int slot) {
      const s32 number = first + slot * p.depth.value;
      return Located(p, strip, number, IsWhole || number < end, IsWhole);
    };
    Streamed streamed[batch];
#pragma unroll
    for (int slot = 0; slot < batch; ++slot) streamed[slot].load<IsWhole>(p, located(slot));
#pragma unroll
    for (int slot = 0; slot < batch; ++slot) {
      const Located place = located(slot);
      if (!place.inside) continue;
      count += place.count;
      const auto element = [&](int i) { return Element<Fixed, Streamed>{fixed, streamed[slot], i}; };
      write_mapped(p, place, element);
#pragma unroll
      for (int i = 0; i < width; ++i) {
        Accumulator next = accumulators[i / along];
        next.add(terms(p, element(i)), place.position + i % along);
        if (!Config::ragged || place.inside >> i & 1) accumulators[i / along] = next;
      }
    }
  }
};

extern "C" __global__ void __launch_bounds__(Config::threads, Config::resident)
reduce_totals(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  __shared__ Summary table[Config::threads * strip_rows];  // [y][row of a strip][x], so that lanes write neighbours
  const int across = p.across.value;
  const int depth = p.depth.value;
  const int x = Config::columns ? p.across.remainder(threadIdx.x) : p.depth.quotient(threadIdx.x);
  const int y = Config::columns ? p.across.quotient(threadIdx.x) : p.depth.remainder(threadIdx.x);

  // Blocks go backwards: the L2 cache holds the end of what was written last, and the next kernel starts at the front.
  s32 part = gridDim.x - 1 - blockIdx.x;
  const s32 first_strip = p.tiles.divmod(part) * across;
  const int strips = min(across, p.strips - first_strip);
  const int rows = strips * strip_rows;

  if (x < strips && y < depth) {
    const s32 begin = part * p.part_vectors;
    const s32 end = begin + min(p.part_vectors, p.vectors - begin);
    Share share(p, first_strip + x, min(begin + y, end - 1));
#pragma unroll 1
    for (s32 first = begin; first < end; first += batch * depth) {
      // Of a ragged row that is one run, only the first vector and the last two may overhang.
      const s32 after = first + batch * depth;
      const bool has_edges = Config::ragged && (Config::reduced_rank > 1 || first == 0 || after > p.vectors - 2);
      if (after <= end && !has_edges) share.add<true>(p, first + y, end);
      else share.add<false>(p, first + y, end);
    }
#pragma unroll
    for (int i = 0; i < strip_rows; ++i) table[y * rows + i * strips + x] = share.accumulators[i].summary(share.count);
  }
  __syncthreads();

  for (int left = depth; left > 1; left -= left / 2) {
    const int apart = (left - left / 2) * rows;
#pragma unroll 1
    for (int i = threadIdx.x; i < left / 2 * rows; i += Config::threads) {
      table[i] = table[i].merged_with(table[i + apart]);
    }
    __syncthreads();
  }

#pragma unroll 1
  for (s32 i = threadIdx.x; i < rows * p.spread.value; i += Config::threads) {
    Result result(p, first_strip * strip_rows * p.spread.value + i, part);
    const u32 row = p.spread.quotient(i);
    result.summary = table[row % strip_rows * strips + row / strip_rows];
    write_results(p, result);
  }
}
