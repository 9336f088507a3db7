// A map whose tensors have the same long runs: each thread moves a few vectors from memory to memory.
//
// Expects every run to start aligned in both tensors, and no padding in the output. A run may end inside a vector.
// A thread writes only what it has read, so it can work in place.
//
// Config  that of map/convert.cuh; threads, width (of a vector), loads_in_flight
// Params  those of map/convert.cuh; vectors (in all), run_vectors, run_length, runs (the `Layout` of their starts)
#include "map/convert.cuh"

constexpr int width = Config::width;
constexpr int batch = Config::loads_in_flight;

struct Piece {
  const In* input;
  Out* output;
  s32 elements;  // `width`, or fewer at the end of a run, or 0 past the last run
};

DEVICE Piece piece_of(const Params& p, s32 number) {
  const bool exists = number < p.vectors;
  const s64 first = s64(p.run_vectors.divmod(number)) * width;
  Piece piece{p.input + first, p.output + first, exists ? s32(min(p.run_length - first, s64(width))) : 0};
  p.runs.for_each_mode(number, [&](const auto& mode, s32 coordinate) {
    piece.input += coordinate * mode.strides[0];
    piece.output += coordinate * mode.strides[1];
  });
  return piece;
}

template <int N> DEVICE void write(const Params& p, Out* output, const Vector<In, N>& values) {
  const auto old = Config::reads_output ? load_vector<N>(output) : Vector<Out, N>{};
  store_vector(output, converted(p, values, [&](int i) { return At{{}, old.at[i]}; }));
}

extern "C" __global__ void __launch_bounds__(Config::threads, 2) map_copy(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  Piece pieces[batch];
  Vector<In, width> values[batch] = {};
#pragma unroll
  for (int i = 0; i < batch; ++i) {
    pieces[i] = piece_of(p, (blockIdx.x * batch + i) * Config::threads + threadIdx.x);
    if (pieces[i].elements == width) values[i] = load_vector<width>(pieces[i].input);
  }
#pragma unroll
  for (int i = 0; i < batch; ++i) {
    const Piece& piece = pieces[i];
    if (piece.elements == width) {
      write(p, piece.output, values[i]);
    } else {
#pragma unroll 1
      for (int j = 0; j < piece.elements; ++j) write(p, piece.output + j, load_vector<1>(piece.input + j));
    }
  }
}
