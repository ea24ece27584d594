// The innermost loop of every wide product: a few rows of sums, held in registers.
#pragma once

#include "formats.h"

namespace tk::cpu::TK_ISA::wide {

constexpr int kPanelRows = 6, kStripVectors = kRegisters / 8;

// The rows of the next panel, when this many are left. A panel of one or two rows would wait on
// its loads, so the last two are evened out.
TK_FN int panel_rows(Index left) {
  if (left >= 2 * kPanelRows) return kPanelRows;
  return static_cast<int>(left > kPanelRows ? (left + 1) / 2 : left == 2 ? 1 : left);
}

// Fetches a block of memory that a later panel will need, a few cache lines before each strip.
class Prefetch {
 public:
  Prefetch() = default;
  TK_FN Prefetch(const void* first, Index row_bytes, Index stride_bytes, Index rows, Index strips)
      : row_(reinterpret_cast<__UINTPTR_TYPE__>(first)),
        stride_(stride_bytes),
        rows_(rows),
        row_lines_(static_cast<int>((row_bytes + 2 * kLine - 2) / kLine)),
        quota_(static_cast<int>(rows * row_lines_ / strips + 1)) {}

  TK_FN void step() {
    for (int i = 0; i < quota_ && rows_ > 0; ++i) {
      __builtin_prefetch(reinterpret_cast<const void*>(row_ + line_ * kLine), 0, 2);
      if (++line_ < row_lines_) continue;
      line_ = 0;
      row_ += stride_;
      --rows_;
    }
  }

 private:
  static constexpr Index kLine = 64;
  __UINTPTR_TYPE__ row_ = 0;  // no pointer, as it may run past the array
  Index stride_ = 0, rows_ = 0;
  int row_lines_ = 0, quota_ = 0, line_ = 0;
};

// sums[r][v] = Σ_k scalars[r * row_stride + k * depth_stride] * vectors[k * stride + v]
template <class Real, bool kPairs>
struct Panel {
  using Ops = Simd<Real, kVectorBytes>;
  using Vector = typename Ops::Vector;

  const Real* scalars;
  Index row_stride, depth_stride;
  const Vector* vectors;
  Index stride;
  int depth, width;

  TK_FN int strips() const { return (width + kStripVectors - 1) / kStripVectors; }

  // Calls finish(sums, v) with each strip of sums, which starts at the vector v.
  template <class Finish>
  TK_FN void run(int rows, const Finish& finish, Prefetch& ahead) const {
    if (rows == kPanelRows) return run_rows<kPanelRows>(finish, ahead);
    if (rows == 5) return run_rows<5>(finish, ahead);
    if (rows == 4) return run_rows<4>(finish, ahead);
    return rows == 3 ? run_rows<3>(finish, ahead) : run_rows<1>(finish, ahead);
  }

 private:
  template <int kRows, class Finish>
  TK_STAGE void run_rows(const Finish& finish, Prefetch& ahead) const {
    int v = 0;
    for (; width - v >= kStripVectors; v += kStripVectors) {
      if (kStripVectors > 2 && width - v == kStripVectors + 1) {
        strip<kRows, 2>(v, finish, ahead);
        return strip<kRows, kStripVectors - 1>(v + 2, finish, ahead);
      }
      strip<kRows, kStripVectors>(v, finish, ahead);
    }
    last_strip<kRows, kStripVectors - 1>(v, finish, ahead);
  }

  template <int kRows, int kVectors, class Finish>
  TK_FN void last_strip(int v, const Finish& finish, Prefetch& ahead) const {
    if (width - v == kVectors) return strip<kRows, kVectors>(v, finish, ahead);
    if constexpr (kVectors > 1) last_strip<kRows, kVectors - 1>(v, finish, ahead);
  }

  template <int kRows, int kVectors, class Finish>
  TK_STAGE void strip(int first, const Finish& finish, Prefetch& ahead) const {
    ahead.step();
    Vector sums[kRows][kVectors];
    TK_EACH(r, kRows) TK_EACH(v, kVectors) sums[r][v] = Vector{};
    typedef Real Word __attribute__((may_alias));
    const Word* scalar = scalars;
    const Vector* vector = vectors + first;
    int left = depth;
    do {
      Vector loaded[kVectors];
      TK_EACH(v, kVectors) loaded[v] = vector[v];
      TK_EACH(r, kRows) {
        const Vector factor = Ops::splat(scalar[r * row_stride]);
        TK_EACH(v, kVectors) {
          if constexpr (kPairs) {
            add_pair_products(sums[r][v], factor, loaded[v]);
          } else {
            sums[r][v] += factor * loaded[v];
          }
        }
      }
      scalar += depth_stride;
      vector += stride;
    } while (--left);
    finish(sums, first);
  }
};

// The usual finish: out[r] += sums[r], or else out[r] = sums[r] with or without shifts[r].
template <class Real>
struct Store {
  using Ops = Simd<Real, kVectorBytes>;
  using Vector = typename Ops::Vector;

  Vector* out;
  Index stride;
  bool adds;
  const Real* shifts = nullptr;

  template <int kRows, int kVectors>
  TK_FN void operator()(const Vector (&sums)[kRows][kVectors], int first) const {
    Vector* const corner = out + first;
    const Index step = stride;
    if (adds) {
      TK_EACH(r, kRows) TK_EACH(v, kVectors) corner[r * step + v] += sums[r][v];
    } else if (const Real* const own = shifts) {
      TK_EACH(r, kRows) {
        const Vector shift = Ops::splat(own[r]);
        TK_EACH(v, kVectors) corner[r * step + v] = sums[r][v] + shift;
      }
    } else {
      TK_EACH(r, kRows) TK_EACH(v, kVectors) corner[r * step + v] = sums[r][v];
    }
  }
};

}  // namespace tk::cpu::TK_ISA::wide
