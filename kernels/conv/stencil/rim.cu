// Backward data with a border mode, where the padding repeats positions of diff_src: those near both ends of one axis.
// A thread computes one element from the definition. conv/stencil/data.cu does the interior.
#include "conv/definition.cuh"
#include "generated.cuh"

extern "C" __global__ void __launch_bounds__(Config::threads, 2)
conv_stencil_rim(const __grid_constant__ Params p) {
  for_each(p.walk, [&](Index<5> out) {
    const auto skip = [](s64& position, s32 first, s32 count) { position += position < first ? 0 : count; };
    skip(out[2], p.first_skipped.d, p.skipped.d);
    skip(out[3], p.first_skipped.h, p.skipped.h);
    skip(out[4], p.first_skipped.w, p.skipped.w);
    const auto read = [&](const Index<5>& in) { return p.input.read<f32>(in); };
    p.output.write(out, apply_steps(p, sum_by_definition<f32, true, Config::border>(p, out, read), out));
  });
}
