// Positions as lists of digits. All that a kernel needs to know of one is a few sums of digits times steps.
#pragma once

#include "common/tensor.cuh"

constexpr int max_digits = 8;

// Numbers positions by their digits, the fastest first. primdesc/cuda/map/digits.py fills it.
template <typename Step, int Sums> struct Digits {
  struct Digit {
    Step steps[Sums];
    Divisor<s32> size;
    s32 is_remapped;
  };

  s32 rank;
  Digit digits[max_digits];
};
