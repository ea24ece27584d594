// y[q] = Σ W[q, i, j] a[i] b[j] and its vectors' gradients, each as one matrix product whose sums
// are contracted before they leave the registers.
#pragma once

#include "products.h"

namespace tk::cpu::TK_ISA::wide {

template <class Stored>
struct Bilinear : Products<Stored> {
  using Base = Products<Stored>;
  using Base::kDepth, Base::kPerWord, Base::stride, Base::words;
  using typename Base::Matrix, typename Base::Real, typename Base::Sums, typename Base::Vector;

  const Stored* weights;
  Index outputs, a_rows, b_rows;
  const Vector *a, *b;

  // Adds to y the terms whose q * a_rows + i lies from `first` to `last`.
  TK_STAGE void forward(Index first, Index last, Vector* y, Hand hand) const {
    const Matrix matrix{weights, outputs * a_rows, b_rows};
    const int block = even_block(b_rows, kDepth, kPerWord);
    const int down = even_block(a_rows, kMostDepth, kPanelRows);
    Vector* const vectors = Base::template for_pairs<Vector>(hand.stack, words(block) * stride);
    Real* const scalars = Base::template for_pairs<Real>(hand.stack, words(block) * kPanelRows);
    for (Index j = 0; j < b_rows; j += block) {
      const int depth = static_cast<int>(tk::lesser<Index>(block, b_rows - j));
      Sums panel = this->over_rows(b + j * stride, depth, vectors);
      for (Index start = 0; start < a_rows; start += down) {
        for (Index q = first / a_rows; q * a_rows < last; ++q) {
          const Index end = tk::lesser(tk::lesser(start + down, a_rows), last - q * a_rows);
          for (Index i = tk::greater(start, first - q * a_rows), rows; i < end; i += rows) {
            if (hand.listener->interrupted()) return;
            rows = panel_rows(end - i);
            const Stored* const corner = weights + (q * a_rows + i) * b_rows + j;
            Prefetch ahead = Base::next_rows(matrix, corner, depth, panel);
            Base::read_rows(panel, corner, b_rows, rows, depth, scalars);
            panel.run(rows, AddToOutput{a + i * stride, y + q * stride, stride}, ahead);
          }
        }
      }
    }
  }

  // With T[i, j] = Σ_q W[q, i, j] g[q], adds T b to ga and Tᵀ a to gb, for i from `first` to
  // `last`.
  TK_STAGE void backward(Index first, Index last, const Vector* g, Vector* ga, Vector* gb,
                         Hand hand) const {
    const Matrix matrix{weights, outputs, a_rows * b_rows};
    const int block = even_block(outputs, kDepth, kPerWord);
    const int across = even_block(b_rows, Base::kPackedRows, kPanelRows);
    // Short sums take several i at once, so that a panel's rows of b and gb stay in the cache.
    const int down = even_block(last - first, tk::greater(kMostDepth / 2 / words(block), 1));
    const int pitch = Base::packed_stride(across), slice = words(block) * pitch;
    Vector* const vectors = Base::template for_pairs<Vector>(hand.stack, words(block) * stride);
    Real* const packed = take<Real>(hand.stack, down * slice);
    for (Index q = 0; q < outputs; q += block) {
      const int depth = static_cast<int>(tk::lesser<Index>(block, outputs - q));
      Sums panel = this->over_rows(g + q * stride, depth, vectors);
      for (Index j = 0; j < b_rows; j += across) {
        const int columns = static_cast<int>(tk::lesser<Index>(across, b_rows - j));
        for (Index i = first; i < last; i += down) {
          const int count = static_cast<int>(tk::lesser<Index>(down, last - i));
          const Stored* const corner = weights + (q * a_rows + i) * b_rows + j;
          for (int n = 0; n < count; ++n)
            Base::pack_columns(corner + n * b_rows, matrix.columns, columns, depth,
                               packed + n * slice, pitch);
          Prefetch ahead = Base::next_block(matrix, corner, count * b_rows, depth,
                                            (down - 1) * b_rows + columns, panel);
          for (int at = 0, rows; at < columns; at += rows) {
            rows = panel_rows(columns - at);
            const Index b_at = (j + at) * stride;
            for (int n = 0; n < count; ++n) {
              if (hand.listener->interrupted()) return;
              const Index a_at = (i + n) * stride;
              Base::read_packed(panel, packed + n * slice + at, pitch);
              panel.run(rows, AddToGradients{a + a_at, b + b_at, ga + a_at, gb + b_at, stride},
                        ahead);
            }
          }
        }
      }
    }
  }

 private:
  struct AddToOutput {
    const Vector* a;
    Vector* y;
    Index stride;

    template <int kRows, int kVectors>
    TK_FN void operator()(const Vector (&sums)[kRows][kVectors], int first) const {
      Vector total[kVectors];
      TK_EACH(v, kVectors) total[v] = sums[0][v] * a[first + v];
      TK_EACH(r, kRows - 1)
      TK_EACH(v, kVectors) total[v] += sums[r + 1][v] * a[(r + 1) * stride + first + v];
      Vector* const to = y + first;
      TK_EACH(v, kVectors) to[v] += total[v];
    }
  };

  struct AddToGradients {
    const Vector *a, *b;
    Vector *ga, *gb;
    Index stride;

    template <int kRows, int kVectors>
    TK_FN void operator()(const Vector (&sums)[kRows][kVectors], int first) const {
      const AddToGradients at{a + first, b + first, ga + first, gb + first, stride};
      TK_EACH(v, kVectors) {
        const Vector factor = at.a[v];
        Vector total = at.ga[v];
        TK_EACH(r, kRows) {
          total += sums[r][v] * at.b[r * at.stride + v];
          at.gb[r * at.stride + v] += sums[r][v] * factor;
        }
        at.ga[v] = total;
      }
    }
  };
};

}  // namespace tk::cpu::TK_ISA::wide
