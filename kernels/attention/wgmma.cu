// Fused attention on Hopper. One block stays on each SM, and goes through its tiles as one sequence of steps.
//
// Three producer warps load the queries, the keys and the values by TMA, each into a ring of its own. TMA reads zeros
// outside a tensor. Each consumer warpgroup has 64 of a tile's queries. In a step it starts two products: the scores of
// this step's keys, and the previous step's weights times their values, under which it runs this step's softmax.
// The previous step may be the last of another tile, so the pipeline never drains between tiles.
// With `pingpong` the warpgroups start their products in turn, so that one's softmax also runs under the others'.
//
// In shared memory a matrix lies in slices of 64 columns, each with a swizzled row of 128 bytes for a query or key.
//
// Config  threads, consumers, pingpong, consumer_registers, producer_registers
//         tile_width                           the width of query and key, rounded up to 16
//         query_stages, stages, shared_bytes   `stages` are those of the keys, and of the values
// Params  {query,key,value}_map                maps of (column, row, head, batch, outer), whose box is one slice
//         query, key, value                    for their strides: where one is 0, the map has a size of 1
//         key_group, value_group               the query heads that share one of theirs
// The headers of attention/ add their own members to both.
// `multiply_keys` (which overwrites the scores), `add_keys` and `add_values` are the generated wgmma instructions.
#include "attention/softmax.cuh"
#include "common/pipeline.cuh"
#include "common/swizzle.cuh"
#include "ptx/shared.cuh"
#include "ptx/tma.cuh"
#include "ptx/wgmma.cuh"

constexpr int group_threads = 4 * warp_size;
constexpr int consumer_warps = 4 * Config::consumers;
static_assert(Config::tile_rows == 64 * Config::consumers);

// A ring whose stages each hold `Rows` rows of `Width` columns, from byte `Start` of shared memory on.
template <int Start, int Stages, int Rows, int Width> struct MatrixRing : Ring<Stages> {
  static constexpr int slices = ceil_div(Width, 64);
  static constexpr int slice_bytes = Rows * 128;
  static constexpr int end = Start + Stages * slices * slice_bytes;

  u32 shared;

  DEVICE MatrixRing(u32 shared, u32 barriers) : Ring<Stages>(barriers), shared(shared) {}

  DEVICE u32 address() const { return shared + Start + this->stage() * slices * slice_bytes; }

  // Producer warp: fills the next stage with the rows from `row` on.
  template <typename T> DEVICE void load(const TensorMap& map, const T& tensor, const Head& at, s32 row) {
    this->wait_until_empty();
    if (ptx::elect_one()) {
      const s32 head = tensor.strides[head_axis] ? at.head : 0;
      const s32 batch = tensor.strides[batch_axis] ? at.batch : 0;
      const s32 outer = tensor.strides[outer_axis] ? at.outer : 0;
      this->expect(slices * slice_bytes);
#pragma unroll
      for (int slice = 0; slice < slices; ++slice) {
        ptx::load_box(address() + slice * slice_bytes, map, this->full(), 64 * slice, row, head, batch, outer);
      }
    }
    this->advance();
  }

  // Consumer warp: gives the stage back, once the products that read it are done.
  DEVICE void release() {
    this->advance();
    if (lane_index() == 0) this->release_previous();
    __syncwarp();  // or else the compiler takes the ring's position to differ among the lanes
  }
};

using Queries = MatrixRing<0, Config::query_stages, Config::tile_rows, Config::tile_width>;
using Keys = MatrixRing<Queries::end, Config::stages, Config::tile_keys, Config::tile_width>;
using Values = MatrixRing<Keys::end, Config::stages, Config::tile_keys, Config::tile_value_width>;
static_assert(Values::end + Queries::barrier_bytes + 2 * Keys::barrier_bytes <= Config::shared_bytes);

DEVICE void produce(const Params& p, Queries& queries, Keys& keys, Values& values, int warp) {
  Tile tile = {};
  for (s32 wave = 0; warp < 3 && find_tile(p, wave, tile); ++wave) {
    const Head head = head_of(p, tile.matrix);
    if (warp == 0) {
      queries.load(p.query_map, p.query, head, tile.first_row);
      continue;
    }
    for (; tile.key < tile.end_key; tile.key += Config::tile_keys) {
      if (warp == 1) keys.load(p.key_map, p.key, head.shared_by(p.key_group), tile.key);
      else values.load(p.value_map, p.value, head.shared_by(p.value_group), tile.key);
    }
  }
}

DEVICE void start_scores(Scores& scores, u32 query_address, u32 key_address) {
  const SharedOperand<128, false> query(query_address);
  const SharedOperand<128, false> key(key_address);
  ptx::wgmma_fence();
  multiply_keys(scores, query.at(0, 0), key.at(0, 0));
#pragma unroll
  for (int k = 1; k < Config::tile_width / 16; ++k) {
    const auto along = [&](int slice_bytes) { return k / 4 * slice_bytes / 32 + k % 4; };  // in units of 32 bytes
    add_keys(scores, query.at(0, along(Queries::slice_bytes)), key.at(0, along(Keys::slice_bytes)));
  }
  ptx::wgmma_commit();
}

DEVICE void start_sums(Sums& sums, const Weights& weights, u32 value_address) {
  const SharedOperand<2 * Config::tile_keys, true> value(value_address);
  ptx::wgmma_fence();
#pragma unroll
  for (int k = 0; k < Config::tile_keys / 16; ++k) add_values(sums, weights[k], value.at(0, k));
  ptx::wgmma_commit();
}

// One turn goes round the warpgroups, which all take the same number of steps.
DEVICE void await_turn(int group) {
  if constexpr (Config::pingpong) ptx::barrier_wait(barrier_id::pingpong + group, 2 * group_threads);
}
DEVICE void pass_turn(int group) {
  const int next = group + 1 == Config::consumers ? 0 : group + 1;
  if constexpr (Config::pingpong) ptx::barrier_arrive(barrier_id::pingpong + next, 2 * group_threads);
}

DEVICE void consume(const Params& p, Queries& queries, Keys& keys, Values& values, int warp) {
  const int group = warp / 4;
  const int query_offset = group * 64 * 128;
  s32 wave = 0;
  Tile tile = {};
  Scores scores;
  Weights weights;
  Sums sums = {};
  StepMask mask;
  OnlineSoftmax softmax;

  const auto weigh_scores = [&] {
    ptx::pin_accumulators(scores);
    keys.release();
    if (tile.key + Config::tile_keys >= tile.end_key) queries.release();
    softmax.weigh(p, tile, tile.first_row + 16 * warp, mask, scores);
    ptx::pin_accumulators(scores);
  };
  const auto await_sums = [&] {
    ptx::wgmma_wait<0>();
    ptx::pin_accumulators(sums);
    values.release();
  };
  const auto store_previous_tile = [&](const OnlineSoftmax& finished) {
    Tile previous = {};  // finding it again costs less than the registers to keep it
    find_tile(p, wave - 1, previous);
    store_slab(p, previous, previous.first_row + 16 * warp, finished, sums);
  };

  find_tile(p, wave, tile);
  mask.load(p, tile, tile.first_row + 16 * warp);
  if (group == Config::consumers - 1) pass_turn(group);
  queries.wait_until_full();
  keys.wait_until_full();
  start_scores(scores, queries.address() + query_offset, keys.address());
  ptx::wgmma_wait<0>();
  weigh_scores();
  round_weights(scores, weights);
  ptx::pin_accumulators(sums);

  while (true) {
    tile.key += Config::tile_keys;
    const bool starts_tile = tile.key >= tile.end_key;
    if (starts_tile && !find_tile(p, ++wave, tile)) break;
    queries.wait_until_full();
    keys.wait_until_full();
    values.wait_until_full();
    await_turn(group);
    start_scores(scores, queries.address() + query_offset, keys.address());
    mask.load(p, tile, tile.first_row + 16 * warp);
    start_sums(sums, weights, values.address());
    pass_turn(group);

    const OnlineSoftmax finished = softmax;
    if (starts_tile) softmax = {};
    ptx::wgmma_wait<1>();
    weigh_scores();
    await_sums();
    ptx::pin_accumulators(scores);  // the product read the old weights until now
    round_weights(scores, weights);
    if (starts_tile) {
      store_previous_tile(finished);
#pragma unroll
      for (f32& sum : sums) sum = 0;
    } else {
      softmax.correct(sums);
    }
    ptx::pin_accumulators(sums);
  }

  values.wait_until_full();
  start_sums(sums, weights, values.address());
  await_sums();
  store_previous_tile(softmax);
  if (group == 0) await_turn(group);  // so that no barrier is left with an arrival
}

extern "C" __global__ void __launch_bounds__(Config::threads, 1) attention_wgmma(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  extern __shared__ __align__(1024) char memory[];
  const u32 shared = ptx::shared_address(memory);
  Queries queries(shared, shared + Values::end);
  Keys keys(shared, shared + Values::end + Queries::barrier_bytes);
  Values values(shared, shared + Values::end + Queries::barrier_bytes + Keys::barrier_bytes);
  const int warp = ptx::from_lane(threadIdx.x / warp_size, 0);  // the shuffle puts it in a uniform register

  if (threadIdx.x == 0) {
    queries.init(consumer_warps);
    keys.init(consumer_warps);
    values.init(consumer_warps);
    ptx::fence_mbarrier_init();
  }
  if (threadIdx.x == warp_size) {
    ptx::prefetch_map(p.query_map);
    ptx::prefetch_map(p.key_map);
    ptx::prefetch_map(p.value_map);
  }
  __syncthreads();

  if (warp >= consumer_warps) {
    if constexpr (Config::consumers > 1) ptx::release_registers<Config::producer_registers>();
    produce(p, queries, keys, values, warp - consumer_warps);
  } else {
    if constexpr (Config::consumers > 1) ptx::claim_registers<Config::consumer_registers>();
    consume(p, queries, keys, values, warp);
  }
}
