// Fused attention by mma.sync, for sm_80 and later and for tensors of any strides. A block takes one tile.
//
// Each warp has `slabs` times 16 of the queries. Shared memory holds the queries, and one step each of the keys and the
// values: a step's values arrive under its scores, and the next step's keys under its softmax and second product.
//
// Config  threads, slabs
//         tile_width               the width of query and key, rounded up to 16
//         loads_vectors            whether the inputs' rows are whole, aligned pieces of 16 bytes
// Params  query, key, value, width
//         key_group, value_group   the query heads that share one of theirs
// The headers of attention/ add their own members to both.
#include "attention/softmax.cuh"
#include "ptx/copy.cuh"
#include "ptx/mma.cuh"

using Element = Config::Element;
static_assert(Config::tile_rows == Config::threads / warp_size * Config::slabs * 16);

// The 16 bytes after each row put the same columns of eight rows in different banks.
template <int Rows, int Width> struct alignas(16) SharedMatrix {
  Element at[Rows][Width + 8];

  // Starts to copy the rows of a head from `first_row` on. Beyond the `rows` by `width` that it has, they are zeros.
  DEVICE void load(const Tensor<Element, 5>& tensor, const Head& head, s32 first_row, s32 rows, s32 width) {
    constexpr int piece = Config::loads_vectors ? 8 : 1;
    constexpr int lanes = Config::loads_vectors ? 8 : 16;  // that share a row
    const s64 column_stride = Config::loads_vectors ? 1 : tensor.strides[column_axis];
    const Element* const start = head.start_of(tensor) + first_row * tensor.strides[row_axis];
#pragma unroll(Config::loads_vectors ? Rows : 2)
    for (int pass = 0; pass < Rows * lanes / Config::threads; ++pass) {
      const int row = pass * Config::threads / lanes + threadIdx.x / lanes;
#pragma unroll
      for (int first = 0; first < Width; first += lanes * piece) {
        const int column = first + threadIdx.x % lanes * piece;
        const Element* const from = start + row * tensor.strides[row_axis] + column * column_stride;
        const bool exists = first_row + row < rows && column < width;
        if constexpr (Config::loads_vectors) ptx::copy_or_clear_if(column < Width, &at[row][column], from, exists);
        else at[row][column] = exists ? *from : Element{};
      }
    }
  }
};

struct Shared {
  SharedMatrix<Config::tile_rows, Config::tile_width> query;
  SharedMatrix<Config::tile_keys, Config::tile_width> key;
  SharedMatrix<Config::tile_keys, Config::tile_value_width> value;
};

// Adds each slab's operand `a(slab)` times 16 columns of B to `sums(slab)`.
template <typename A, typename Sum> DEVICE void multiply_slabs(Sum sums, A a, const u32 (&b)[4]) {
#pragma unroll
  for (int slab = 0; slab < Config::slabs; ++slab) {
    ptx::mma<Element>(sums(slab), a(slab), b);
    ptx::mma<Element>(sums(slab) + 4, a(slab), b + 2);
  }
}

DEVICE void add_scores(Scores (&scores)[Config::slabs], const Shared& shared, int first_row) {
  const int lane = lane_index();
#pragma unroll
  for (int column = 0; column < Config::tile_width; column += 16) {
    u32 a[Config::slabs][4];
#pragma unroll
    for (int slab = 0; slab < Config::slabs; ++slab) {
      ptx::load_fragment<false>(a[slab], &shared.query.at[first_row + 16 * slab + lane % 16][column + lane / 16 * 8]);
    }
#pragma unroll
    for (int key = 0; key < Config::tile_keys; key += 16) {
      u32 b[4];
      ptx::load_fragment<false>(b, &shared.key.at[key + lane / 16 * 8 + lane % 8][column + (lane & 8)]);
      multiply_slabs([&](int slab) { return &scores[slab][key / 2]; }, [&](int slab) { return a[slab]; }, b);
    }
  }
}

DEVICE void add_values(Sums (&sums)[Config::slabs], const Weights (&weights)[Config::slabs], const Shared& shared) {
  const int lane = lane_index();
#pragma unroll
  for (int key = 0; key < Config::tile_keys; key += 16) {
#pragma unroll
    for (int column = 0; column < Config::tile_value_width; column += 16) {
      u32 b[4];
      ptx::load_fragment<true>(b, &shared.value.at[key + lane % 16][column + lane / 16 * 8]);
      const auto a = [&](int slab) { return weights[slab][key / 16]; };
      multiply_slabs([&](int slab) { return &sums[slab][column / 2]; }, a, b);
    }
  }
}

DEVICE void await_loads() {
  ptx::await_copies();
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(Config::threads, 1) attention_mma(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const int warp_row = ptx::from_lane(threadIdx.x / warp_size, 0) * Config::slabs * 16;
  Tile tile = {};
  find_tile(p, 0, tile);
  const Head head = head_of(p, tile.matrix);
  const auto load_keys = [&](s32 key) { shared.key.load(p.key, head.shared_by(p.key_group), key, p.keys, p.width); };
  shared.query.load(p.query, head, tile.first_row, p.queries, p.width);
  load_keys(tile.key);

  OnlineSoftmax softmax[Config::slabs];
  Sums sums[Config::slabs] = {};
  for (; tile.key < tile.end_key; tile.key += Config::tile_keys) {
    await_loads();
    shared.value.load(p.value, head.shared_by(p.value_group), tile.key, p.keys, p.value_width);
    Scores scores[Config::slabs] = {};
    add_scores(scores, shared, warp_row);

    await_loads();
    if (tile.key + Config::tile_keys < tile.end_key) load_keys(tile.key + Config::tile_keys);
    Weights weights[Config::slabs];
#pragma unroll
    for (int slab = 0; slab < Config::slabs; ++slab) {
      const s32 first_row = tile.first_row + warp_row + 16 * slab;
      StepMask mask;
      mask.load(p, tile, first_row);
      softmax[slab].weigh(p, tile, first_row, mask, scores[slab]);
      softmax[slab].correct(sums[slab]);
      round_weights(scores[slab], weights[slab]);
    }
    add_values(sums, weights, shared);
  }
#pragma unroll
  for (int slab = 0; slab < Config::slabs; ++slab) {
    store_slab(p, tile, tile.first_row + warp_row + 16 * slab, softmax[slab], sums[slab]);
  }
}
