// A map whose large tensors lie in the same order: each thread moves a few vectors from memory to memory.
//
// One of the loops is the walk. It and the loops inside it form a slab, whose elements are cut into chunks of whole
// steps of the walk. A thread takes the vector at the same place in `steps` neighbouring chunks. So it works out its
// offsets once, and loads only once what is broadcast along the walk, such as the coefficients of its channels.
//
// Expects no padding in the output. A slab may end inside a vector. A thread reads before it writes, and writes only
// where it has read, so it can work in place.
//
// Config  that of map/convert.cuh and map/group.cuh; threads, width (of a vector), loads_in_flight (the most `steps`),
//         columns (of strides), is_flat (the walk is the only loop)
// Params  those of map/convert.cuh and map/group.cuh; lookup (which may pick the input's rows), thread_count
//         chunk_vectors                the threads along a chunk
//         steps, spans                 the chunks of a thread, and how many such spans of chunks a slab has
//         last_steps, last_length      the whole chunks in a slab's last span, and the elements after those
//         walk_strides, chunk_strides  for each column
//         loops, inner_loops           the `Layout` of the other loops, and how many of those lie inside the walk
#include "map/convert.cuh"
#include "map/group.cuh"

constexpr int width = Config::width;
constexpr int batch = Config::loads_in_flight;
constexpr int columns = Config::columns;

// The offsets of `N` neighbouring elements in each column. The compiler drops those that no operand uses.
template <int N> struct Offsets {
  s64 first[columns];
  u32 each[columns][N];  // for tensors that are read by element, which the planner keeps small enough
};

// Locates the elements from `position` on in the chunk with this number.
template <int N> DEVICE Offsets<N> locate(const Params& p, s32 slab, s32 chunk, s32 position) {
  Offsets<N> offsets = {};
  const auto add = [&](int i, s32 coordinate, const s32 (&strides)[columns]) {
#pragma unroll
    for (int c = 0; c < columns; ++c) {
      if (i == 0) offsets.first[c] += s64(coordinate) * strides[c];
      offsets.each[c][i] += u32(coordinate) * strides[c];
    }
  };
  add(0, chunk, p.chunk_strides.at);
#pragma unroll 1
  for (int d = p.inner_loops; !Config::is_flat && d < p.loops.rank; ++d) {
    add(0, p.loops.modes[d].size.divmod(slab), p.loops.modes[d].strides);
  }
  s32 rest[N];
#pragma unroll
  for (int i = 0; i < N; ++i) {
    rest[i] = position + i;
#pragma unroll
    for (int c = 0; c < columns; ++c) offsets.each[c][i] = offsets.each[c][0];
  }
#pragma unroll 1
  for (int d = 0; !Config::is_flat && d < p.inner_loops; ++d) {
#pragma unroll
    for (int i = 0; i < N; ++i) add(i, p.loops.modes[d].size.divmod(rest[i]), p.loops.modes[d].strides);
  }
#pragma unroll
  for (int i = 0; i < N; ++i) add(i, rest[i], p.walk_strides.at);
  return offsets;
}

// What a thread has loaded of one source for `Steps` vectors of `N` elements.
template <typename Source, int N, int Steps> struct Fetched {
  static constexpr int vectors = Source::is_held ? 1 : Steps;
  static constexpr int length = Source::reach == Reach::uniform ? 1 : Source::reach == Reach::ends && N > 2 ? 2 : N;

  Vector<Element<Source>, length> values[vectors];

  // Returns the vector of one step. Where elements repeat, they are widened first.
  DEVICE auto at(int step, const Offsets<N>& offsets) const {
    const auto& loaded = values[step % vectors];
    const auto& each = offsets.each[Source::column];
    const auto spread = [&](const auto& ends) {
      return vector_of<N>([&](int i) { return each[i] == each[0] ? ends.at[0] : ends.at[length - 1]; });
    };
    if constexpr (length == N) return loaded;
    else if constexpr (Config::keeps_bits) return spread(loaded);
    else return spread(widen_all<Math>(loaded));
  }
};

// Loads for the first `count` steps. Later steps repeat the last of those, so that no branch comes between the loads.
// A row that the lookup lacks is zeros.
template <int Steps, int N, typename Source>
DEVICE auto fetch(const Params& p, const Source& source, const Offsets<N>& offsets, int count) {
  using Result = Fetched<Source, N, Steps>;
  constexpr int column = Source::column;
  Result fetched;
#pragma unroll
  for (int step = 0; step < Result::vectors; ++step) {
    const auto skip = [&](int c) { return step ? min(step, count - 1) * p.chunk_strides.at[c] : 0; };
    auto& values = fetched.values[step];
    if constexpr (Source::reach == Reach::elements || Source::reach == Reach::ends) {
      const auto* const data = source.data + skip(column);
      const auto& each = offsets.each[column];
      values = vector_of<Result::length>([&](int i) { return data[each[i == Result::length - 1 ? N - 1 : i]]; });
    } else {
      s64 first = offsets.first[column];
      const bool exists = p.lookup.redirect(first, [&](int c) { return offsets.first[c] + skip(c); });
      values = {};
      if (exists) values = load_vector<Result::length>(source.data + first + skip(column));
    }
  }
  return fetched;
}

// Moves `count` vectors of `N` elements: those at `position` in the chunks from `chunk` on.
template <int N, int Steps> DEVICE void move(const Params& p, s32 slab, s32 chunk, s32 position, int count) {
  const Offsets<N> offsets = locate<N>(p, slab, chunk, position);
  const auto write = [&](const auto&... fetched) {
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      if (step > 0 && step >= count) break;
      const auto address = [&](auto target) {
        return target.data + offsets.first[target.column] + step * p.chunk_strides.at[target.column];
      };
      const Results<N> results = converted(p, fetched.at(step, offsets)...);
      store_vector(address(p.output), results.output);
      for_each_store(p, [&](auto target, int store) {
        store_vector(address(target), narrow_all<Element<decltype(target)>>(results.stored[store]));
      });
    }
  };
  with_sources(p, [&](const auto&... sources) { write(fetch<Steps>(p, sources, offsets, count)...); });
}

DEVICE void run_block(const Params& p, s32 block) {
  s32 slab = block * Config::threads + threadIdx.x;
  if (slab >= p.thread_count) return;
  const s32 position = p.chunk_vectors.divmod(slab) * width;
  const s32 span = p.spans.divmod(slab);
  const s32 chunk = span * p.steps;
  const bool is_last = span == p.spans.value - 1;
  const s32 left = is_last ? p.last_length - position : 0;
  const int whole = is_last ? p.last_steps + (left >= width) : p.steps;
  if (whole > 0) move<width, batch>(p, slab, chunk, position, whole);
  if constexpr (width > 1) {
    const s32 tail = left < width ? left : 0;
#pragma unroll 1
    for (int i = 0; i < tail; ++i) move<1, 1>(p, slab, chunk + whole, position + i, 1);
  }
}

extern "C" __global__ void __launch_bounds__(Config::threads, 2) map_copy(const __grid_constant__ Params all) {
  ptx::await_earlier_kernels();
  with_own_map(all, [](const Params& p, s32 block) { run_block(p, block); });
}
