// Moving numbers between the caller's arrays and a lane's rows: transposes, and bfloat16.
#pragma once

#include "../matrix.h"
#include "job.h"

namespace tk::cpu::TK_ISA::wide {

using namespace tk::cpu::wide;

// The upper half of a float.
enum class Bfloat16 : unsigned short {};

template <class Real>
TK_FN Real widened(Real value) {
  return value;
}

TK_FN float widened(Bfloat16 value) {
  return __builtin_bit_cast(float, static_cast<unsigned>(value) << 16);
}

// Calls body(i, Chunk<n>{}) for chunks of n numbers that cover `count`. The last may overlap the
// one before it, which spares a short row a loop over its remainder.
template <int kCount>
struct Chunk {};

template <int kCount, class Body>
TK_FN void each_chunk(Index count, const Body& body) {
  if constexpr (kCount > 1)
    if (count < kCount) return each_chunk<(kCount > 4 ? kCount / 2 : 1)>(count, body);
  for (Index i = 0; i < count; i += kCount) body(tk::lesser(i, count - kCount), Chunk<kCount>{});
}

template <class T, int kCount>
struct Several {
  typedef T Type __attribute__((vector_size(kCount * sizeof(T)), aligned(sizeof(T)), may_alias));

  static TK_FN Type& at(void* first) { return *static_cast<Type*>(first); }
  static TK_FN const Type& at(const void* first) { return *static_cast<const Type*>(first); }
};

// The bits of bfloat16 numbers, each in the lower half of a word.
template <int kCount>
TK_FN auto bits_of(const Bfloat16* from) {
  return __builtin_convertvector(Several<unsigned short, kCount>::at(from),
                                 typename Several<unsigned, kCount>::Type);
}

template <class Real>
TK_FN void convert(const Real* from, Real* to, Index count) {
  each_chunk<kVectorBytes / sizeof(Real)>(count, [&]<int kCount>(Index i, Chunk<kCount>) TK_LAMBDA {
    Several<Real, kCount>::at(to + i) = Several<Real, kCount>::at(from + i);
  });
}

TK_FN void convert(const Bfloat16* from, float* to, Index count) {
  each_chunk<kVectorBytes / 4>(count, [&]<int kCount>(Index i, Chunk<kCount>) TK_LAMBDA {
    Several<unsigned, kCount>::at(to + i) = bits_of<kCount>(from + i) << 16;
  });
}

// To the nearest, with ties to even.
TK_FN void convert(const float* from, Bfloat16* to, Index count) {
  each_chunk<kVectorBytes / 4>(count, [&]<int kCount>(Index i, Chunk<kCount>) TK_LAMBDA {
    using Halves = Several<unsigned short, kCount>;
    const auto bits = Several<unsigned, kCount>::at(from + i);
    const auto nearest = (bits & 0x7fffffff) > 0x7f800000 ? bits | 0x400000  // a NaN stays one
                                                          : bits + 0x7fff + (bits >> 16 & 1);
    Halves::at(to + i) = __builtin_convertvector(nearest >> 16, typename Halves::Type);
  });
}

// Writes or adds `count` numbers to a sum, from its number `first` on.
template <class Real>
TK_FN void merge(const Sum& sum, Index first, const Real* from, Index count) {
  if constexpr (sizeof(Real) == sizeof(float))
    if (sum.bfloat16) return convert(from, static_cast<Bfloat16*>(sum.data) + first, count);
  Real* const to = static_cast<Real*>(sum.data) + first;
  if (!sum.adds) return convert(from, to, count);
  using Ops = Simd<Real, kVectorBytes>;
  const Index last = count - Ops::kSlots;
  if (last < 0) {
    for (Index i = 0; i < count; ++i) to[i] += from[i];
    return;
  }
  const auto overlapping = Ops::load(to + last) + Ops::load(from + last);
  for (Index i = 0; i < last; i += Ops::kSlots)
    Ops::store(to + i, Ops::load(to + i) + Ops::load(from + i));
  Ops::store(to + last, overlapping);
}

// Interleaves the slots of a and b, from the slot kFirst on.
template <int kFirst, int kSlots, int... kDone, class Vector>
TK_FN Vector zip(const Vector& a, const Vector& b) {
  if constexpr (sizeof...(kDone) == kSlots) {
    return TK_SHUFFLE(a, b, (kFirst + kDone / 2 + kDone % 2 * kSlots)...);
  } else {
    return zip<kFirst, kSlots, kDone..., sizeof...(kDone)>(a, b);
  }
}

// to[c][r] = from[r][c], in squares of whole vectors where both sides are long enough.
template <class Real>
TK_STAGE void transpose_rows(const Real* from, Index from_stride, int rows, int columns, Real* to,
                             Index to_stride) {
  using Ops = Simd<Real, kVectorBytes>;
  constexpr int kSide = Ops::kSlots, kHalf = kSide / 2;
  // Only AVX-512 zips whole wide vectors in one instruction.
  if (kVectorBytes < 64 || rows < kSide || columns < kSide)
    return transpose(from, from_stride, rows, columns, to, to_stride);
  const int across = (columns + kSide - 1) / kSide, down = (rows + kSide - 1) / kSide;
  // The inner loop follows the longer side's rows, which are the caller's and may be far away.
  const bool reads_along = from_stride >= to_stride || columns <= rows;
  for (int outer = 0; outer < (reads_along ? down : across); ++outer) {
    for (int inner = 0; inner < (reads_along ? across : down); ++inner) {
      const int r = tk::lesser((reads_along ? outer : inner) * kSide, rows - kSide);
      const int c = tk::lesser((reads_along ? inner : outer) * kSide, columns - kSide);
      typename Ops::Vector square[kSide], next[kSide];
      TK_EACH(i, kSide) square[i] = Ops::load(from + (r + i) * from_stride + c);
      TK_EACH(round, __builtin_ctz(kSide)) {
        TK_EACH(i, kHalf) {
          next[2 * i] = zip<0, kSide>(square[i], square[i + kHalf]);
          next[2 * i + 1] = zip<kHalf, kSide>(square[i], square[i + kHalf]);
        }
        TK_EACH(i, kSide) square[i] = next[i];
      }
      TK_EACH(i, kSide) Ops::store(to + (c + i) * to_stride + r, square[i]);
    }
  }
}

// The bfloat16 instructions of AVX-512 multiply pairs, each pair in the place of one float.
template <class Vector>
TK_FN void add_pair_products(Vector& sum, const Vector& a, const Vector& b) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
}

// The slots of a and then those of b, as bfloat16.
template <class Vector>
TK_FN Vector rounded_in_turn(const Vector& a, const Vector& b) {
  Vector both;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(a), "v"(b));
  return both;
}

// The pairs (a[i], b[i]), as bfloat16.
template <class Vector>
TK_FN Vector rounded_pairs(const Vector& a, const Vector& b) {
  typedef short Halves __attribute__((vector_size(sizeof(Vector))));
  constexpr int kHalves = sizeof(Vector) / 2;
  return Vector(zip<0, kHalves>(Halves(rounded_in_turn(a, a)), Halves(rounded_in_turn(b, b))));
}

}  // namespace tk::cpu::TK_ISA::wide
