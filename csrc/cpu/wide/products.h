// The blocked matrix products behind a wide lane's primitives.
#pragma once

#include "operands.h"

namespace tk::cpu::TK_ISA::wide {

template <class Stored>
struct Products : Operands<Stored> {
  using Base = Operands<Stored>;
  using Base::kPairs, Base::kPerWord, Base::samples, Base::stride, Base::width, Base::words;
  using typename Base::Ops, typename Base::Real, typename Base::Sums, typename Base::Vector;
  static constexpr int kDepth = kMostDepth * kPerWord;

  struct Matrix {
    const Stored* data;
    Index rows, columns;
  };

  // out[r] = Σ_c W[r, c] in[c] + bias[r], for the rows from `first` to `last`.
  TK_STAGE void multiply(const Matrix& matrix, const Stored* bias, Index first, Index last,
                         const Vector* in, Vector* out, Hand hand) const {
    const int block = even_block(matrix.columns, kDepth, kPerWord);
    Vector* const vectors = Base::template for_pairs<Vector>(hand.stack, words(block) * stride);
    Real* const scalars = Base::template for_pairs<Real>(hand.stack, words(block) * kPanelRows);
    for (Index c = 0; c < matrix.columns; c += block) {
      const int depth = static_cast<int>(tk::lesser<Index>(block, matrix.columns - c));
      Sums panel = this->over_rows(in + c * stride, depth, vectors);
      for (Index r = first, rows; r < last; r += rows) {
        if (hand.listener->interrupted()) return;
        rows = panel_rows(last - r);
        const Stored* const weights = matrix.data + r * matrix.columns + c;
        Prefetch ahead = next_rows(matrix, weights, depth, panel);
        Base::read_rows(panel, weights, matrix.columns, rows, depth, scalars);
        Real shifts[kPanelRows] = {};
        for (int i = 0; bias && i < rows; ++i) shifts[i] = widened(bias[r + i]);
        panel.run(rows, Store<Real>{out + r * stride, stride, c > 0, bias ? shifts : nullptr},
                  ahead);
      }
    }
  }

  // out[c] (+)= Σ_r W[r, c] in[r], for the columns from `first` to `last`.
  TK_STAGE void multiply_transposed(const Matrix& matrix, Index first, Index last, const Vector* in,
                                    Vector* out, bool adds, Hand hand) const {
    const int block = even_block(matrix.rows, kDepth, kPerWord);
    const int across = even_block(last - first, Base::kPackedRows, kPanelRows);
    Vector* const vectors = Base::template for_pairs<Vector>(hand.stack, words(block) * stride);
    const int pitch = Base::packed_stride(across);
    Real* const packed = take<Real>(hand.stack, words(block) * pitch);
    for (Index r = 0; r < matrix.rows; r += block) {
      const int depth = static_cast<int>(tk::lesser<Index>(block, matrix.rows - r));
      Sums panel = this->over_rows(in + r * stride, depth, vectors);
      for (Index c = first; c < last; c += across) {
        const int columns = static_cast<int>(tk::lesser<Index>(across, last - c));
        const Stored* const weights = matrix.data + r * matrix.columns + c;
        Base::pack_columns(weights, matrix.columns, columns, depth, packed, pitch);
        Prefetch ahead = next_block(matrix, weights,
                                    c + across < last ? across : block * matrix.columns + first - c,
                                    depth, across, panel);
        for (int i = 0, rows; i < columns; i += rows) {
          if (hand.listener->interrupted()) return;
          rows = panel_rows(columns - i);
          Base::read_packed(panel, packed + i, pitch);
          panel.run(rows, Store<Real>{out + (c + i) * stride, stride, adds || r > 0}, ahead);
        }
      }
    }
  }

  // The rows of left ⊗ right, or those of `left` if there is no `right`.
  struct Factors {
    const Vector *left, *right;
    int right_rows;
  };

  struct Range {
    Index first, last;
  };

  // dW[r, c] (+)= Σ g[r] in[c] over the samples, where dW starts at `offset` in the sum.
  TK_STAGE void sum_outer(const Sum& sum, Index offset, const Matrix& matrix, Range rows,
                          Range columns, const Factors& g, const Vector* in, Hand hand) const {
    constexpr int kSlots = Ops::kSlots;
    const int across = even_block(columns.last - columns.first, 16 * kSlots, 4 * kSlots);
    // An odd stride spreads the rows over the cache's sets.
    const int row_vectors = (across + kSlots - 1) / kSlots | 1, depth = words(samples);
    Vector* const by_sample = take<Vector>(hand.stack, depth * row_vectors);
    Vector* const sums = take<Vector>(hand.stack, kPanelRows * row_vectors);
    Vector* const scalars = take<Vector>(hand.stack, kPanelRows * stride);
    const Index item = sum.bfloat16 ? sizeof(Bfloat16) : sizeof(Real);
    for (Index c = columns.first; c < columns.last; c += across) {
      const int count = static_cast<int>(tk::lesser<Index>(across, columns.last - c));
      Sums panel{nullptr,
                 stride * kSlots,
                 1,
                 by_sample,
                 row_vectors,
                 depth,
                 (count + kSlots - 1) / kSlots};
      transpose_samples(in + c * stride, count, by_sample, row_vectors, hand.stack);
      for (Index r = rows.first, height; r < rows.last; r += height) {
        if (hand.listener->interrupted()) return;
        height = panel_rows(rows.last - r);
        const Index at = offset + r * matrix.columns + c;
        Prefetch ahead;
        if (is_large(matrix))
          ahead = {moved(sum.data, (at + height * matrix.columns) * item), count * item,
                   matrix.columns * item, height, panel.strips()};
        panel.scalars = reinterpret_cast<const Real*>(factor_rows(g, r, height, scalars));
        panel.run(height, Store<Real>{sums, row_vectors, false}, ahead);
        for (int i = 0; i < height; ++i)
          merge(sum, at + i * matrix.columns, reinterpret_cast<const Real*>(sums + i * row_vectors),
                count);
      }
    }
  }

  // A smaller matrix stays in the cache from one lane to the next.
  static TK_FN bool is_large(const Matrix& matrix) {
    return matrix.rows * matrix.columns > 1 << 16;
  }

  // The weights of the panel after the next, which must be in time for a copy too.
  static TK_FN Prefetch next_rows(const Matrix& matrix, const Stored* weights, int depth,
                                  const Sums& panel) {
    if (!is_large(matrix)) return {};
    return {moved(weights, 2 * kPanelRows * matrix.columns * kItem), depth * kItem,
            matrix.columns * kItem, kPanelRows, panel.strips()};
  }

  // The weights that will be packed next, `step` from these.
  static TK_FN Prefetch next_block(const Matrix& matrix, const Stored* weights, Index step,
                                   int depth, Index columns, const Sums& panel) {
    if (!is_large(matrix)) return {};
    return {moved(weights, step * kItem), columns * kItem, matrix.columns * kItem, depth,
            (columns / kPanelRows + 1) * panel.strips()};
  }

 private:
  static constexpr Index kItem = sizeof(Stored);

  static TK_FN const void* moved(const void* memory, Index bytes) {
    return reinterpret_cast<const void*>(reinterpret_cast<__UINTPTR_TYPE__>(memory) + bytes);
  }

  // The rows of g from `first` on, as words: where they are, or else in `room`.
  TK_FN const Vector* factor_rows(const Factors& g, Index first, int count, Vector* room) const {
    if (!g.right) {
      if (!kPairs) return g.left + first * stride;
      for (int i = 0; i < count; ++i) {
        const Vector* const row = g.left + (first + i) * stride;
        this->write_samples([&](int v) TK_LAMBDA { return row[v]; }, room + i * stride);
      }
      return room;
    }
    Index l = first / g.right_rows, r = first % g.right_rows;
    for (int i = 0; i < count; ++i) {
      const Vector *const left = g.left + l * stride, *const right = g.right + r * stride;
      this->write_samples([&](int v) TK_LAMBDA { return left[v] * right[v]; }, room + i * stride);
      if (++r == g.right_rows) ++l, r = 0;
    }
    return room;
  }

  // to[sample][c] = rows[c][sample], in words, with zeros up to a whole vector of columns.
  TK_FN void transpose_samples(const Vector* rows, int count, Vector* to, int to_stride,
                               Stack stack) const {
    constexpr int kSlots = Ops::kSlots;
    if constexpr (kPairs) {
      Vector* const pairs = take<Vector>(stack, count * stride);
      for (Index c = 0; c < count; ++c)
        this->write_samples([&](int v) TK_LAMBDA { return rows[c * stride + v]; },
                            pairs + c * stride);
      rows = pairs;
    }
    if (count % kSlots)
      for (int s = 0; s < words(samples); ++s) to[s * to_stride + count / kSlots] = Vector{};
    transpose_rows(reinterpret_cast<const Real*>(rows), stride * kSlots, count, words(samples),
                   reinterpret_cast<Real*>(to), to_stride * kSlots);
  }
};

}  // namespace tk::cpu::TK_ISA::wide
