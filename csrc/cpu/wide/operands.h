// Puts the two sides of a product into the form that a panel reads.
//
// Samples lie along the vectors and weights are the scalars, so row-major weights are read where
// they are. Only transposed or bfloat16 ones are packed, one cache block at a time, just before
// all of a lane's samples use that block.
#pragma once

#include "panel.h"

namespace tk::cpu::TK_ISA::wide {

// The longest sum that a panel takes. Its vectors then fill a third of a level-2 cache.
constexpr int kMostDepth = 256;

template <class T>
TK_FN T* take(Stack& stack, Index count) {
  return static_cast<T*>(stack.take(count * Index{sizeof(T)}));
}

// The size of blocks that cover `count` evenly: a multiple of `unit`, and at most about `most`.
TK_FN int even_block(Index count, int most, int unit = 1) {
  if (count <= most) return static_cast<int>(count);
  const Index blocks = (count + most - 1) / most;
  return static_cast<int>((count + blocks * unit - 1) / (blocks * unit) * unit);
}

// `Stored` is the type of the caller's numbers.
template <class Stored>
struct Operands {
  using Real = decltype(widened(Stored{}));
  using Ops = Simd<Real, kVectorBytes>;
  using Vector = typename Ops::Vector;
  static constexpr bool kPairs = sizeof(Stored) < sizeof(Real);
  static constexpr int kPerWord = kPairs ? 2 : 1;
  using Sums = Panel<Real, kPairs>;

  int stride;  // the vectors from one of a lane's rows to the next
  int width;   // and those of them that hold samples
  int samples;

  static TK_FN int words(int depth) { return (depth + kPerWord - 1) / kPerWord; }

  // Room that only pairs need.
  template <class T>
  static TK_FN T* for_pairs(Stack& stack, Index count) {
    return kPairs ? take<T>(stack, count) : nullptr;
  }

  // A panel whose vectors are `depth` rows of a lane. `room` holds words(depth) rows.
  TK_FN Sums over_rows(const Vector* rows, int depth, Vector* room) const {
    if constexpr (kPairs) {
      for (Index k = 0; k < depth; k += 2)
        for (int v = 0; v < width; ++v)
          room[k / 2 * stride + v] = rounded_pairs(
              rows[k * stride + v], k + 1 < depth ? rows[(k + 1) * stride + v] : Vector{});
    }
    return {nullptr, 0, 0, kPairs ? room : rows, stride, words(depth), width};
  }

  // Gives it the scalars weights[r * row_stride + k]. `room` holds a panel's rows of words, and is
  // for pairs that do not lie in whole words.
  static TK_FN void read_rows(Sums& panel, const Stored* weights, Index row_stride, int rows,
                              int depth, Real* room) {
    panel.depth_stride = 1;
    panel.scalars = reinterpret_cast<const Real*>(weights);
    panel.row_stride = row_stride / kPerWord;
    if constexpr (kPairs) {
      if ((row_stride | depth | reinterpret_cast<__UINTPTR_TYPE__>(weights) / 2) % 2 == 0) return;
      panel.scalars = room;
      panel.row_stride = panel.depth;
      for (int r = 0; r < rows; ++r, room += panel.depth) {
        room[panel.depth - 1] = 0;
        convert(reinterpret_cast<const unsigned short*>(weights + r * row_stride),
                reinterpret_cast<unsigned short*>(room), depth);
      }
    }
  }

  // `pack_columns` takes about this many rows at a time.
  static constexpr int kPackedRows = 18 * kPanelRows;

  // An odd number of cache lines, so that a panel's scalars use every set of the cache.
  static TK_FN int packed_stride(int rows) {
    constexpr int kLine = 64 / sizeof(Real);
    return ((rows + kLine - 1) / kLine | 1) * kLine;
  }

  // Copies the scalars weights[k * depth_stride + r] to packed[k * stride + r], in words.
  static TK_STAGE void pack_columns(const Stored* weights, Index depth_stride, int rows, int depth,
                                    Real* packed, int stride) {
    for (int k = 0; k < depth; k += kPerWord, packed += stride) {
      const Stored* const from = weights + k * depth_stride;
      if constexpr (kPairs) {
        each_chunk<Ops::kSlots>(rows, [&]<int kCount>(Index r, Chunk<kCount>) TK_LAMBDA {
          auto pairs = bits_of<kCount>(from + r);
          if (k + 1 < depth) pairs |= bits_of<kCount>(from + depth_stride + r) << 16;
          Several<unsigned, kCount>::at(packed + r) = pairs;
        });
      } else {
        convert(from, packed, rows);
      }
    }
  }

  static TK_FN void read_packed(Sums& panel, const Real* packed, int stride) {
    panel.scalars = packed;
    panel.row_stride = 1;
    panel.depth_stride = stride;
  }

  // The mask of a vector's slots that hold samples.
  TK_FN auto held(int v) const {
    Vector slots;
    for (int slot = 0; slot < Ops::kSlots; ++slot) slots[slot] = static_cast<Real>(slot);
    return slots < Ops::splat(static_cast<Real>(samples - v * Ops::kSlots));
  }

  // For sums over the samples: writes the vectors value(v) of a row as words.
  template <class Row>
  TK_FN void write_samples(const Row& value, Vector* to) const {
    if constexpr (kPairs) {
      const int last = width - 1;
      const Vector ragged = held(last) ? value(last) : Vector{};
      for (int v = 0; v + 1 < last; v += 2) to[v / 2] = rounded_in_turn(value(v), value(v + 1));
      to[last / 2] =
          last % 2 ? rounded_in_turn(value(last - 1), ragged) : rounded_in_turn(ragged, Vector{});
    } else {
      for (int v = 0; v < width; ++v) to[v] = value(v);
    }
  }
};

}  // namespace tk::cpu::TK_ISA::wide
