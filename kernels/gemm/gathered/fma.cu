// The gathered GEMM on CUDA cores, for strict f32, f64 and s32: threads add outer products.
// gemm/gathered/mainloop.cuh shows its Config and Params.
//
// In shared memory a tile always has a line for each term, so that a thread reads its rows and columns as vectors. An
// operand that runs the other way in global memory is transposed as it is copied.
#include "gemm/gathered/mainloop.cuh"

template <typename Side> struct PaddedTile {
  static constexpr bool transposes = Side::along_terms;
  // With the padding, a transposing copy of eight terms by four rows spreads over all banks.
  static constexpr u32 line_bytes = Side::outer * sizeof(Input) + (transposes ? 16 : 0);
  static constexpr int bytes = Config::terms * line_bytes;
  static constexpr int max_lanes = transposes ? 8 : 32;

  static DEVICE u32 offset(u32 outer, u32 term) { return term * line_bytes + outer * sizeof(Input); }
  static DEVICE char* at(char* tile, u32 from, u32 outer, u32 term) { return tile + from + offset(outer, term); }

  template <int Count> static DEVICE Vector<Input, Count> read(char* tile, u32 own, u32 outer, u32 term) {
    return load_vector<Count>(reinterpret_cast<const Input*>(at(tile, offset(own, 0), outer, term)));
  }
};

// Of each slab a lane holds 4 pixels, by runs of channels that lie 8 runs apart. Lanes that differ in one of their two
// lowest bits read the same vector, which halves the time that shared memory takes.
struct RegisterLanes {
  static constexpr int channels = Config::warp_columns / 8;
  static constexpr int widest_run = 16 / sizeof(Input);
  static constexpr int run = channels < widest_run ? channels : widest_run;

  static DEVICE u32 pixel(int sum) { return (lane_index() % 2 + lane_index() / 16 * 2) * 4 + sum / 8; }
  static DEVICE u32 channel(int sum) { return (sum % 8 / run * 8 + lane_index() / 2 % 8) * run + sum % run; }
};

class FmaMultiplier {
  static constexpr int down = Config::warp_rows / slab_pixels;
  static constexpr int run = RegisterLanes::run;
  static constexpr int runs = RegisterLanes::channels / run;

 public:
  using TileA = PaddedTile<SideA>;
  using TileB = PaddedTile<SideB>;
  using Lanes = RegisterLanes;
  static constexpr int slices = Config::terms;

  Input sums[down][32] = {};

  DEVICE void read(int term, char* a, char* b) {
#pragma unroll
    for (int i = 0; i < down; ++i) {
      a_[term % 2][i] = TileA::read<4>(a, first_warp_row() + Lanes::pixel(0), i * slab_pixels, term);
    }
#pragma unroll
    for (int i = 0; i < runs; ++i) {
      b_[term % 2][i] = TileB::read<run>(b, first_warp_column() + Lanes::channel(0), i * 8 * run, term);
    }
  }

  // The order snakes, so that each fma shares an operand with the last.
  DEVICE void multiply(int term) {
#pragma unroll
    for (int row = 0; row < 4 * down; ++row) {
#pragma unroll
      for (int i = 0; i < Lanes::channels; ++i) {
        const int column = row % 2 ? Lanes::channels - 1 - i : i;
        Input& sum = sums[row / 4][row % 4 * 8 + column];
        sum = multiply_add(a_[term % 2][row / 4].at[row % 4], b_[term % 2][column / run].at[column % run], sum);
      }
    }
  }

 private:
  Vector<Input, 4> a_[2][down];
  Vector<Input, run> b_[2][runs];
};

extern "C" __global__ void __launch_bounds__(Config::threads, Config::occupancy)
gemm_gathered_fma(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  extern __shared__ __align__(1024) char memory[];
  gathered_gemm<FmaMultiplier>(p, memory);
}
