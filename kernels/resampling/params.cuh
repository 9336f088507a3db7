// The types in the `Params` of resampling, which primdesc/ops/resampling/cuda fills.
#pragma once

#include "common/tensor.cuh"
#include "common/vector.cuh"
#include "ptx/global.cuh"

// Adds a tap to a sum. One whose weight is 0 adds nothing, even if its element is NaN or infinite.
template <typename Math> DEVICE Math add_tap(Math sum, Math weight, Math x) {
  const Math added = fma(weight, x, sum);  // inside the conditional, it would get a branch
  return weight != 0 ? added : sum;
}

template <typename Math, typename T, int N>
DEVICE Vector<T, N> add_tap(const Vector<T, N>& sum, Math weight, const Vector<T, N>& x) {
  return vector_of<N>([&](int i) { return add_tap(sum.at[i], weight, x.at[i]); });
}

// Something for each axis of a tensor. `lane` is the channels or the batch, and `outer` is the other of the two.
template <typename T> struct PerAxis {
  T outer, lane, d, h, w;
};

// Numbers the positions of a box.
struct Numbering {
  struct Axis {
    Divisor<s32> pitch, size;

    DEVICE s32 operator()(s32 number) const { return size.remainder(pitch.quotient(number)); }
  };

  PerAxis<Axis> axes;

  template <bool HasDepth> DEVICE PerAxis<s32> position(s32 number) const {
    return {axes.outer(number), axes.lane(number), HasDepth ? axes.d(number) : 0, axes.h(number), axes.w(number)};
  }
};

// Numbers the patches of the output. Channels and rows have two digits each, so that the threads of a block can lie
// close together along every axis.
struct PatchNumbering {
  Divisor<s32> near_channels, near_rows, columns, far_channels, far_rows, planes;
  s32 count;

  template <typename Config> DEVICE PerAxis<s32> position(s32 number) const {
    s32 channel = near_channels.divmod(number);
    s32 h = Config::adjacent_lanes ? near_rows.divmod(number) : 0;
    const s32 w = columns.divmod(number);
    if constexpr (Config::adjacent_lanes) channel += far_channels.divmod(number) * near_channels.value;
    h += far_rows.divmod(number) * near_rows.value;
    const s32 d = Config::has_depth ? planes.divmod(number) : 0;
    if constexpr (!Config::adjacent_lanes) channel += far_channels.divmod(number) * near_channels.value;
    return {Config::lanes_are_images ? channel : number, Config::lanes_are_images ? number : channel, d, h, w};
  }
};

template <typename Offset, typename Stride> DEVICE Offset offset_of(PerAxis<s32> at, const PerAxis<Stride>& strides) {
  return Offset(at.outer) * strides.outer + Offset(at.lane) * strides.lane + Offset(at.d) * strides.d +
         Offset(at.h) * strides.h + Offset(at.w) * strides.w;
}

// How a box of the input goes to shared memory: as contiguous runs, each in `chunks` copies of 16 bytes.
// Every pitch equals its stride modulo 16, so a run has the same misalignment in both memories.
struct Staging {
  struct Mode {
    Divisor<s32> size;
    s32 stride_bytes, pitch_bytes;
  };

  s64 input_bytes;  // from the tensor's first element to the end of its last
  s32 count;        // of the copies for one step along `longest`
  Divisor<s32> chunks;
  Mode longest, others[4];
  s32 other_count;
};

// One element of the lanes and columns that a thread computes together.
struct Element {
  PerAxis<s32> first;
  int lane, column;

  DEVICE operator Index<5>() const {
    return {first.outer, s64(first.lane) + lane, first.d, first.h, s64(first.w) + column};
  }
};

// An operand of the post-ops that is contiguous along the lanes, or else along the columns. Each element asks for
// its whole vector, which the compiler loads once.
template <typename T, int Length, bool AlongLanes> struct VectorOperand {
  const T* data;
  PerAxis<s64> strides;

  template <typename Math> DEVICE Math read(const Element& at) const {
    const s64 across = AlongLanes ? at.column * strides.w : at.lane * strides.lane;
    const T* const address = data + offset_of<s64>(at.first, strides) + across;
    const int i = AlongLanes ? at.lane : at.column;
    constexpr int per_word = sizeof(uint4) / sizeof(T);
    if constexpr (Length >= per_word) {
      const uint4 word = ptx::load_once(address + i / per_word * per_word);
      return widen<Math>(bit_cast<Vector<T, per_word>>(word).at[i % per_word]);
    } else {
      return widen<Math>(load_vector<Length>(address).at[i]);
    }
  }
};
