// Any reduction, over any axes and in any layout. `lanes` threads of a block share the row of one result: each takes
// every `lanes`-th element, and a tree in shared memory merges what they found. The order is fixed, so results repeat.
//
// A block is a grid [group][lane][across] of threads. Where rows lie side by side in memory, `across` neighbouring
// threads take neighbouring rows. With several `parts`, that many blocks share each row and write `partials`, as
// [result][part]. A second launch, which has `parts_to_merge`, then reads those in place of the input.
//
// Config  threads, Math, Value (of partial results), combine, gives_index, row_rank
//         has_operands  whether the prologue reads tensors, in which case a row has all the input's axes
// Params  results (a `Walk` over the output), positions (one over a row), input, row (the input's first), output,
//         partials, initial, divisor, work (blocks, were there no limit), parts, parts_to_merge, across, lanes (these
//         two are powers of two), and what `evaluate_prologue`, `evaluate_epilogue` and `evaluate` read
#include "generated.cuh"

using Value = Config::Value;
using Total = Partial<Value>;

constexpr int loads_in_flight = 4;
constexpr s64 no_position = 0x7FFFFFFFFFFFFFFF;

static_assert(sizeof(Total) == 16);

DEVICE Total merge(Total a, Total b) { return merged<Config::combine, Config::gives_index>(a, b); }

// Merges into `total` the elements `first`, `first + step` and so on, of the row of the result `at`.
template <typename At> DEVICE Total add_elements(const Params& p, Total total, const At& at, s64 first, s64 step) {
  const s64 length = p.positions.count;
  auto row = p.row;
  row.data = &p.input[at];
  for (s64 start = first; start < length; start += loads_in_flight * step) {
    Value values[loads_in_flight];
#pragma unroll
    for (int i = 0; i < loads_in_flight; ++i) {
      const s64 position = min(start + i * step, length - 1);  // so that no branch keeps the loads apart
      const auto index = Config::row_rank == 1 ? Index<Config::row_rank>{{position}} : p.positions[position];
      values[i] = row.template read<Value>(index);
    }
#pragma unroll
    for (int i = 0; i < loads_in_flight; ++i) {
      const s64 position = start + i * step;
      if (position >= length) break;
      At element = at;
      if constexpr (Config::has_operands) {
        const auto index = p.positions[position];
        for (int axis = 0; axis < Config::row_rank; ++axis) element[axis] += index[axis];
      }
      total = merge(total, {evaluate_prologue(p, values[i], element), position});
    }
  }
  return total;
}

// Returns the total of a row's lanes to its lane 0. The whole block calls it.
DEVICE Total merge_lanes(const Params& p, Total total, int lane) {
  __shared__ Total totals[Config::threads];
  for (int half = p.lanes / 2; half > 0; half /= 2) {
    if (lane >= half && lane < 2 * half) totals[threadIdx.x] = total;
    __syncthreads();
    if (lane < half) total = merge(total, totals[threadIdx.x + half * p.across]);
  }
  __syncthreads();  // before the block's next rows overwrite `totals`
  return total;
}

template <typename At> DEVICE Config::Math result_of(const Params& p, Total total, const At& at) {
  if constexpr (Config::gives_index) return total.position;
  else return evaluate(p, Config::Math(evaluate_epilogue(p, total.value / p.divisor, at)), at);
}

extern "C" __global__ void __launch_bounds__(Config::threads, 2) reduce_direct(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  const int lane = threadIdx.x / p.across % p.lanes;
  const int row_in_block = threadIdx.x / (p.across * p.lanes) * p.across + threadIdx.x % p.across;
  const int rows_per_block = Config::threads / p.lanes;
  for (s64 block = blockIdx.x; block < p.work; block += gridDim.x) {
    const s64 part = p.parts.remainder(block);
    const s64 result = p.parts.quotient(block) * rows_per_block + row_in_block;
    const auto at = p.results[result];
    const bool exists = result < p.results.count;
    const bool has_row = exists && !p.results.is_padding(at);

    Total total = {p.initial, no_position};
    if (has_row && p.parts_to_merge) {
      for (int i = lane; i < p.parts_to_merge; i += p.lanes) {
        total = merge(total, p.partials[result * p.parts_to_merge + i]);
      }
    } else if (has_row) {
      total = add_elements(p, total, at, part * p.lanes + lane, p.parts.value * p.lanes);
    }
    total = merge_lanes(p, total, lane);

    if (!exists || lane != 0) continue;
    if (p.parts.value > 1) p.partials[result * p.parts.value + part] = total;
    else p.output.write(at, has_row ? result_of(p, total, at) : Config::Math(0));
  }
}
