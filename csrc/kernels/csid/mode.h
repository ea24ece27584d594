// One mode of a CSID sweep: what the kernels that update it share.
//
// Notation: M samples, O outputs, rank F, and I levels in this mode. The factor A is [I + 1, F];
// its last row is the average of the others, and stands in where the input is missing. A sample at
// position i + t takes (1 - t) A[i] + t A[i + 1]. P is the product of all the modes' rows, and Q
// that of the other modes' rows.
#pragma once

#include "../team.h"
#include "pack.h"

namespace tk::csid {

constexpr int kMaxRank = 256;

// The normal equations of the samples in [i, i + 1): with weights w(1-t) and wt, two [F] sums of
// q ∘ (y V), and with weights w(1-t)², wt(1-t) and wt², three [F, F] sums of q qᵀ. Without
// interpolation there is only the first square.
TK_FN constexpr Index moment_size(int rank, bool interpolate) {
  return Index(2 + (interpolate ? 3 : 1) * rank) * rank;
}

// The row of a factor that one sample takes.
template <class Real>
struct Row {
  const Real *lower, *upper;
  Real t;

  TK_FN Row(const Real* factor, int rank, Real position) {
    const int level = int(position);
    t = position - Real(level);
    lower = factor + Index(level) * rank;
    upper = lower + (t > 0 ? rank : 0);
  }

  // An entry is kept off zero, by far less than rounding error, so that Q = P / a always holds.
  TK_FN Pack<Real> at(int f) const {
    const Pack<Real> below = load(lower + f);
    return (below + t * (load(upper + f) - below)) + Real(sizeof(Real) == 4 ? 1e-15 : 1e-40);
  }
};

}  // namespace tk::csid
