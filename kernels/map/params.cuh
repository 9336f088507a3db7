// The structs in the `Params` of a map. primdesc/cuda/map fills them.
#pragma once

#include "common/tensor.cuh"
#include "common/vector.cuh"

constexpr int max_modes = 8;
constexpr int max_limits = 6;

template <typename T, int N> struct Array { T at[N]; };

// Numbers positions by their coordinates, the fastest first. A kernel needs only a few sums of those times strides.
template <typename Stride, int Sums, int Modes = max_modes> struct Layout {
  struct Mode {
    Stride strides[Sums];
    Divisor<s32> size;
    s32 is_remapped;
  };

  s32 rank;
  Mode modes[Modes];

  // Calls `visit(mode, coordinate)` for each coordinate of the position with this number.
  template <typename Visit> DEVICE void for_each_mode(s32 number, Visit visit) const {
#pragma unroll 1
    for (int d = 0; d < rank; ++d) visit(modes[d], modes[d].size.divmod(number));
  }
};

// How a tensor holds the elements that go with one vector of the output.
enum class Reach {
  vector,    // side by side and aligned
  uniform,   // as one element, which is broadcast
  ends,      // as two elements, of which the first is broadcast up to some position and the second from there on
  elements,  // anywhere, so that each needs an offset
  staged,    // in a tile of shared memory
};

// A tensor that a map reads or writes. Tensors with equal strides share a `Column` of the strides of the loops.
// One that is `Held` has the same elements for all of a thread's vectors. `Slot` numbers the tiles of staged ones.
template <typename T, int Column, Reach How, bool Held, int Slot> struct Operand {
  using Type = T;
  static constexpr int column = Column;
  static constexpr Reach reach = How;
  static constexpr bool is_held = Held;
  static constexpr int slot = Slot;

  T* data;
};

// A load of the expression. The kernel has read its element beforehand.
template <int Source> struct Loaded {
  s32 unused;

  template <typename Math, typename At> DEVICE Math read(const At& at) const { return at.sources[Source]; }
};

// A store of the expression. The kernel writes its element afterwards.
template <int Store> struct Stored {
  s32 unused;

  template <typename Math, typename At> DEVICE void write(const At& at, Math x) const { at.stored[Store] = x; }
};

// Indices that pick rows of the input. A negative one counts from the end.
template <typename T, int Column> struct Lookup {
  const T* indices;
  s64 rows, row_stride;

  // Adds the row's offset to `offset`, and returns whether there is such a row.
  template <typename OffsetOf> DEVICE bool redirect(s64& offset, OffsetOf offset_of) const {
    const s64 index = indices[offset_of(Column)];
    const u64 row = index < 0 ? index + rows : index;
    offset += row * row_stride;
    return row < u64(rows);
  }
};

struct NoLookup {
  s32 unused;

  template <typename OffsetOf> DEVICE bool redirect(s64&, OffsetOf) const { return true; }
};

// How several maps share a grid. It consists of rounds, in each of which map `i` has the blocks from `starts[i]` to
// `starts[i + 1]`. The last round may have more of them than the map needs.
template <int Maps> struct Schedule {
  Divisor<s32> round;
  s32 starts[Maps + 1];
  s32 blocks[Maps];
};

// The sums that are kept for a position inside a tile. The offset in each further column follows them.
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
