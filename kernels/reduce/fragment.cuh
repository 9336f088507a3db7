// A fragment is what one thread holds of the rows of its group: vectors at even steps along the axis.
//
// A vector runs along a row, or with `Config::columns`, across neighbouring rows. Vectors are aligned and rows need
// not be, so the first and the last may overhang their row. These edges are read and written element by element.
// Each thread keeps its vectors in slots of shared memory that no other thread touches.
#pragma once

#include "ptx/copy.cuh"
#include "reduce/thread_group.cuh"

constexpr int width = Config::width;
constexpr int along = Config::columns ? 1 : width;  // positions on the axis in a vector
constexpr int rows_in_vector = width / along;

using At = Index<Config::rank>;
using Values = Vector<Math, width>;

template <typename T> struct Slots {
  T* mine;

  DEVICE explicit Slots(char* all) : mine(reinterpret_cast<T*>(all) + threadIdx.x * width) {}
  DEVICE T* operator[](int slot) const { return mine + slot * Config::threads * width; }
  DEVICE Values values(int slot) const { return widen_all<Math>(load_vector<width>((*this)[slot])); }
};

struct Fragment {
  At first;        // the index of slot 0, which lies before the row if that slot is an edge
  int step;        // the distance along the axis from one slot to the next
  int begin, end;  // the positions that are inside the row, counted from `first`
  s64 padded_end;  // the end of the output's padding, counted likewise. Only the last part goes beyond its slots
  int count;       // slots in use
  int first_whole, whole_end;  // the slots that are not edges

  // `part` picks one of the runs of `p.slots` vectors for each thread that a row is cut into.
  DEVICE Fragment(const Params& p, const ThreadGroup& group, s64 number, u32 part) : first(p.row_starts[number]) {
    const int log_step = group.log_depth + (along > 1) + (along > 2) + (along > 4);
    bool active = number < p.groups;
    if constexpr (Config::columns) {
      first[1] = (first[1] * group.across() + group.x()) * width;
      active &= first[1] < p.columns;
    }
    // A row is taken from an aligned address, at most one step before it.
    const int overhang = (&p.x[first] - p.x.data) & (along > 1 ? p.overhang_mask : 0);
    step = 1 << log_step;
    first[0] = s64(part) * (p.slots * step) + (group.y() * along - overhang);
    begin = first[0] < 0 ? -int(first[0]) : 0;
    end = active ? max(s64(0), min(p.length - first[0], s64(p.slots * step))) : 0;
    count = (end + step - 1) >> log_step;
    first_whole = begin > 0;
    whole_end = max(first_whole, (end + step - along) >> log_step);
    if constexpr (Config::padded) {
      padded_end = active ? p.padded_length - first[0] : 0;
      if (part + 1 < p.parts.value) padded_end = min(padded_end, s64(p.slots * step));
    }
  }

  DEVICE bool is_inside(int slot, int i) const { return begin <= slot * step + i && slot * step + i < end; }

  DEVICE At at(int slot, int i = 0) const {
    At index = first;
    index[0] += slot * step;
    index[Config::columns] += i;
    return index;
  }

  // Without blocks, that is one multiplication from slot to slot.
  template <typename T, int... Blocks>
  DEVICE T* address(const Tensor<T, Config::rank, Blocks...>& tensor, int slot) const {
    return sizeof...(Blocks) ? &tensor[at(slot)] : &tensor[first] + u32(slot) * (step * tensor.strides[0]);
  }

  template <typename Visit> DEVICE void for_each_edge(Visit visit) const {
    if constexpr (along > 1) {
#pragma unroll 1
      for (int slot = first_whole ? 0 : whole_end; slot < count; slot = max(slot + 1, whole_end)) visit(slot);
    }
  }

  // Starts to fill the slots that are not edges.
  template <typename Source, typename T> DEVICE void fetch(const Source& tensor, Slots<T> slots) const {
    if constexpr (sizeof(T) * width >= 4) {
#pragma unroll 1
      for (int slot = first_whole; slot < whole_end; ++slot) {
        ptx::copy<sizeof(T) * width>(slots[slot], address(tensor, slot));
      }
    } else {  // too small to fetch, so registers keep a batch of loads in flight
      constexpr int batch = 8;
      for (int slot = first_whole; slot < whole_end; slot += batch) {
        Vector<T, width> loaded[batch];
#pragma unroll
        for (int i = 0; i < batch; ++i) loaded[i] = load_vector<width>(address(tensor, min(slot + i, whole_end - 1)));
#pragma unroll
        for (int i = 0; i < batch; ++i) store_vector(slots[min(slot + i, whole_end - 1)], loaded[i]);
      }
    }
  }

  // The vector of an edge, with `filler` outside the row.
  template <typename Source> DEVICE auto edge(const Source& tensor, int slot, Math filler) const {
    using T = typename Source::Type;
    Vector<T, width> x;
#pragma unroll
    for (int i = 0; i < width; ++i) x.at[i] = is_inside(slot, i) ? address(tensor, slot)[i] : narrow<T, false>(filler);
    return x;
  }
};
