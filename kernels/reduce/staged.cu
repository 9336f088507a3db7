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
#include "reduce/fragment.cuh"

using Summaries = Summary[rows_in_vector];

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
  Vector<Pivot, width> pivots;
#pragma unroll
  for (int i = 0; i < width; ++i) pivots.at[i] = Reduction::neutral();
  if constexpr (Reduction::pivot_is_maximum && width > 1 && (is_same<T, f16> || is_same<T, bf16>)) {
    auto pairs = bit_cast<Vector<u32, width / 2>>(narrow_all<T>(pivots));
#pragma unroll 1
    for (int slot = 0; slot < count; ++slot) {
      const auto x = bit_cast<decltype(pairs)>(load_vector<width>(slots[slot]));
#pragma unroll
      for (int i = 0; i < width / 2; ++i) pairs.at[i] = ptx::max_of_pairs<T>(pairs.at[i], x.at[i]);
    }
    pivots = widen_all<Math>(bit_cast<Vector<T, width>>(pairs));
  } else {
#pragma unroll 1
    for (int slot = 0; slot < count; ++slot) {
      const Values x = slots.values(slot);
#pragma unroll
      for (int i = 0; i < width; ++i) pivots.at[i] = Reduction::combine(pivots.at[i], x.at[i]);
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
  Reduction::Epilogue epilogues[rows_in_vector];
#pragma unroll
  for (int i = 0; i < rows_in_vector; ++i) epilogues[i] = Reduction::Epilogue(summaries[i]);

  const auto vector = [&](int slot, bool is_edge) {
    Values x = held.x.values(slot);
    const Values y = held.y_values(slot);
#pragma unroll
    for (int i = 0; i < width; ++i) {
      const bool is_inside = !is_edge || fragment.is_inside(slot, i);
      x.at[i] = is_inside ? evaluate(p, epilogues[i / along].of(x.at[i], y.at[i]), fragment.at(slot, i)) : 0;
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
