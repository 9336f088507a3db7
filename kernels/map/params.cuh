// The structs in the `Params` of a map. primdesc/cuda/map fills them.
#pragma once

#include "common/tensor.cuh"
#include "common/vector.cuh"

constexpr int max_modes = 8;
constexpr int max_limits = 6;

template <typename T, int N> struct Array { T at[N]; };

// Numbers positions by their coordinates, the fastest first. A kernel needs only a few sums of those times strides.
template <typename Stride, int Sums> struct Layout {
  struct Mode {
    Stride strides[Sums];
    Divisor<s32> size;
    s32 is_remapped;
  };

  s32 rank;
  Mode modes[max_modes];

  // Calls `visit(mode, coordinate)` for each coordinate of the position with this number.
  template <typename Visit> DEVICE void for_each_mode(s32 number, Visit visit) const {
#pragma unroll 1
    for (int d = 0; d < rank; ++d) visit(modes[d], modes[d].size.divmod(number));
  }
};

// An operand of the expression that is not a `Scalar`. The kernel's `At` holds an offset for it.
template <typename T, int Number> struct VaryingOperand {
  const T* data;

  template <typename Math, typename At> DEVICE Math read(const At& at) const {
    return widen<Math>(data[at.operand_offsets[Number]]);
  }
};

// The operand that is what the output held, which the kernel loads a vector at a time.
template <typename T> struct OldOutput {
  s32 unused;

  template <typename Math, typename At> DEVICE Math read(const At& at) const {
    return widen<Math>(bit_cast<T>(at.old));
  }
};

// The sums that are kept for a position inside a tile. The offset of each varying operand follows them.
enum Sum { global_offset, shared_byte, limit_counters, first_operand };

// The sums that are kept for a tile's first position: two offsets, an index for each limit, then the operands.
enum Origin { input_origin, output_origin, first_limit_origin, first_operand_origin = first_limit_origin + max_limits };

// An index that must stay below `bound`. Inside a tile, each has some bits of one word as its counter. The counter
// starts at such a value that its flag, the bit above `range`, is set from the bound on.
struct Limit {
  s64 bound;
  s32 range, shift;

  DEVICE u32 counter_at(s64 origin) const { return u32(range - clamp<s64>(bound - origin, 0, range)) << shift; }
};

struct Limits {
  Limit at[max_limits];
  u32 outside;  // the flags of positions that the output does not have
  u32 padding;  // the flags of positions where it holds zero
  u32 reach;    // what a tile's last position adds to the counters

  DEVICE u32 any() const { return outside | padding; }
};

// How threads cover a tile in the order of one tensor's memory, as rows of equal length. A position's sums are those
// of its column plus those of its row, and each of the two has a table.
struct ThreadMap {
  Divisor<s32> width;  // threads along a row
  s32 height;          // rows that a block takes at once
  s32 first_column, end_column, first_row, end_row;  // as entries of the tables
};
