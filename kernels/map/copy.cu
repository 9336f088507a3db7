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
//         columns (of strides)
// Params  those of map/convert.cuh and map/group.cuh; lookup (which may pick the input's rows), thread_count
//         slab_length, chunk_length      in elements
//         chunk_vectors, spans           the threads along a chunk, and the sets of `steps` chunks in a slab
//         steps                          the chunks of a thread
//         walk_strides, chunk_strides    for each column
//         loops, inner_loops             the `Layout` of the other loops, and how many of those lie inside the walk
#include "map/convert.cuh"
#include "map/group.cuh"

constexpr int width = Config::width;
constexpr int batch = Config::loads_in_flight;
constexpr int columns = Config::columns;

// The offsets of `N` neighbouring elements in each column. The compiler drops those that no operand uses.
template <int N> struct Offsets {
  s64 first[columns];
  s32 each[columns][N];  // the planner gives `Reach::elements` only to tensors that this can span
};

// Locates the elements from `position` on in the chunk with this number.
template <int N> DEVICE Offsets<N> locate(const Params& p, s32 slab, s64 chunk, s32 position) {
  Offsets<N> offsets;
  s32 rest[N];
#pragma unroll
  for (int i = 0; i < N; ++i) rest[i] = position + i;
#pragma unroll
  for (int c = 0; c < columns; ++c) offsets.first[c] = chunk * p.chunk_strides.at[c];
#pragma unroll 1
  for (int d = p.inner_loops; d < p.loops.rank; ++d) {
    const s32 coordinate = p.loops.modes[d].size.divmod(slab);
#pragma unroll
    for (int c = 0; c < columns; ++c) offsets.first[c] += coordinate * p.loops.modes[d].strides[c];
  }
#pragma unroll
  for (int c = 0; c < columns; ++c) {
#pragma unroll
    for (int i = 0; i < N; ++i) offsets.each[c][i] = offsets.first[c];
  }
  const auto add = [&](int i, s32 coordinate, const s64 (&strides)[columns]) {
#pragma unroll
    for (int c = 0; c < columns; ++c) {
      if (i == 0) offsets.first[c] += coordinate * strides[c];
      offsets.each[c][i] += u32(coordinate) * u32(strides[c]);
    }
  };
#pragma unroll 1
  for (int d = 0; d < p.inner_loops; ++d) {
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
  static constexpr int length = Source::reach == Reach::uniform ? 1 : N;

  Vector<Element<Source>, length> values[vectors];

  DEVICE Vector<Element<Source>, N> operator[](int step) const {
    if constexpr (length == N) return values[step % vectors];
    else return repeated<N>(values[step % vectors].at[0]);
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
    if constexpr (Source::reach == Reach::elements) {
      const auto* const data = source.data + skip(column);
      values = vector_of<N>([&](int i) { return data[offsets.each[column][i]]; });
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
template <int N, int Steps> DEVICE void move(const Params& p, s32 slab, s64 chunk, s32 position, int count) {
  const Offsets<N> offsets = locate<N>(p, slab, chunk, position);
  const auto write = [&](const auto&... fetched) {
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      if (step > 0 && step >= count) break;
      const auto address = [&](auto target) {
        return target.data + offsets.first[target.column] + step * p.chunk_strides.at[target.column];
      };
      const Results<N> results = converted(p, fetched[step]...);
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
  const s64 chunk = s64(p.spans.divmod(slab)) * p.steps;
  const s32 left = s32(min(p.slab_length - chunk * p.chunk_length, s64(p.steps * p.chunk_length))) - position;
  int whole = 0;
#pragma unroll
  for (int step = 0; step < batch; ++step) whole += left - step * p.chunk_length >= width;
  if (whole > 0) move<width, batch>(p, slab, chunk, position, whole);
  if constexpr (width > 1) {
    const s32 tail = left - whole * p.chunk_length;
#pragma unroll 1
    for (int i = 0; i < tail; ++i) move<1, 1>(p, slab, chunk + whole, position + i, 1);
  }
}

extern "C" __global__ void __launch_bounds__(Config::threads, 2) map_copy(const __grid_constant__ Params all) {
  ptx::await_earlier_kernels();
  with_own_map(all, [](const Params& p, s32 block) { run_block(p, block); });
}
