// The values at one element that the forward and the backward kernels share.
//
// Config  Math, rank
// Params  epsilon, and these, each read at the indices of src: src, variance, and, unless they are `Absent`, mean,
//         scale, diff_dst and mask
#pragma once

#include "generated.cuh"

using Math = Config::Math;
using At = Index<Config::rank>;

DEVICE Math reciprocal_deviation(const Params& p, const At& at) {
  return 1 / sqrt(p.variance.read<Math>(at) + p.epsilon);
}

DEVICE Math normalized(const Params& p, const At& at) {
  return (p.src.read<Math>(at) - p.mean.read<Math>(at)) * reciprocal_deviation(p, at);
}

DEVICE Math masked_diff_dst(const Params& p, const At& at) {
  return p.mask.read<Math>(at) != 0 ? p.diff_dst.read<Math>(at) : 0;
}
