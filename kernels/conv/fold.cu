// The adjoint of conv/pad.cu: each pixel of the output is the sum of the pixels of a padded temporary that repeat it,
// in a fixed order. Then comes the expression. The temporary is channels last, and holds raw sums.
//
// Config  threads, Accumulator, and those of conv/pieces.cuh and epilogue/results.cuh
// Params  padded, which is the temporary, and those of conv/pieces.cuh and epilogue/results.cuh
#include "conv/pieces.cuh"

using Sum = Config::Accumulator;
constexpr int width = 16 / sizeof(Sum);

// Calls `visit` for the position of `i` on the padded axis, and then for each position in the padding that repeats it.
template <typename Visit> DEVICE void for_each_copy(const WindowAxis& axis, s32 i, Visit visit) {
  const s32 size = axis.src_size;
  const s32 begin = axis.pad_begin;
  const s32 end = max(s32(axis.pad_end), 0);
  const s32 reach = max(begin, end);
  const s32 copies = i > reach && i < size - 1 - reach ? 0 : begin + end;
#pragma unroll 1
  for (s32 copy = -1; copy < copies; ++copy) {
    const s32 at = copy < 0 ? i : copy < begin ? copy - begin : copy - begin + size;
    if (copy < 0 || axis.source<Config::border>(at) == i) visit(at + begin);
  }
}

extern "C" __global__ void __launch_bounds__(Config::threads, 3) conv_fold(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each_piece<width>(p, [&](s32 pixel, s32 channel) {
    const Index<5> at = p.grid.index(pixel);
    Vector<Sum, width> total = {};
    for_each_copy(p.window.d, at[2], [&](s32 d) {
      for_each_copy(p.window.h, at[3], [&](s32 h) {
        for_each_copy(p.window.w, at[4], [&](s32 w) {
          add_to(total, load_vector<width>(&p.padded[{at[0], 0, d, h, w}] + channel));
        });
      });
    });
#pragma unroll
    for (int i = 0; i < width; i += Config::store_width) results_at(p, total.at + i, 0, pixel, channel + i).store();
  });
}
