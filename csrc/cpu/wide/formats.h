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

// To the nearest, with ties to even.
TK_FN Bfloat16 rounded(float value) {
  const unsigned bits = __builtin_bit_cast(unsigned, value);
  return static_cast<Bfloat16>(value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

// Writes or adds `count` numbers to a sum, from its number `first` on.
template <class Real>
TK_FN void merge(const Sum& sum, Index first, const Real* __restrict__ from, Index count) {
  if (sizeof(Real) == sizeof(float) && sum.bfloat16) {
    Bfloat16* __restrict__ const to = static_cast<Bfloat16*>(sum.data) + first;
    for (Index i = 0; i < count; ++i) to[i] = rounded(static_cast<float>(from[i]));
    return;
  }
  using Ops = Simd<Real, kVectorBytes>;
  Real* __restrict__ const to = static_cast<Real*>(sum.data) + first;
  Index i = 0;
  for (; i + Ops::kSlots <= count; i += Ops::kSlots)
    Ops::store(to + i, sum.adds ? Ops::load(to + i) + Ops::load(from + i) : Ops::load(from + i));
  for (; i < count; ++i) to[i] = sum.adds ? to[i] + from[i] : from[i];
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
