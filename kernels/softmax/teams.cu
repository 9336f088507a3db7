// Softmax and log-softmax, forward and backward, with a team of threads on a row or on a strip of neighbouring rows.
//
// Each thread fetches its share into shared memory and summarises it, the team merges its summaries, and each thread
// writes the results of its share. So the output may be the input. Rows that are too long for a block are cut into
// parts. The blocks of a cluster merge theirs directly. Beyond that, one launch summarises the parts,
// softmax/merge.cu merges them, and another launch reads the rows again and writes.
// Expects tensors that are aligned to a vector, and in which each row overhangs its first vector equally.
#include "ptx/cluster.cuh"
#include "ptx/copy.cuh"
#include "ptx/packed.cuh"
#include "softmax/share.cuh"

using Input = decltype(Params::input)::Type;
using ForwardDst = decltype(Params::forward_dst)::Type;
using Output = decltype(Params::output)::Type;

struct Held {
  Slots<Input> x;
  Slots<ForwardDst> y;

  DEVICE Values y_values(int slot) const { return Config::backward ? y.values(slot) : Values{}; }
};

DEVICE void load(const Params& p, const Share& share, const Held& held) {
  share.fetch(p.input, held.x);
  if constexpr (Config::backward) share.fetch(p.forward_dst, held.y);
  share.for_each_edge([&](int slot) {
    const auto x = share.edge(p.input, slot, neutral());
    if constexpr (Config::backward) store_vector(held.y[slot], share.edge(p.forward_dst, slot, 0));
    store_vector(held.x[slot], x);
  });
}

// The maximum of each element of a vector, over `count` slots.
template <typename T> DEVICE Values maxima(Slots<T> slots, int count) {
  Values highest;
#pragma unroll
  for (int i = 0; i < width; ++i) highest.at[i] = -infinity();
  if constexpr (width > 1 && (is_same<T, f16> || is_same<T, bf16>)) {
    auto pairs = bit_cast<Vector<u32, width / 2>>(narrow_all<T>(highest));
#pragma unroll 1
    for (int slot = 0; slot < count; ++slot) {
      const auto x = bit_cast<decltype(pairs)>(load_vector<width>(slots[slot]));
#pragma unroll
      for (int i = 0; i < width / 2; ++i) pairs.at[i] = ptx::max_of_pairs<T>(pairs.at[i], x.at[i]);
    }
    highest = widen_all<Math>(bit_cast<Vector<T, width>>(pairs));
  } else {
#pragma unroll 1
    for (int slot = 0; slot < count; ++slot) {
      const Values x = slots.values(slot);
#pragma unroll
      for (int i = 0; i < width; ++i) highest.at[i] = fmax(highest.at[i], x.at[i]);
    }
  }
  return highest;
}

DEVICE void summarise(Summary (&summaries)[rows_in_vector], const Held& held, int count) {
#pragma unroll
  for (Summary& summary : summaries) summary = {lowest, 0};
  if constexpr (!Config::backward) {
    const Values highest = maxima(held.x, count);
#pragma unroll
    for (int i = 0; i < width; ++i) summaries[i / along].highest = fmax(summaries[i / along].highest, highest.at[i]);
  }
#pragma unroll 1
  for (int slot = 0; slot < count; ++slot) {
    const Values x = held.x.values(slot), y = held.y_values(slot);
#pragma unroll
    for (int i = 0; i < width; ++i) add(summaries[i / along], x.at[i], y.at[i]);
  }
}

DEVICE void write(const Params& p, const Share& share, const Held& held, const Summary (&summaries)[rows_in_vector]) {
  Results results[rows_in_vector];
#pragma unroll
  for (int i = 0; i < rows_in_vector; ++i) results[i] = Results(summaries[i]);

  const auto vector = [&](int slot, bool is_edge) {
    Values x = held.x.values(slot), y = held.y_values(slot);
#pragma unroll
    for (int i = 0; i < width; ++i) {
      const bool is_inside = !is_edge || share.is_inside(slot, i);
      x.at[i] = is_inside ? evaluate(p, results[i / along].of(x.at[i], y.at[i]), share.at(slot, i)) : 0;
    }
    return narrow_all<Output>(x);
  };

#pragma unroll 1
  for (int slot = share.first_whole; slot < share.whole_end; ++slot) {
    store_vector(share.address(p.output, slot), vector(slot, false));
  }
  share.for_each_edge([&](int slot) {
    const auto x = vector(slot, true);
    Output* const to = share.address(p.output, slot);
    if constexpr (Config::padded) {
      store_vector(to, x);
    } else {
#pragma unroll
      for (int i = 0; i < width; ++i) {
        if (share.is_inside(slot, i)) to[i] = x.at[i];
      }
    }
  });
  if constexpr (Config::padded) {
    for (int slot = share.count; slot * share.step < share.padded_end; ++slot) {
      store_vector(share.address(p.output, slot), Vector<Output, width>{});
    }
  }
}

extern "C" __global__ void CLUSTER_DIMS __launch_bounds__(Config::threads)
softmax_teams(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  extern __shared__ __align__(1024) char memory[];
  const Held held{Slots<Input>(memory), Slots<ForwardDst>(memory + p.forward_dst_offset)};
  const Team team{Config::columns ? p.log_across : 0, p.log_depth};

  // The second reading goes backwards, to start with what the first has left in the L2 cache.
  s32 group = Config::summarises ? blockIdx.x : gridDim.x - 1 - blockIdx.x;
  const u32 part = p.parts.divmod(group);
  const s64 team_number = team.number(group);
  const Share share(p, team, team_number, part);
  load(p, share, held);

  // Between launches, summaries are [part][team][row of the vector][x], and those of whole rows replace part 0's.
  Summary summaries[rows_in_vector];
  const auto stored = [&](u32 of_part, int i) -> Summary& {
    const s64 row = ((of_part * p.teams + team_number) * rows_in_vector + i) * team.across() + team.x();
    return static_cast<Summary*>(p.summaries)[row];
  };
  if constexpr (Config::summarises) {
    ptx::await_copies();
    summarise(summaries, held, share.count);
    team.merge<Config::cluster>(summaries, reinterpret_cast<Summary*>(memory + p.table_offset));
  } else {
#pragma unroll
    for (int i = 0; i < rows_in_vector; ++i) summaries[i] = stored(0, i);
    ptx::await_copies();
  }

  if constexpr (Config::writes) {
    write(p, share, held, summaries);
  } else if (team.y() == 0) {
#pragma unroll
    for (int i = 0; i < rows_in_vector; ++i) stored(part, i) = summaries[i];
  }
  if constexpr (Config::cluster > 1) ptx::cluster_wait();
}
