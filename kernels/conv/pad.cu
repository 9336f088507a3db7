// Copies src into a channels-last temporary together with its border, so that a kernel that knows only zero padding
// can run on the copy with no padding at all. The temporary's pixels are whole multiples of 16 bytes.
// If it has another type than src, it holds src less its zero point.
//
// Config  Padded, vectors          the temporary's type, and whether src is read in vectors
// Params  src, padded, channels    the two tensors. conv/pieces.cuh has more of both
#include "common/vector.cuh"
#include "conv/pieces.cuh"

using T = decltype(Params::src)::Type;
using Padded = Config::Padded;
constexpr int width = 16 / sizeof(Padded);

template <typename Source>
DEVICE Vector<Padded, width> converted(const Params& p, const Vector<Source, width>& values, s32 channel) {
  if constexpr (is_same<Source, Padded>) {
    return values;
  } else {
    auto results = widen_all<Padded>(values);
#pragma unroll
    for (int i = 0; i < width; ++i) {
      results.at[i] = evaluate_prologue(p, results.at[i], Index<5>{0, min(channel + i, p.channels - 1)});
    }
    return results;
  }
}

extern "C" __global__ void __launch_bounds__(Config::threads) conv_pad(const __grid_constant__ Params p) {
  ptx::await_earlier_kernels();
  for_each_piece<width>(p, [&](s32 pixel, s32 channel) {
    const Index<5> at = p.grid.index(pixel, channel);
    const auto source = [](const WindowAxis& axis, s64 i) { return axis.source<Config::border>(i - axis.pad_begin); };
    Index<5> from = {at[0], channel, source(p.window.d, at[2]), source(p.window.h, at[3]), source(p.window.w, at[4])};
    Vector<T, width> values;
    if (Config::vectors) values = load_vector<width>(&p.src[from]);
#pragma unroll
    for (int i = 0; !Config::vectors && i < width; ++i) {
      from[1] = min(channel + i, p.channels - 1);
      values.at[i] = p.src[from];
    }
    store_vector(p.padded + s64(pixel) * p.pixel_pieces.value * width + channel, converted(p, values, channel));
  });
}
