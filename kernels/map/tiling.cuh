// How a reorder is cut into tiles, and a tile into vectors. primdesc/cuda/map/geometry.py fills these structs.
#pragma once

#include "map/digits.cuh"

constexpr int max_limits = 6;

template <typename T, int N> struct Array { T at[N]; };

// The sums that are kept for a position inside a tile. The offset of each varying operand follows them.
enum Sum { global_offset, shared_byte, limit_counters, first_operand };

// The sums that are kept for a tile's first position: two offsets, a coordinate for each limit, then the operands.
enum Origin { input_origin, output_origin, first_limit_origin, first_operand_origin = first_limit_origin + max_limits };

// A coordinate that must stay below `bound`. Inside a tile, each has some bits of one word as its counter. The
// counter starts at such a value that its flag, the bit above `range`, is set from the bound on.
struct Limit {
  s64 bound;
  s32 range, shift;

  DEVICE u32 counter_at(s64 origin) const { return u32(range - clamp<s64>(bound - origin, 0, range)) << shift; }
};

struct Limits {
  Limit at[max_limits];
  u32 outside, padding;  // the flags of positions that the output does not have, and of those where it holds zero
  u32 reach;             // what a tile's last position adds to the counters

  DEVICE u32 any() const { return outside | padding; }
};

// A walk over a tile in the order of one tensor's memory, as rows of equal length. A position's sums are those of
// its column plus those of its row, and each of the two has a table.
struct Sweep {
  Divisor<s32> width;  // threads along a row
  s32 height;          // rows that a block takes at once
  s32 first_column, end_column, first_row, end_row;  // as entries of the tables
};
