// The matrix products and transposes behind a CPU lane's primitives.
#pragma once

#include "tile.h"

#ifdef __clang__
#define TK_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define TK_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, decltype(a < b){__VA_ARGS__})
#endif

namespace tk::cpu::TK_ISA {

// out[r][:] = start + Σ_k scalars[r * row_stride + k * depth_stride] * vectors[k][:], where each
// [:] is kVectors vectors, and `start` is out itself, bias[r] or zero.
template <class Real, int kVectors, bool kAdds>
struct Product {
  using Ops = Simd<Real, kVectorBytes>;
  using Vector = typename Ops::Vector;
  static constexpr int kWidth = kVectors * Ops::kSlots;

  const Real* scalars;
  Index row_stride, depth_stride;
  const Real* vectors;
  int depth;
  const Real* bias;
  Real* out;
  Index out_stride;

  // Blocks of a few rows would wait on the latency of their sums, so the last two are evened out.
  TK_FN void run(int rows) const {
    constexpr int kMost = kVectors == 1 ? 8 : 6;
    int row = 0;
    for (; rows - row >= kMost + 3 || rows - row == kMost; row += kMost) block<kMost>(row);
    if (rows - row > kMost) {
      block<4>(row);
      row += 4;
    }
    last_block<kMost - 1>(row, rows - row);
  }

 private:
  template <int kRows>
  TK_FN void last_block(int row, int rows) const {
    if (rows == kRows) return block<kRows>(row);
    if constexpr (kRows > 1) last_block<kRows - 1>(row, rows);
  }

  template <int kRows>
  TK_FN void block(int row) const {
    constexpr bool kFits = kRows * kVectors + tk::lesser(kRows, kVectors) + 1 <= kRegisters;
    constexpr int kPart = kFits ? kVectors : kVectors / 2;
    for (int column = 0; column < kWidth; column += kPart * Ops::kSlots)
      sum_in_registers<kRows, kPart>(row, column);
  }

  template <int kRows, int kPart>
  TK_FN void sum_in_registers(int row, int column) const {
    Vector sums[kRows][kPart];
    Real* const corner = out + row * out_stride + column;
    TK_EACH(r, kRows) {
      const Vector start = !kAdds && bias ? Ops::splat(bias[row + r]) : Vector{};
      TK_EACH(v, kPart)
      sums[r][v] = kAdds ? Ops::load(corner + r * out_stride + v * Ops::kSlots) : start;
    }
    const Real *scalar = scalars + row * row_stride, *vector = vectors + column;
    for (const Real* end = vector + Index{depth} * kWidth; vector != end;
         vector += kWidth, scalar += depth_stride) {
      // Whichever operand has fewer vectors waits in registers while the other streams by.
      if constexpr (kRows < kPart) {
        Vector factors[kRows];
        TK_EACH(r, kRows) factors[r] = Ops::splat(scalar[r * row_stride]);
        TK_EACH(v, kPart) {
          const Vector loaded = Ops::load(vector + v * Ops::kSlots);
          TK_EACH(r, kRows) sums[r][v] += factors[r] * loaded;
        }
      } else {
        Vector loaded[kPart];
        TK_EACH(v, kPart) loaded[v] = Ops::load(vector + v * Ops::kSlots);
        TK_EACH(r, kRows) {
          const Vector factor = Ops::splat(scalar[r * row_stride]);
          TK_EACH(v, kPart) sums[r][v] += factor * loaded[v];
        }
      }
    }
    TK_EACH(r, kRows)
    TK_EACH(v, kPart) Ops::store(corner + r * out_stride + v * Ops::kSlots, sums[r][v]);
  }
};

// sums[r][c] += left[r] * right[c], with a tile's vectors added up but their slots kept apart.
template <int kRows, class Tile, class Vector>
TK_FN void add_outer_rows(Vector* sums, const Tile* left, const Tile* right, int columns) {
  constexpr int kVectors = sizeof(Tile) / sizeof(Vector);
  Tile held[kRows];
  TK_EACH(r, kRows) held[r] = left[r];
  for (Index c = 0; c < columns; ++c) {
    Vector sum[kRows];
    TK_EACH(r, kRows) sum[r] = sums[r * Index{columns} + c];
    TK_EACH(v, kVectors) {
      const Vector loaded = right[c].part[v];
      TK_EACH(r, kRows) sum[r] += held[r].part[v] * loaded;
    }
    TK_EACH(r, kRows) sums[r * Index{columns} + c] = sum[r];
  }
}

template <class Real>
TK_FN void transpose_square(const Real* from, Index from_stride, Real* to, Index to_stride) {
  using Ops = Simd<Real, 16>;
  using Vector = typename Ops::Vector;
  const Vector a = Ops::load(from), b = Ops::load(from + from_stride);
  if constexpr (Ops::kSlots == 2) {
    Ops::store(to, Vector{a[0], b[0]});
    Ops::store(to + to_stride, Vector{a[1], b[1]});
  } else {
    const Vector c = Ops::load(from + 2 * from_stride), d = Ops::load(from + 3 * from_stride);
    const Vector low = TK_SHUFFLE(a, b, 0, 4, 1, 5), high = TK_SHUFFLE(a, b, 2, 6, 3, 7);
    const Vector next_low = TK_SHUFFLE(c, d, 0, 4, 1, 5), next_high = TK_SHUFFLE(c, d, 2, 6, 3, 7);
    Ops::store(to, TK_SHUFFLE(low, next_low, 0, 1, 4, 5));
    Ops::store(to + to_stride, TK_SHUFFLE(low, next_low, 2, 3, 6, 7));
    Ops::store(to + 2 * to_stride, TK_SHUFFLE(high, next_high, 0, 1, 4, 5));
    Ops::store(to + 3 * to_stride, TK_SHUFFLE(high, next_high, 2, 3, 6, 7));
  }
}

// Transposes a whole matrix of known size, which the compiler does with a few permutations.
template <int kRows, int kColumns, class Real>
TK_FN void transpose_whole(const Real* __restrict__ from, Real* __restrict__ to) {
  if constexpr (kRows > kColumns) {
    _Pragma("omp simd") for (int r = 0; r < kRows; ++r) TK_EACH(c, kColumns) to[c * kRows + r] =
        from[r * kColumns + c];
  } else {
    _Pragma("omp simd") for (int c = 0; c < kColumns; ++c) TK_EACH(r, kRows) to[c * kRows + r] =
        from[r * kColumns + c];
  }
}

// to[c][r] = from[r][c]. A ragged edge is covered by a square that overlaps the one before it.
template <class Real>
TK_FN void transpose(const Real* from, Index from_stride, int rows, int columns, Real* to,
                     Index to_stride) {
  constexpr int kSide = 16 / sizeof(Real);
  if (rows < kSide) {
    for (int r = 0; r < rows; ++r)
      for (int c = 0; c < columns; ++c) to[c * to_stride + r] = from[r * from_stride + c];
  } else if (columns < kSide) {
    for (int c = 0; c < columns; ++c)
      for (int r = 0; r < rows; ++r) to[c * to_stride + r] = from[r * from_stride + c];
  } else {
    for (int next_column = 0; next_column < columns; next_column += kSide) {
      const int c = tk::lesser(next_column, columns - kSide);
      for (int next_row = 0; next_row < rows; next_row += kSide) {
        const int r = tk::lesser(next_row, rows - kSide);
        transpose_square(from + r * from_stride + c, from_stride, to + c * to_stride + r,
                         to_stride);
      }
    }
  }
}

}  // namespace tk::cpu::TK_ISA
