// What stands in `Params` for a tensor that a problem does not have. It reads as a constant, and ignores writes.
#pragma once

#include "common/types.cuh"

struct Absent {
  f32 value;

  template <typename Math, typename At> DEVICE Math read(const At&) const { return value; }
  template <typename Math, typename At> DEVICE void write(const At&, Math) const {}
};

template <typename Member> constexpr bool is_present = !is_same<Member, Absent>;
