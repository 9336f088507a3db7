// The gathered GEMM on tensor cores, by mma.sync: f16, bf16, int8, or f32 as TF32.
// gemm/gathered/mainloop.cuh shows its Config and Params.
//
// A tile lies in shared memory the way that it was read, and ldmatrix transposes it where need be. It cannot
// transpose bytes, so int8 operands must be read along the terms.
#include "gemm/gathered/mainloop.cuh"
#include "ptx/mma.cuh"

constexpr int piece_elements = 16 / sizeof(Input);

template <typename Side> struct SwizzledTile {
  static constexpr u32 line_bytes = (Side::along_terms ? Config::terms : Side::outer) * sizeof(Input);
  static constexpr int bytes = Side::outer * Config::terms * sizeof(Input);
  static constexpr bool transposes = false;
  static constexpr int max_lanes = Side::along_terms ? 16 : 32;
  static constexpr bool by_words = !Side::along_terms && sizeof(Input) == 4;  // ldmatrix cannot transpose TF32

  // One read takes a `unit` of bytes from each of several neighbouring lines, and the swizzle spreads those over all
  // banks.
  static DEVICE u32 offset(u32 outer, u32 term) {
    constexpr u32 unit = by_words ? 32 : 16;
    constexpr u32 span = line_bytes < 128 ? line_bytes : 128;
    const u32 line = Side::along_terms ? outer : term;
    const u32 byte = (Side::along_terms ? term : outer) * sizeof(Input);
    return line * line_bytes + byte / span * span + (byte % span ^ line / (128 / span) % (span / unit) * unit);
  }

  // `offset` is linear under xor. Only the swizzled bits need one; the rest goes into an instruction's own offset.
  static DEVICE char* at(char* tile, u32 from, u32 outer, u32 term) {
    return tile + (from ^ (offset(outer, term) & 0x70)) + (offset(outer, term) & ~0x70);
  }

  // 16 rows of A or columns of B by one slice, as four matrices. In A the outer axis counts first, and in B the terms.
  template <bool IsA> static DEVICE void read(u32 (&fragment)[4], char* tile, u32 warp_first, int i, int slice) {
    const auto outer_of = [](u32 matrix) { return (IsA ? matrix % 2 : matrix / 2) * 8; };
    const auto term_of = [](u32 matrix) { return (IsA ? matrix / 2 : matrix % 2) * piece_elements; };
    const u32 lane = lane_index();
    const u32 outer = 16 * i;
    const u32 term = 2 * piece_elements * slice;
    if constexpr (by_words) {
      const u32 own = offset(warp_first + lane / 4, lane % 4);
#pragma unroll
      for (int m = 0; m < 4; ++m) {
        fragment[m] = *reinterpret_cast<const u32*>(at(tile, own, outer + outer_of(m), term + term_of(m)));
      }
    } else {
      const u32 own = offset(warp_first + outer_of(lane / 8) + (Side::along_terms ? lane % 8 : 0),
                             term_of(lane / 8) + (Side::along_terms ? 0 : lane % 8));
      ptx::load_fragment<!Side::along_terms>(fragment, at(tile, own, outer, term));
    }
  }
};

class MmaMultiplier {
  static constexpr int down = Config::warp_rows / 16;
  static constexpr int across = Config::warp_columns / 16;

 public:
  using TileA = SwizzledTile<SideA>;
  using TileB = SwizzledTile<SideB>;
  using Lanes = MatrixLanes;
  static constexpr int slices = Config::terms / (2 * piece_elements);

  Config::Accumulator sums[down][32] = {};

  DEVICE void read(int slice, char* a, char* b) {
#pragma unroll
    for (int i = 0; i < down; ++i) TileA::read<true>(a_[slice % 2][i], a, first_warp_row(), i, slice);
#pragma unroll
    for (int i = 0; i < across; ++i) TileB::read<false>(b_[slice % 2][i], b, first_warp_column(), i, slice);
  }

  DEVICE void multiply(int slice) {
    if constexpr (is_same<Input, f32>) {
      round(a_[slice % 2]);
      round(b_[slice % 2]);
    }
    ptx::mma_tile<Input>(sums, a_[slice % 2], b_[slice % 2]);
  }

 private:
  template <int Count> static DEVICE void round(u32 (&fragments)[Count][4]) {
#pragma unroll
    for (int i = 0; i < 4 * Count; ++i) fragments[i / 4][i % 4] = ptx::round_to_tf32(fragments[i / 4][i % 4]);
  }

  u32 a_[2][down][4];
  u32 b_[2][across][4];
};

extern "C" __global__ void __launch_bounds__(Config::threads, Config::occupancy)
gemm_gathered_mma(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  extern __shared__ __align__(1024) char memory[];
  gathered_gemm<MmaMultiplier>(p, memory);
}
