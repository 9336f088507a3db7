// The tensors that a reduction reads in vectors, and their way into its expressions. cuda/reduce/nest.py fills these.
//
// The kept modes number the rows, and the reduced modes the positions in a row. The first mode of one of the two
// kinds counts vectors. Vectors are aligned and ragged rows are not, so a vector may overhang its row at either end.
#pragma once

#include "common/vector.cuh"

template <int Rank> using Coordinates = Vector<u32, Rank>;

// The sizes of nested loops, fastest first.
template <int Rank> struct Modes {
  Divisor<s32> sizes[Rank];

  DEVICE Coordinates<Rank> operator[](s32 number) const {
    return vector_of<Rank>([&](int mode) { return u32(mode + 1 < Rank ? sizes[mode].divmod(number) : number); });
  }
};

// Where a vector lies.
template <int Kept, int Reduced> struct Place {
  Coordinates<Kept> kept;
  Coordinates<Reduced> reduced;
  int overhang;  // the elements by which it starts before those coordinates
  u32 inside;    // a bit for each element that exists
};

// The `inside` of a vector that starts at `column` of a run of `length` elements.
template <int Width> DEVICE u32 elements_inside(int column, int length) {
  return ((1u << clamp(length - column, 0, Width)) - 1) & (~0u << max(-column, 0));
}

// How a tensor holds the elements of a vector.
enum class Along {
  one,          // as one element
  aligned,      // as an aligned vector
  overhanging,  // likewise, but the last vector may reach past the tensor's end
  scattered,    // in any other way
};

// A vector as it was loaded. Kept as elements, it would be taken apart and put together again.
template <int Number, typename T, int N> struct Registers {
  using Word = typename Access<alignof(Vector<T, N>)>::Type;
  Vector<Word, N * sizeof(T) / sizeof(Word)> words;
};

template <typename Math, int Number, typename T, int N>
DEVICE Math element_of(const Registers<Number, T, N>& x, int i) {
  return widen<Math>(bit_cast<Vector<T, N>>(x.words).at[i % N]);
}

template <int Number, typename T, int Width, Along How, int Kept, int Reduced> struct Strided {
  using Type = T;
  using Held = Registers<Number, T, How == Along::one ? 1 : Width>;

  T* data;
  s64 span;  // the elements from the first to the last
  s64 step;  // from one element of a vector to the next
  s64 kept_bytes[Kept];
  s64 reduced_bytes[Reduced];

  DEVICE s64 offset_bytes(const Place<Kept, Reduced>& place) const {
    s64 of_row = 0;
    s64 in_row = 0;
#pragma unroll
    for (int mode = 0; mode < Kept; ++mode) of_row += place.kept.at[mode] * kept_bytes[mode];
#pragma unroll
    for (int mode = 0; mode < Reduced; ++mode) in_row += place.reduced.at[mode] * reduced_bytes[mode];
    return of_row + in_row;
  }

  // The elements between the start of a run and the aligned address before it.
  DEVICE int overhang(const Place<Kept, Reduced>& place) const { return u32(offset_bytes(place)) / sizeof(T) % Width; }

  DEVICE T* address(const Place<Kept, Reduced>& place) const {
    T* const at = reinterpret_cast<T*>(reinterpret_cast<char*>(data) + offset_bytes(place));
    return at - place.overhang * (How == Along::scattered ? step : How != Along::one);
  }

  DEVICE bool may_load_whole(const T* from) const {
    return How == Along::overhanging ? from + Width <= data + span : How != Along::scattered;
  }

  DEVICE Vector<T, Width> gathered(const T* from, u32 inside) const {
    const s64 apart = How == Along::scattered ? step : 1;
    return vector_of<Width>([&](int i) { return inside >> i & 1 ? from[i * apart] : T{}; });
  }

  // What the elements that do not exist then hold is undefined.
  template <bool IsWhole = false> DEVICE void load(Held& to, const Place<Kept, Reduced>& place) const {
    using Word = typename Held::Word;
    const T* const from = address(place);
    to.words = {};
    if (How != Along::scattered && (IsWhole || may_load_whole(from))) {
#pragma unroll
      for (int i = 0; i < sizeof(to.words) / sizeof(Word); ++i) {
        if (IsWhole || place.inside) to.words.at[i] = reinterpret_cast<const Word*>(from)[i];
      }
    } else if constexpr (How != Along::one) {
      to.words = bit_cast<decltype(to.words)>(gathered(from, place.inside));
    }
  }

  // Writes the elements that exist. The tensor must hold its vectors side by side.
  DEVICE void store(const Vector<T, Width>& values, const Place<Kept, Reduced>& place) const {
    static_assert(How != Along::scattered && (How != Along::one || Width == 1));
    T* const to = address(place);
    if (place.inside == (1u << Width) - 1) return store_vector(to, values);
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      if (place.inside >> i & 1) to[i] = values.at[i];
    }
  }
};

// A `Tensor` that is read once for each of `N` neighbouring rows. `index(i)` says where.
template <int Number, typename Source, int N> struct PerRow {
  using Held = Registers<Number, typename Source::Type, N>;

  Source source;

  template <bool, typename Where> DEVICE void load(Held& to, const Where& index) const {
    to.words = bit_cast<decltype(to.words)>(vector_of<N>([&](int i) { return source[index(i)]; }));
  }
};

template <typename Member, typename Owner> DEVICE Member member_type(Member Owner::*) { return {}; }

// The registers for a vector of each of some members of `Params`.
template <auto... Members> struct Loaded : decltype(member_type(Members))::Held... {
  template <bool IsWhole = false, typename Owner, typename Where> DEVICE void load(const Owner& p, const Where& where) {
    ((p.*Members).template load<IsWhole>(*this, where), ...);
  }
};

// What an expression is evaluated at. A thread loads `fixed` once, and `streamed` in each round of its loop.
template <typename Fixed, typename Streamed> struct Element {
  const Fixed& fixed;
  const Streamed& streamed;
  int i;
};

// The member of `Params` through which an expression reads the input with this number.
template <int Number, bool IsFixed> struct Operand {
  template <typename Math, typename At> DEVICE Math read(const At& at) const {
    if constexpr (IsFixed) return element_of<Math, Number>(at.fixed, at.i);
    else return element_of<Math, Number>(at.streamed, at.i);
  }
};
