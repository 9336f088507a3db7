// Operands of a reorder's steps, beside `Scalar`. `At` is the kernel's account of one element.
#pragma once

#include "common/vector.cuh"

template <typename T, int Number> struct VaryingOperand {
  const T* data;

  template <typename Math, typename At> DEVICE Math read(const At& at) const {
    return widen<Math>(data[at.operand_offsets[Number]]);
  }
};

// What the output held, which the kernel loads a vector at a time.
template <typename T> struct OldOutput {
  s32 unused;

  template <typename Math, typename At> DEVICE Math read(const At& at) const {
    return widen<Math>(bit_cast<T>(at.old));
  }
};
