// A loss that is quadratic in a polynomial's coefficients c, as a squared error over fixed samples
// is. With δ = c - anchor it is value + Σ δ (slope + δ curvature), whatever the number of samples.
#pragma once

#include "team.h"

namespace tk {

struct Quadratic {
  const void *anchor, *slope;  // [outputs, monomials]
  const void* curvature;       // [monomials, monomials], symmetric
  const void* value;
};

struct QuadraticLoss {
  struct Args {
    Quadratic form;
    const void* coefficients;
    int outputs, monomials;
    void* scratch;  // [2, outputs, monomials]
    void *gradient, *loss;
  };

  template <class Real, class Team>
  static TK_LANE_FN void run(Team& team, const Args& args) {
    const auto reals = [](const void* memory) { return static_cast<const Real*>(memory); };
    const int size = args.monomials, count = args.outputs * size;
    Real *delta = static_cast<Real*>(args.scratch), *terms = delta + count;
    share(team, count,
          [&](Index i) { delta[i] = reals(args.coefficients)[i] - reals(args.form.anchor)[i]; });
    team.sync();
    share(team, size, args.outputs, [&](int m, int q) {
      const Real *row = reals(args.form.curvature) + Index{m} * size, *own = delta + q * size;
      const Real bend = dot(row, own, size);
      const Real slope = reals(args.form.slope)[q * size + m];
      static_cast<Real*>(args.gradient)[q * size + m] = slope + 2 * bend;
      terms[q * size + m] = own[m] * (slope + bend);
    });
    team.sync();
    if (team.first() != 0) return;
    const Real loss =
        *reals(args.form.value) + sum_of<Real>(count, [&](int i) { return terms[i]; });
    *static_cast<Real*>(args.loss) = magnitude(loss);  // rounding can take an exact fit below zero
  }
};

}  // namespace tk
