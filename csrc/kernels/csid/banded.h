// Cholesky's method for a block-banded system of `levels` blocks of F unknowns.
#pragma once

#include "mode.h"

namespace tk::csid {

template <class Real, class Team>
struct Banded {
  Team& team;
  // Column j of level i, from the first row of that level down: (band + 1) F numbers. It holds the
  // matrix on entry, and the factor L without its diagonal after `eliminate`.
  Real* columns;
  Real* inverse;  // [levels, F]: 1 / diag(L)
  Real* vector;   // [levels + 2, F]: right side, then solution; zero past the last level
  int rank, band;

  // Rounding can make a singular Gram matrix indefinite. This much of the diagonal is added, which
  // shortens a step a little and moves no fixed point.
  static constexpr Real kDamping = sizeof(Real) == 4 ? 4e-6 : 1e-13;

  TK_FN int height() const { return (band + 1) * rank; }
  TK_FN Real* column(int level, int j) const {
    return columns + (Index(level) * rank + j) * height();
  }

  // Factors one level, given those before it, and carries the forward substitution along.
  TK_LANE_FN void eliminate(int level) const {
    constexpr int width = kWidth<Real>;
    Real* side = vector + Index(level) * rank;
    for (int j = 0; j < rank; ++j) {
      Real* target = column(level, j);
      const int top = j / width * width, packs = (height() - top) / width;
      const Real damping = kDamping * target[j];
      team.sync();
      share(team, packs, [&](Index pack) TK_LAMBDA {
        const int r = top + int(pack) * width;
        Pack<Real> sum = inner(column(level, 0), j, j, r);
        for (int back = 1; back <= lesser(band, level) && back * rank + r < height(); ++back)
          sum += inner(column(level - back, 0) + back * rank, rank, j, r);
        store(target + r, load(target + r) - sum);
      });
      team.sync();
      const Real pivot = target[j] + damping;
      const Real scale = pivot > damping / 2 ? 1 / root(pivot) : 0;  // 0 leaves this unknown alone
      const Real solved = side[j] * scale;
      team.sync();
      share(team, packs, [&](Index pack) TK_LAMBDA {
        const int r = top + int(pack) * width;
        const Pack<Real> row = ramp<Real>() + Real(r);
        const Pack<Real> below = row > Real(j) ? scale * load(target + r) : Pack<Real>{};
        const Pack<Real> rest = load(side + r) - solved * below;
        store(target + r, below);
        store(side + r, row == Real(j) ? Pack<Real>{} + solved : rest);
      });
      if (team.first() == 0) inverse[Index(level) * rank + j] = scale;
      team.sync();
    }
  }

  // Solves with Lᵀ in place.
  TK_LANE_FN void substitute_back(int levels) const {
    constexpr int width = kWidth<Real>;
    team.sync();
    for (int level = levels - 1; level >= 0 && team.first() == 0; --level) {
      Real* side = vector + Index(level) * rank;
      for (int j = rank - 1; j >= 0; --j) {
        Pack<Real> sum{};
        for (int r = height() - width; r + width > j; r -= width)
          sum += load(column(level, j) + r) * load(side + r);
        side[j] = (side[j] - total<Real>(sum)) * inverse[Index(level) * rank + j];
      }
    }
    team.sync();
  }

 private:
  // Σ_k L[j, k] L[r.., k] over `count` columns, in four sums that hide the adder's latency.
  TK_FN Pack<Real> inner(const Real* first, int count, int j, int r) const {
    const int stride = height();
    Pack<Real> sum[4] = {};
    int k = 0;
    for (; k + 4 <= count; k += 4, first += 4 * stride) {
      TK_UNROLL for (int u = 0; u < 4; ++u) {
        sum[u] += first[u * stride + j] * load(first + u * stride + r);
      }
    }
    for (; k < count; ++k, first += stride) sum[0] += first[j] * load(first + r);
    return (sum[0] + sum[1]) + (sum[2] + sum[3]);
  }
};

}  // namespace tk::csid
