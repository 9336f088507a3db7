// The taps that a forward or backward-data GEMM sums over. primdesc/ops/convolution/cuda/phases.py derives them.
//
// Along an axis, grid position j of a phase reads the input at j*step + first_offset + i*offset_step, and weighs it
// with tap first_tap + i*tap_step, for each i below `count`. A forward pass has one phase.
#pragma once

#include "common/types.cuh"

struct TapRun {
  s32 phase;
  s32 count;
  s32 first_tap;
  s32 first_offset;
};

template <int MaxPhases> struct AxisTaps {
  s32 step;
  s32 tap_step;
  s32 offset_step;
  TapRun runs[MaxPhases];  // longest first
};

template <int MaxPhases> struct Taps {
  AxisTaps<MaxPhases> d;
  AxisTaps<MaxPhases> h;
  AxisTaps<MaxPhases> w;
};
