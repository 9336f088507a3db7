// Copies a batch of matrices whose rows are contiguous to one whose rows are whole sectors, so that TMA can read it.
//
// Every access has 16 bytes: a thread cuts each vector of the copy out of the two aligned ones that hold it. The gap
// after each row of the copy gets whatever follows that row in the factor, and nothing reads it.
//
// Config  threads, depth                  the block, and the vectors of a thread
// Params  factor, span                    the factor, and the bytes from its start to its end
//         row_stride, batch_stride        its strides, in bytes
//         copy, vectors                   the copy, and its number of vectors
//         row_vectors, rows               the vectors of one of its rows, and the rows of a matrix
#include "common/vector.cuh"
#include "generated.cuh"
#include "ptx/global.cuh"

template <typename Word> DEVICE Word load_or_zero(const Params& p, bool wanted, s64 offset) {
  return ptx::load_or_zero<Word, false>(wanted, p.factor + offset);
}

// The 16 bytes that start `shift` bytes into a pair of vectors. Registers can be indexed only by constants.
DEVICE uint4 cut(const Vector<uint4, 2>& pair, u32 shift) {
  const auto words = bit_cast<Vector<u32, 8>>(pair);
  const auto six = vector_of<6>([&](int i) { return shift & 8 ? u32(words.at[i + 2]) : u32(words.at[i]); });
  const auto five = vector_of<5>([&](int i) { return shift & 4 ? u32(six.at[i + 1]) : u32(six.at[i]); });
  const u32 picks = 0x3210 + shift % 4 * 0x1111;
  return bit_cast<uint4>(vector_of<4>([&](int i) { return ptx::pick_bytes(five.at[i], five.at[i + 1], picks); }));
}

extern "C" __global__ void __launch_bounds__(Config::threads) matmul_align(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  const s32 first = blockIdx.x * Config::depth * Config::threads + threadIdx.x;
  s64 offsets[Config::depth];
  bool inside[Config::depth];
  Vector<uint4, 2> pairs[Config::depth];
#pragma unroll
  for (int i = 0; i < Config::depth; ++i) {
    s32 batch = min(first + i * Config::threads, p.vectors - 1);
    const s32 vector = p.row_vectors.divmod(batch);
    const s32 row = p.rows.divmod(batch);
    offsets[i] = batch * p.batch_stride + row * p.row_stride + s64(vector) * 16;
    const s64 aligned = offsets[i] - s64((u64(p.factor) + offsets[i]) % 16);
    inside[i] = aligned >= 0 && aligned + 32 <= p.span;
#pragma unroll
    for (int j = 0; j < 2; ++j) pairs[i].at[j] = load_or_zero<uint4>(p, inside[i], aligned + 16 * j);
  }
#pragma unroll
  for (int i = 0; i < Config::depth; ++i) {
    const s32 number = first + i * Config::threads;
    if (number >= p.vectors) return;
    u8* const to = p.copy + s64(number) * 16;
    ptx::store_if(inside[i], to, cut(pairs[i], (u64(p.factor) + offsets[i]) % 16));
    if (!inside[i]) {  // at either end of the factor
      const auto byte = [&](int j) { return load_or_zero<u8>(p, offsets[i] + j < p.span, offsets[i] + j); };
      store_vector(to, vector_of<16>(byte));
    }
  }
}
