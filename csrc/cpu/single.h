// Matrix products for a lane that holds one sample, whose vectors run along the matrix instead.
// The matrix is row-major, with at least one vector of columns.
#pragma once

#include "tile.h"

namespace tk::cpu::TK_ISA {

template <class Real>
struct SingleSample {
  using Ops = Simd<Real, kVectorBytes>;
  using Vector = typename Ops::Vector;
  using Value = Tile<Real, 1>;
  static constexpr int kSlots = Ops::kSlots;

  const Real* matrix;
  int rows, columns;

  // out = W in + b. `packed` has room for the columns and one vector more.
  TK_STAGE void apply(const Real* bias, const Value* in, Real* packed, Value* out) const {
    // The last vector ends with the row, and has zeros where it overlaps the one before.
    const int whole = (columns - 1) / kSlots * kSlots, overlap = whole + kSlots - columns;
    for (int c = 0; c < whole; ++c) packed[c] = in[c].slots()[0];
    Ops::store(packed + whole, Vector{});
    for (int c = whole; c < columns; ++c) packed[c + overlap] = in[c].slots()[0];
    int r = 0;
    for (; r + 4 <= rows; r += 4) dot_rows<4>(r, bias, packed, whole, out);
    for (; r < rows; ++r) dot_rows<1>(r, bias, packed, whole, out);
  }

  // out = Wᵀ g, or out += Wᵀ g. `packed` has room for the columns.
  template <bool kAdds>
  TK_STAGE void apply_transposed(const Value* g, Real* packed, Value* out) const {
    int c = 0;
    for (; c + 4 * kSlots <= columns; c += 4 * kSlots) sum_columns<4>(c, g, packed);
    for (; c < columns; c += kSlots) sum_columns<1>(tk::lesser(c, columns - kSlots), g, packed);
    // The other slots' cotangents stay zero, since weight gradients sum over them.
    for (c = 0; c < columns; ++c)
      out[c].part[0] = kAdds ? out[c].part[0] + Vector{packed[c]} : Vector{packed[c]};
  }

 private:
  template <int kRows>
  TK_FN void dot_rows(int first, const Real* bias, const Real* packed, int whole,
                      Value* out) const {
    const Real* row = matrix + Index{first} * columns;
    Vector sums[kRows];
    TK_EACH(r, kRows)
    sums[r] = Ops::load(row + (r + 1) * columns - kSlots) * Ops::load(packed + whole);
    for (int c = 0; c < whole; c += kSlots)
      TK_EACH(r, kRows) sums[r] += Ops::load(row + r * columns + c) * Ops::load(packed + c);
    TK_EACH(r, kRows) out[first + r] = Value(Ops::sum(sums[r]) + (bias ? bias[first + r] : 0));
  }

  template <int kVectors>
  TK_FN void sum_columns(int first, const Value* g, Real* packed) const {
    Vector sums[kVectors] = {};
    for (Index r = 0; r < rows; ++r) {
      const Vector factor = Ops::splat(g[r].slots()[0]);
      TK_EACH(v, kVectors) sums[v] += factor * Ops::load(matrix + r * columns + first + v * kSlots);
    }
    TK_EACH(v, kVectors) Ops::store(packed + first + v * kSlots, sums[v]);
  }
};

}  // namespace tk::cpu::TK_ISA
