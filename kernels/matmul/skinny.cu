// Products in which one factor has only a few rows, so that the time is that of reading the other one once:
//
//   out[row, column] = sum over terms of narrow[row, term] * wide[column, term]
//
// A block has one tile, and its warps take turns with the terms. They load both factors straight into registers,
// several steps at a time, with no barrier. At the end their sums meet in shared memory, in a fixed order. The blocks
// of a cluster share a tile in the same way.
//
// A warp is eight groups of four lanes. In a step, each group has its own columns, and each of its lanes a run of
// terms. That is the layout of mma.sync but for the order of the terms, which does not matter if both factors agree.
//
// Config  threads, occupancy, cluster        the block, the blocks of an SM, and those that share a tile
//         Narrow, Wide                       the types of the factors
//         tensor_cores                       whether mma.sync multiplies, in the type `Narrow`, or else CUDA cores
//         tile_rows, tile_columns            the tile of a block
//         run, depth                         the terms of a lane in a step, and the steps that it loads at once
//         {narrow,wide}_along_terms, _width  the direction and the elements of each factor's vectors
//         transposed                         whether the rows are the output's channels, and not its pixels
//         centres                            whether `centre_wide` subtracts a zero point from each column
//         bias_bytes                         the size of an element of `bias`, or 0
// Params  narrow, wide, terms                each factor as a `Matrices`, and the length of a sum
//         bias                               the first operand whose channels are contiguous, if there is one
//         row_tiles, column_tiles            the grid, whose slowest coordinate is the batch
//         and those of epilogue/results.cuh
#include "common/warp.cuh"
#include "generated.cuh"
#include "ptx/cluster.cuh"
#include "ptx/global.cuh"
#include "ptx/mma.cuh"

using Sum = Config::Accumulator;

constexpr int run = Config::run;
constexpr int groups = 8;
constexpr int group_lanes = warp_size / groups;
constexpr int step_terms = group_lanes * run;
constexpr int warps = Config::threads / warp_size;
constexpr int all_warps = Config::cluster * warps;  // that share a tile

DEVICE int group_index() { return lane_index() / group_lanes; }

// A lane's share of one step of a factor: a run of terms from each of its `lines`, which are rows or columns. The
// `Extent` lines of the tile are dealt out to `Groups` groups. With one, every group has them all.
template <typename T, int Extent, int Groups, bool AlongTerms, int Width, bool Streams> class Fragment {
 public:
  static constexpr int lines = Extent / Groups;

  // Returns where line `i` of a group lies in the tile. Neighbouring lanes then read neighbouring memory.
  static DEVICE int position(int group, int i) {
    return AlongTerms ? i * Groups + group % Groups : group % Groups * lines + i;
  }

  // Starts the loads of the run from `term` on, in the tile whose first line is `first`. What lies outside is zero.
  DEVICE void load(const Matrices<T>& factor, s32 batch, s32 first, s32 term, s32 terms) {
    const T* const matrix = factor.data + batch * factor.batch_stride;
#pragma unroll
    for (int i = 0; i < lines * run; i += Width) {
      const s32 line = first + position(group_index(), AlongTerms ? i / run : i % lines);
      const s32 own = term + (AlongTerms ? i % run : i / lines);
      const T* const start = ptx::advance(matrix, line, factor.line_bytes);
      const T* const address = Width > 1 && AlongTerms ? start + own : ptx::advance(start, own, factor.term_bytes);
      held_[i / Width] = ptx::load_or_zero<Word, bypasses_l1>(line < factor.lines && own < terms, address);
    }
  }

  DEVICE Vector<T, run> line(int i) const {
    return vector_of<run>([&](int term) {
      const int element = AlongTerms ? i * run + term : term * lines + i;
      return bit_cast<Vector<T, Width>>(held_[element / Width]).at[element % Width];
    });
  }

 private:
  using Word = typename Access<Width * sizeof(T)>::Type;
  // Shorter vectors leave parts of their sectors to the next load, which must find them in the cache.
  static constexpr bool bypasses_l1 = Streams && Width == (AlongTerms ? run : lines);

  Word held_[lines * run / Width];
};

using Rows = Fragment<Config::Narrow, Config::tile_rows, Config::tensor_cores ? groups : 1, Config::narrow_along_terms,
                      Config::narrow_width, false>;
using Columns = Fragment<Config::Wide, Config::tile_columns, groups, Config::wide_along_terms, Config::wide_width,
                         true>;

// The sums of one warp in shared memory. The spare column spreads the rows over the banks.
using Tile = Sum[Config::tile_rows][Config::tile_columns + 1];

// Like `widen_all`, but a byte goes into the fraction of 1.5 * 2^23, as an SM converts only 16 integers in a cycle.
template <typename To, typename T> DEVICE Vector<To, run> widened(const Vector<T, run>& x) {
  if constexpr (is_same<To, f32> && (is_same<T, s8> || is_same<T, u8>)) {
    return vector_of<run>([&](int i) { return __uint_as_float(0x4B400000 + x.at[i]) - 0x1.8p23f; });
  } else {
    return widen_all<To>(x);
  }
}

template <bool TensorCores, typename T = Config::Narrow> class Multiplier;

// The rows are A of mma.sync, with zeros for the second eight if the tile has none. Each line of the columns is a B.
template <typename T> class Multiplier<true, T> {
 public:
  DEVICE Multiplier(const Params&, s32) {}

  DEVICE void multiply(const Rows& rows, const Columns& columns) {
    const Pairs upper = pairs(rows.line(0));
    const Pairs lower = Rows::lines > 1 ? pairs(rows.line(Rows::lines - 1)) : Pairs{};
#pragma unroll
    for (int j = 0; j < Columns::lines; ++j) {
      const Pairs b = pairs(columns.line(j));
#pragma unroll
      for (int k = 0; k < run / 2; k += 2) {
        const u32 a[4] = {upper.at[k], lower.at[k], upper.at[k + 1], lower.at[k + 1]};
        ptx::mma<T>(sums_[j], a, &b.at[k]);
      }
    }
  }

  DEVICE void park(Tile& tile) const {
#pragma unroll
    for (int j = 0; j < Columns::lines; ++j) {
#pragma unroll
      for (int i = 0; i < 2 * Rows::lines; ++i) {
        const int column = Columns::position(lane_index() % group_lanes * 2 + i % 2, j);
        tile[Rows::position(group_index(), i / 2)][column] = sums_[j][i];
      }
    }
  }

 private:
  using Pairs = Vector<u32, run / 2>;

  // Either half type holds every 8-bit value.
  template <typename Own> static DEVICE Pairs pairs(const Vector<Own, run>& x) {
    if constexpr (is_same<Own, T>) return bit_cast<Pairs>(x);
    else return bit_cast<Pairs>(narrow_all<T>(widened<f32>(x)));
  }

  f32 sums_[Columns::lines][4] = {};
};

// Each lane multiplies its own terms of every row, and the lanes of a group add up their sums at the end.
template <typename T> class Multiplier<false, T> {
 public:
  DEVICE Multiplier(const Params& p, s32 first_column) {
#pragma unroll
    for (int j = 0; j < Columns::lines; ++j) {
      const s32 column = min(first_column + Columns::position(group_index(), j), p.wide.lines - 1);
      shifts_[j] = centre_wide(p, Sum(0), Index<1>{column});
    }
  }

  DEVICE void multiply(const Rows& rows, const Columns& columns) {
#pragma unroll
    for (int j = 0; j < Columns::lines; ++j) {
      Vector<Sum, run> b = widened<Sum>(columns.line(j));
      if (Config::centres) add_to(b, repeated<run>(shifts_[j]));
#pragma unroll
      for (int i = 0; i < Rows::lines; ++i) {
        const Vector<Sum, run> a = widened<Sum>(rows.line(i));
#pragma unroll
        for (int k = 0; k < run; ++k) sums_[j].at[i] = multiply_add(a.at[k], b.at[k], sums_[j].at[i]);
      }
    }
  }

  DEVICE void park(Tile& tile) {
#pragma unroll
    for (int j = 0; j < Columns::lines; ++j) {
#pragma unroll
      for (int mask = 1; mask < group_lanes; mask *= 2) {
        add_to(sums_[j], vector_of<Rows::lines>([&](int i) { return ptx::from_lane_xor(sums_[j].at[i], mask); }));
      }
#pragma unroll
      for (int i = 0; i < Rows::lines; ++i) {
        if (lane_index() % group_lanes == 0) tile[i][Columns::position(group_index(), j)] = sums_[j].at[i];
      }
    }
  }

 private:
  Sum shifts_[Columns::lines];
  Vector<Sum, Rows::lines> sums_[Columns::lines] = {};
};

// Calls `visit(row, column)` for every `stride`-th position from `first` on, among the first `rows` of the tile.
template <typename Visit> DEVICE void for_each_position(s32 rows, u32 first, u32 stride, Visit visit) {
#pragma unroll 1
  for (u32 i = first; i < rows * Config::tile_columns; i += stride) {
    visit(i / Config::tile_columns, i % Config::tile_columns);
  }
}

// Adds up `part(i)` for each `i` below `Count`, in that order.
template <int Count, typename Part> DEVICE Sum total_of(Part part) {
  Vector<Sum, 1> total = {part(0)};
#pragma unroll
  for (int i = 1; i < Count; ++i) add_to(total, Vector<Sum, 1>{part(i)});
  return total.at[0];
}

extern "C" __global__ void __launch_bounds__(Config::threads, Config::occupancy) CLUSTER_DIMS
matmul_skinny(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  extern __shared__ __align__(1024) char memory[];
  Tile* const tiles = reinterpret_cast<Tile*>(memory);
  const u32 warp = threadIdx.x / warp_size;
  const u32 rank = blockIdx.x % Config::cluster;

  // Rows vary fastest, so that blocks that run side by side share the wide factor in L2.
  s32 batch = blockIdx.x / Config::cluster;
  const s32 first_row = p.row_tiles.divmod(batch) * Config::tile_rows;
  const s32 first_column = p.column_tiles.divmod(batch) * Config::tile_columns;

  // The epilogue would otherwise start another wait for memory, which is much of the time of a small product.
  if (Config::bias_bytes > 0 && warp == 0) {
    const s32 channel = Config::transposed ? first_row : first_column + lane_index() * Config::tile_columns / warp_size;
    ptx::prefetch_line(p.bias + s64(min(channel, p.output.channels - 1)) * Config::bias_bytes);
  }

  constexpr int round_terms = Config::depth * step_terms;
  Multiplier<Config::tensor_cores> multiplier(p, first_column);
#pragma unroll 1
  for (s32 first = (rank * warps + warp) * round_terms; first < p.terms; first += all_warps * round_terms) {
    Rows rows[Config::depth];
    Columns columns[Config::depth];
#pragma unroll
    for (int step = 0; step < Config::depth; ++step) {
      const s32 term = first + step * step_terms + lane_index() % group_lanes * run;
      columns[step].load(p.wide, batch, first_column, term, p.terms);
      rows[step].load(p.narrow, batch, first_row, term, p.terms);
    }
    __syncwarp();  // keeps the compiler from moving the last loads below the first products
#pragma unroll
    for (int step = 0; step < Config::depth; ++step) multiplier.multiply(rows[step], columns[step]);
  }
  multiplier.park(tiles[warp]);
  __syncthreads();

  const s32 rows = min(p.narrow.lines - first_row, Config::tile_rows);
  const auto of_block = [&](u32 row, u32 column) {
    return total_of<warps>([&](int each) { return tiles[each][row][column]; });
  };
  const auto store = [&](s32 row, s32 column, Sum total) {
    if (Config::transposed) results_at(p, &total, batch, first_column + column, first_row + row).store();
    else results_at(p, &total, batch, first_row + row, first_column + column).store();
  };
  if constexpr (Config::cluster == 1) {
    for_each_position(rows, threadIdx.x, Config::threads, [&](u32 row, u32 column) {
      store(row, column, of_block(row, column));
    });
  } else {
    for_each_position(rows, threadIdx.x, Config::threads, [&](u32 row, u32 column) {
      tiles[0][row][column] = of_block(row, column);
    });
    __syncwarp();
    ptx::cluster_arrive();
    ptx::cluster_wait();
    const u32 thread = rank * Config::threads + threadIdx.x;
    for_each_position(rows, thread, Config::cluster * Config::threads, [&](u32 row, u32 column) {
      const auto part = [&](int block) { return *ptx::in_block(&tiles[0][row][column], block); };
      store(row, column, total_of<Config::cluster>(part));
    });
    // No block may exit while another reads its shared memory. Those reads have ended, as their sums are stored.
    __syncwarp();
    ptx::cluster_arrive_relaxed();
    ptx::cluster_wait();
  }
}
