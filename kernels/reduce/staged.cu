// A reduction of rows of any length and stride, with a group of threads on a row or on a strip of neighbouring rows.
//
// Each thread fetches its fragment into shared memory and summarises it, the group merges its summaries, and each
// thread writes the results of its fragment. So the output may be the input. Rows that are too long for a block are cut
// into parts. The blocks of a cluster merge theirs directly. Beyond that, one launch only summarises the parts,
// reduce/merge.cu merges them, and another launch reads the rows again and only writes.
// Expects tensors that are aligned to a vector, and in which each row overhangs its first vector equally.
//
// Config  that of reduce/summary.cuh; rank, width (of a vector), columns (whether vectors run across rows),
//         padded (whether the output is blocked), cluster, summarises, writes
// Params  those of reduce/summary.cuh; padded_length, columns (rows side by side), parts (of a row), summaries
//         groups, log_across, log_depth  how many `ThreadGroup`s have work, and their shape
//         slots                          the most vectors in a fragment
//         overhang_mask                  the low bits of a row's offset, by which its first vector starts before it
//         y_offset, table_offset         bytes into shared memory
#include "ptx/copy.cuh"
#include "reduce/summary.cuh"

constexpr int width = Config::width;
constexpr int along = Config::columns ? 1 : width;  // positions on the axis in a vector
constexpr int rows_in_vector = width / along;

using At = Index<Config::rank>;
using Values = Vector<Math, width>;
using Summaries = Summary[rows_in_vector];

// Each thread keeps its vectors in slots of shared memory that no other thread touches.
template <typename T> struct Slots {
  T* mine;

  DEVICE explicit Slots(char* all) : mine(reinterpret_cast<T*>(all) + threadIdx.x * width) {}
  DEVICE T* operator[](int slot) const { return mine + slot * Config::threads * width; }
  DEVICE Values values(int slot) const { return widen_all<Math>(load_vector<width>((*this)[slot])); }
};

// A fragment is what one thread holds of the rows of its group: vectors at even steps along the axis.
// A vector runs along a row, or with `Config::columns`, across neighbouring rows. Vectors are aligned and rows need
// not be, so the first and the last may overhang their row. These edges are read and written element by element.
struct Fragment {
  At first;        // the index of slot 0, which lies before the row if that slot is an edge
  int step;        // the distance along the axis from one slot to the next
  int begin, end;  // the positions that are inside the row, counted from `first`
  s64 padded_end;  // the end of the output's padding, counted likewise. Only the last part goes beyond its slots
  int count;       // slots in use
  int first_whole, whole_end;  // the slots that are not edges

  // `part` picks one of the runs of `p.slots` vectors for each thread that a row is cut into.
  DEVICE Fragment(const Params& p, const ThreadGroup& group, s64 number, u32 part) : first(p.row_starts[number]) {
    const int log_step = group.log_depth + (along > 1) + (along > 2) + (along > 4);
    bool active = number < p.groups;
    if constexpr (Config::columns) {
      first[1] = (first[1] * group.across() + group.x()) * width;
      active &= first[1] < p.columns;
    }
    // A row is taken from an aligned address, at most one step before it.
    const int overhang = (&p.x[first] - p.x.data) & (along > 1 ? p.overhang_mask : 0);
    step = 1 << log_step;
    first[0] = s64(part) * (p.slots * step) + (group.y() * along - overhang);
    begin = first[0] < 0 ? -int(first[0]) : 0;
    end = active ? max(s64(0), min(p.length - first[0], s64(p.slots * step))) : 0;
    count = (end + step - 1) >> log_step;
    first_whole = begin > 0;
    whole_end = max(first_whole, (end + step - along) >> log_step);
    if constexpr (Config::padded) {
      padded_end = active ? p.padded_length - first[0] : 0;
      if (part + 1 < p.parts.value) padded_end = min(padded_end, s64(p.slots * step));
    }
  }

  DEVICE bool is_inside(int slot, int i) const { return begin <= slot * step + i && slot * step + i < end; }

  DEVICE At at(int slot, int i = 0) const {
    At index = first;
    index[0] += slot * step;
    index[Config::columns] += i;
    return index;
  }

  // Without blocks, that is one multiplication from slot to slot.
  template <typename T, int... Blocks>
  DEVICE T* address(const Tensor<T, Config::rank, Blocks...>& tensor, int slot) const {
    return sizeof...(Blocks) ? &tensor[at(slot)] : &tensor[first] + u32(slot) * (step * tensor.strides[0]);
  }

  template <typename Visit> DEVICE void for_each_edge(Visit visit) const {
    if constexpr (along > 1) {
#pragma unroll 1
      for (int slot = first_whole ? 0 : whole_end; slot < count; slot = max(slot + 1, whole_end)) visit(slot);
    }
  }

  // Starts to fill the slots that are not edges.
  template <typename Source, typename T> DEVICE void fetch(const Source& tensor, Slots<T> slots) const {
    if constexpr (sizeof(T) * width >= 4) {
#pragma unroll 1
      for (int slot = first_whole; slot < whole_end; ++slot) {
        ptx::copy<sizeof(T) * width>(slots[slot], address(tensor, slot));
      }
    } else {  // too small to fetch, so registers keep a batch of loads in flight
      constexpr int batch = 8;
      for (int slot = first_whole; slot < whole_end; slot += batch) {
        const auto slot_of = [&](int i) { return min(slot + i, whole_end - 1); };
        const auto loaded = vector_of<batch>([&](int i) { return load_vector<width>(address(tensor, slot_of(i))); });
#pragma unroll
        for (int i = 0; i < batch; ++i) store_vector(slots[slot_of(i)], loaded.at[i]);
      }
    }
  }

  // The vector of an edge, with `filler` outside the row.
  template <typename Source> DEVICE auto edge(const Source& tensor, int slot, Math filler) const {
    const auto filled = narrow<typename Source::Type, false>(filler);
    return vector_of<width>([&](int i) { return is_inside(slot, i) ? address(tensor, slot)[i] : filled; });
  }
};

// This thread's slots for both inputs.
struct Held {
  Slots<X> x;
  Slots<Y> y;

  DEVICE Values y_values(int slot) const { return Config::has_y ? y.values(slot) : Values{}; }
};

DEVICE void load(const Params& p, const Fragment& fragment, const Held& held) {
  fragment.fetch(p.x, held.x);
  if constexpr (Config::has_y) fragment.fetch(p.y, held.y);
  fragment.for_each_edge([&](int slot) {
    const auto x = fragment.edge(p.x, slot, Reduction::neutral());
    if constexpr (Config::has_y) store_vector(held.y[slot], fragment.edge(p.y, slot, 0));
    store_vector(held.x[slot], x);
  });
}

// The pivot of each element of a vector, over `count` slots.
template <typename T> DEVICE Vector<Pivot, width> pivots_of(Slots<T> slots, int count) {
  auto pivots = repeated<width>(Pivot(Reduction::neutral()));
  if constexpr (Reduction::pivot_is_maximum && width > 1 && (is_same<T, f16> || is_same<T, bf16>)) {
    auto pairs = bit_cast<Vector<u32, width / 2>>(narrow_all<T>(pivots));
#pragma unroll 1
    for (int slot = 0; slot < count; ++slot) {
      const auto x = bit_cast<decltype(pairs)>(load_vector<width>(slots[slot]));
      pairs = vector_of<width / 2>([&](int i) { return ptx::max_of_pairs<T>(pairs.at[i], x.at[i]); });
    }
    pivots = widen_all<Math>(bit_cast<Vector<T, width>>(pairs));
  } else {
#pragma unroll 1
    for (int slot = 0; slot < count; ++slot) {
      const Values x = slots.values(slot);
      pivots = vector_of<width>([&](int i) { return Reduction::combine(pivots.at[i], x.at[i]); });
    }
  }
  return pivots;
}

DEVICE void summarise(Summaries& summaries, const Held& held, int count) {
#pragma unroll
  for (Summary& summary : summaries) summary = Reduction::empty();
  if constexpr (Reduction::has_pivot) {
    const auto pivots = pivots_of(held.x, count);
#pragma unroll
    for (int i = 0; i < width; ++i) {
      summaries[i / along].pivot = Reduction::combine(summaries[i / along].pivot, pivots.at[i]);
    }
  }
#pragma unroll 1
  for (int slot = 0; slot < count; ++slot) {
    const Values x = held.x.values(slot);
    const Values y = held.y_values(slot);
#pragma unroll
    for (int i = 0; i < width; ++i) Reduction::add(summaries[i / along], x.at[i], y.at[i]);
  }
}

DEVICE void write(const Params& p, const Fragment& fragment, const Held& held, const Summaries& summaries) {
  const auto epilogues = vector_of<rows_in_vector>([&](int i) { return Reduction::Epilogue(summaries[i]); });
  const auto vector = [&](int slot, bool is_edge) {
    Values x = held.x.values(slot);
    const Values y = held.y_values(slot);
#pragma unroll
    for (int i = 0; i < width; ++i) {
      const bool is_inside = !is_edge || fragment.is_inside(slot, i);
      x.at[i] = is_inside ? evaluate(p, epilogues.at[i / along].of(x.at[i], y.at[i]), fragment.at(slot, i)) : 0;
    }
    return narrow_all<Output>(x);
  };

#pragma unroll 1
  for (int slot = fragment.first_whole; slot < fragment.whole_end; ++slot) {
    store_vector(fragment.address(p.output, slot), vector(slot, false));
  }
  fragment.for_each_edge([&](int slot) {
    const auto x = vector(slot, true);
    Output* const to = fragment.address(p.output, slot);
    if constexpr (Config::padded) {
      store_vector(to, x);
    } else {
#pragma unroll
      for (int i = 0; i < width; ++i) {
        if (fragment.is_inside(slot, i)) to[i] = x.at[i];
      }
    }
  });
  if constexpr (Config::padded) {
    for (int slot = fragment.count; slot * fragment.step < fragment.padded_end; ++slot) {
      store_vector(fragment.address(p.output, slot), Vector<Output, width>{});
    }
  }
}

extern "C" __global__ void CLUSTER_DIMS __launch_bounds__(Config::threads)
reduce_staged(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  extern __shared__ __align__(1024) char memory[];
  const Held held{Slots<X>(memory), Slots<Y>(memory + p.y_offset)};
  const ThreadGroup group{Config::columns ? p.log_across : 0, p.log_depth};

  // The second reading goes backwards, to start with what the first has left in the L2 cache.
  s32 block = Config::summarises ? blockIdx.x : gridDim.x - 1 - blockIdx.x;
  const u32 part = p.parts.divmod(block);
  const s64 group_number = group.number(block);
  const Fragment fragment(p, group, group_number, part);
  load(p, fragment, held);

  // Between launches, summaries are [part][group][row of the vector][x], and those of whole rows replace part 0's.
  Summaries summaries;
  const auto stored = [&](u32 of_part, int i) -> Summary& {
    const s64 row = ((of_part * p.groups + group_number) * rows_in_vector + i) * group.across() + group.x();
    return static_cast<Summary*>(p.summaries)[row];
  };
  if constexpr (Config::summarises) {
    ptx::await_copies();
    summarise(summaries, held, fragment.count);
    group.merge<Config::cluster>(summaries, reinterpret_cast<Summary*>(memory + p.table_offset));
  } else {
#pragma unroll
    for (int i = 0; i < rows_in_vector; ++i) summaries[i] = stored(0, i);
    ptx::await_copies();
  }

  if constexpr (Config::writes) {
    write(p, fragment, held, summaries);
  } else if (group.y() == 0) {
#pragma unroll
    for (int i = 0; i < rows_in_vector; ++i) stored(part, i) = summaries[i];
  }
  if constexpr (Config::cluster > 1) ptx::cluster_wait();
}
