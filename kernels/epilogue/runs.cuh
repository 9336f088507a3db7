// The fast epilogue for a channels-last output whose rows are not aligned to 16 bytes: epilogue/boxes.cuh, then stores
// of whole sectors. Memory is several times slower on a sector that is written in parts.
//
// A warp lays its 16 rows out in shared memory over the whole width of the tile, each as misaligned as it is in the
// output. It stores each row as a run: aligned vectors, and single elements for the two sectors at the ends. If the
// rows follow one another in the output, all 16 are one run.
//
// Config  store_width   2 if each pair of channels is aligned, and else 1
// Params  dst, pitch    the output as a `Tensor`, and the elements from one pixel of a line to the next
#pragma once

#include "epilogue/boxes.cuh"
#include "ptx/global.cuh"

template <int Down, int Across> class Epilogue {
  using Tile = Boxes<Down, Across>;
  static constexpr int vector = 16 / sizeof(Bits);
  static constexpr int sector = 2 * vector;
  static constexpr int round = warp_size * vector;  // the elements that one instruction of the warp stores
  static_assert(Tile::columns <= round);
  static_assert(slab_pixels * (Tile::columns + sector) * sizeof(Bits) <= Config::warp_bytes);

 public:
  DEVICE Epilogue(const Params& p, char* memory, u32) : p_(p), memory_(reinterpret_cast<Bits*>(memory)) {}

  template <typename CornerOf> DEVICE void begin(CornerOf) {}
  DEVICE void drain() {}

  template <typename CornerOf> DEVICE void finish(const typename Tile::Sums& sums, CornerOf corner_of) {
#pragma unroll
    for (int down = 0; down < Down; ++down) {
      const Corner corner = corner_of(down, 0);
      Index<5> at;
      if (!p_.output.locate(corner.line, corner.x, corner.channel, at)) break;
      Bits* const to = reinterpret_cast<Bits*>(&p_.dst[at]);
      const s32 rows = min(p_.output.width - corner.x, slab_pixels);
      const s32 columns = min(p_.output.channels - corner.channel, Tile::columns);
      const bool is_dense = columns == p_.pitch;
      const s32 first = u64(to) / sizeof(Bits) % vector;
      const s32 pitch = is_dense ? columns : Tile::columns + vector + u32(p_.pitch) % vector;
#pragma unroll
      for (int box = 0; box < Tile::across; ++box) {
        if (box * box_channels >= columns) break;
        Fragment fragment = {};
        Tile::compute(p_, fragment, sums, corner_of, down * Tile::across + box);
        park(fragment, first + box * box_channels, pitch, columns - box * box_channels);
      }
      __syncwarp();
      if (is_dense) {
        store_ends(to, first, rows * columns);
#pragma unroll 4
        for (s32 done = 0; done < rows * columns; done += round) store_vectors(to, first, rows * columns, done);
      } else {
#pragma unroll 4
        for (s32 row = 0; row < rows; ++row) {
          store_vectors(to + row * p_.pitch, first + row * pitch, columns, 0);
          store_ends(to + row * p_.pitch, first + row * pitch, columns);
        }
      }
      __syncwarp();
    }
  }

 private:
  // Writes the first `columns` of a box, from element `first` of the buffer on.
  DEVICE void park(const Fragment& fragment, s32 first, s32 pitch, s32 columns) const {
    constexpr int width = Config::store_width;
    const auto pieces = bit_cast<Vector<Vector<Bits, width>, box_channels / 2 / width>>(fragment);
    const s32 own_channel = lane_index() % 4 * 2;
    Bits* const own = memory_ + (first + lane_index() / 4 * pitch + own_channel);
#pragma unroll
    for (int i = 0; i < box_channels / 2; i += width) {
      const int channel = i / 4 * 8 + i % 2;
      if (channel < columns - own_channel) store_vector(own + i / 2 % 2 * 8 * pitch + channel, pieces.at[i / width]);
    }
  }

  // The elements of a run that lie before its first whole sector.
  static DEVICE s32 head_of(const Bits* to) { return -u32(u64(to) / sizeof(Bits)) % sector; }

  // Stores one round of the whole sectors of a run, which has `count` elements from `from` in the buffer.
  DEVICE void store_vectors(Bits* to, s32 from, s32 count, s32 done) const {
    const s32 at = head_of(to) + done + lane_index() * vector;
    const bool wanted = at + s32(2 - lane_index() % 2) * vector <= count;  // two lanes make a sector
    ptx::store_if(wanted, to + at, *reinterpret_cast<const uint4*>(memory_ + (wanted ? from + at : 0)));
  }

  // Stores the rest of it. The first `sector` lanes take its head, and as many more its tail.
  DEVICE void store_ends(Bits* to, s32 from, s32 count) const {
    const s32 head = min(head_of(to), count);
    const s32 tail_at = count - u32(count - head) % sector;
#pragma unroll
    for (int lanes = 0; lanes < 2 * sector; lanes += warp_size) {
      const s32 i = lanes + lane_index();
      const s32 at = i < sector ? i : tail_at + i - sector;
      const bool wanted = at < (i < sector ? head : count);
      ptx::store_if(wanted, to + at, memory_[wanted ? from + at : 0]);
    }
  }

  const Params& p_;
  Bits* const memory_;
};
