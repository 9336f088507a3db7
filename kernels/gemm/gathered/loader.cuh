// Copies one operand's tile from global to shared memory, a vector at a time, with zeros for what lies outside.
#pragma once

#include "common/vector.cuh"
#include "gemm/gathered/layout.cuh"
#include "ptx/copy.cuh"

// What the planner decides for an operand. Its tile has `Outer` rows of A or columns of B. Vectors of `Width`
// elements, and neighbouring lanes, run along the terms or else along that outer axis.
template <int Outer, int Width, bool AlongTerms, bool Bounded> struct Side {
  static constexpr int outer = Outer;
  static constexpr int width = Width;
  static constexpr bool along_terms = AlongTerms;
  static constexpr bool bounded = Bounded;
};

// `Tile::offset(outer, term)` is the byte of an element in shared memory, and `Tile::at(tile, offset, outer, term)`
// goes on from there by constants whose bits are not set in the element's own indices.
template <typename T, typename Int, typename Side, typename Tile, int Threads, int Terms> class Loader {
  static constexpr int bytes = Side::width * sizeof(T);
  using Word = typename Access<bytes>::Type;
  using Held = typename Access<bytes < 4 ? 4 : bytes>::Type;  // whole registers

  // A line of the tile is contiguous in global memory, at best. Groups of `lanes` threads take lines in turn.
  static constexpr int line_vectors = (Side::along_terms ? Terms : Side::outer) / Side::width;
  static constexpr int lines = Side::along_terms ? Side::outer : Terms;
  static constexpr int lanes = line_vectors < Tile::max_lanes ? line_vectors : Tile::max_lanes;
  static constexpr int groups = Threads / lanes;
  static constexpr int along = line_vectors / lanes;
  static constexpr int across = ceil_div(lines, groups);

 public:
  // A vector goes through registers if it is too small for cp.async, or if its elements part in shared memory.
  static constexpr bool asynchronous = bytes >= 4 && !(Tile::transposes && Side::width > 1);

  // `outers` and `terms` are the tile's offsets. The latter has an entry for every `Granule` terms.
  template <int Granule, typename Own>  // which differs from `T` only for an s8 B beside a u8 A
  DEVICE void start(const Gathered<Own, Int>& operand, const Offset<Int>* outers, const Offset<Int>* terms,
                    char* tile) {
    if (is_idle()) return;
    // All offsets are read first, since the compiler moves no load from shared memory above a copy to it.
    Offset<Int> in_line[along];
    Offset<Int> of_line[across];
#pragma unroll
    for (int i = 0; i < along; ++i) in_line[i] = Side::along_terms ? terms[element(i) / Granule] : outers[element(i)];
#pragma unroll
    for (int j = 0; j < across; ++j) of_line[j] = Side::along_terms ? outers[line(j)] : terms[line(j) / Granule];
#pragma unroll
    for (int j = 0; j < across; ++j) {
#pragma unroll
      for (int i = 0; i < along; ++i) {
        const Offset<Int> outer = Side::along_terms ? of_line[j] : in_line[i];
        const Offset<Int> term = Side::along_terms ? in_line[i] : of_line[j];
        const void* const from = operand.address(outer, term);
        const bool inside = operand.template holds<Side::bounded>(outer, term);
        if constexpr (asynchronous) ptx::copy_or_clear<bytes>(target(tile, i, j), from, inside);
        else held_[j][i] = inside ? __ldg(static_cast<const Word*>(from)) : Held{};
      }
    }
  }

  // Stores what `start` left in registers.
  DEVICE void finish(char* tile) const {
    if constexpr (!asynchronous) {
      if (is_idle()) return;
#pragma unroll
      for (int j = 0; j < across; ++j) {
#pragma unroll
        for (int i = 0; i < along * Side::width; ++i) {
          const auto vector = bit_cast<Vector<T, sizeof(Held) / sizeof(T)>>(held_[j][i / Side::width]);
          *reinterpret_cast<T*>(target(tile, i / Side::width, j, i % Side::width)) = vector.at[i % Side::width];
        }
      }
    }
  }

 private:
  static DEVICE u32 element(int i) { return (threadIdx.x % lanes + i * lanes) * Side::width; }
  static DEVICE u32 line(int j) { return threadIdx.x / lanes % groups + j * groups; }
  static DEVICE bool is_idle() { return groups > lines && line(0) >= lines; }

  static DEVICE char* target(char* tile, int i, int j, int in_vector = 0) {
    const u32 elements = i * lanes * Side::width + in_vector;
    if (Side::along_terms) return Tile::at(tile, Tile::offset(line(0), element(0)), j * groups, elements);
    return Tile::at(tile, Tile::offset(element(0), line(0)), elements, j * groups);
  }

  Held held_[across][along];
};
