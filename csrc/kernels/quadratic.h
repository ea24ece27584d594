// A loss that is quadratic in a polynomial's coefficients c, as a squared error over fixed samples
// is. With δ = c - anchor it is value + Σ δ (slope + δ curvature), whatever the number of samples.
#pragma once

#include "pack.h"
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
    void* scratch;  // [2, monomials, padded outputs]
    void *gradient, *loss;
  };

  template <class Real, class Team>
  static TK_LANE_FN void run(Team& team, const Args& args) {
    const auto reals = [](const void* memory) { return static_cast<const Real*>(memory); };
    const int size = args.monomials, width = padded_columns(args.outputs), count = size * width;
    Real *delta = static_cast<Real*>(args.scratch), *terms = delta + count;
    share(team, width, size, [&](int q, int m) {
      const int i = q * size + m;
      delta[m * width + q] =
          q < args.outputs ? reals(args.coefficients)[i] - reals(args.form.anchor)[i] : 0;
    });
    team.sync();
    constexpr int kSlots = kWidth<Real, kColumnStep>, kRows = kSlots == 1 ? 1 : 8;
    share(team, (size + kRows - 1) / kRows, width / kSlots, [&](int block, int pack) {
      const auto row = [&](int r) { return Index{lesser(block * kRows + r, size - 1)}; };
      Pack<Real, kColumnStep> bend[kRows] = {};
      for (Index k = 0; k < size; ++k) {
        const auto change = load<kColumnStep>(delta + k * width + pack * kSlots);
        for (int r = 0; r < kRows; ++r)
          bend[r] += reals(args.form.curvature)[row(r) * size + k] * change;
      }
      for (int r = 0; r < kRows; ++r)
        store<kColumnStep>(terms + row(r) * width + pack * kSlots, bend[r]);
    });
    team.sync();
    share(team, args.outputs, size, [&](int q, int m) {
      const Real slope = reals(args.form.slope)[q * size + m], bend = terms[m * width + q];
      static_cast<Real*>(args.gradient)[q * size + m] = slope + 2 * bend;
      terms[m * width + q] = delta[m * width + q] * (slope + bend);
    });
    team.sync();
    if (team.first() != 0) return;
    const Real loss =
        *reals(args.form.value) + sum_of<Real>(count, [&](int i) { return terms[i]; });
    *static_cast<Real*>(args.loss) = magnitude(loss);  // rounding can take an exact fit below zero
  }
};

}  // namespace tk
