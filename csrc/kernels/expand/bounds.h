// Works out the bound on an expansion's rounding error, against which guard.h tests each sample.
//
// By the Cauchy-Schwarz inequality, the terms c m(x) of degree k have magnitudes that add up to at
// most N |x|^k, where N² = Σ c² / (the number of orders of m's variables). The terms of their
// gradient add up to at most k N |x|^(k - 1), if the inputs have equal scales.
#pragma once

#include "guard.h"
#include "monomials.h"
#include "program.h"

namespace tk {

TK_FN constexpr Index bounds_memory(const Program& program) {
  return 3 * Index{program.result.size} +
         Index{program.result.columns + 1} * (program.degree + 1) * kBounded;
}

template <class Real, class Team>
struct Bounds {
  Team& team;
  const Program& program;
  Monomials monomials;
  const Real* scaling;
  Real* memory;  // three numbers for each monomial, then N² [outputs + 1, degree + 1, kBounded]

  // Writes the blocks kErrorBound and kErrorShares, for coefficients [outputs, monomials].
  TK_LANE_FN void write(const Real* coefficients, double largest_probe, Real* bound,
                        Real* shares) const {
    const int outputs = program.result.columns, degrees = program.degree + 1;
    describe_monomials();
    TK_UNROLL for (int k = 0; k < degrees; ++k) share(team, outputs, [&](Index q) TK_LAMBDA {
      const int first = program.first[k];
      const Real* terms = coefficients + q * program.result.size + first;
      const Real *weight = weights() + first, *gain = gains() + first;
      const int count = program.count(k);
      const auto square = [&](int m) TK_LAMBDA { return weight[m] * terms[m] * terms[m]; };
      norm(q, k, kValues) = sum_of<Real>(count, square);
      // Differentiating takes these terms one degree down. The constant's zero fills the top.
      norm(q, k ? k - 1 : program.degree, kGradient) =
          k * sum_of<Real>(count, [&](int m) TK_LAMBDA {
            return terms[m] * gain[m] * terms[m] * weight[m];
          });
    });
    team.sync();
    TK_UNROLL for (int k = 0; k < degrees; ++k) share(team, kBounded, [&](int what) TK_LAMBDA {
      const Real total = sum_of<Real>(outputs, [&](int q) { return norm(q, k, what); });
      const Real least = roundings(k) * static_cast<Real>(kRounding<Real> / kGuardedError<Real>);
      norm(outputs, k, what) = total;
      bound[kBoundTerms + k * kBounded + what] = least * least * total + kLeastSquare<Real>;
    });
    team.sync();
    share(team, outputs, kBounded, [&](int q, int what) {
      Real most = 0;
      for (int k = 0; k < degrees; ++k)
        if (norm(q, k, what) != 0) most = greater(norm(q, k, what) / norm(outputs, k, what), most);
      shares[q * kBounded + what] = root(most);
    });
    if (team.first() != 0) return;
    bound[kLargestProbe] = static_cast<Real>(largest_probe * largest_probe);
    bound[kFarthest] = static_cast<Real>(Index{1} << lesser(160 / program.degree, 62));
  }

 private:
  // For each monomial: the power of its first variable, one over its number of orders, and the sum
  // over its variables of their squared inverse scales.
  TK_FN Real* powers() const { return memory; }
  TK_FN Real* weights() const { return memory + program.result.size; }
  TK_FN Real* gains() const { return weights() + program.result.size; }
  TK_FN Real& norm(Index q, int k, int what) const {
    return gains()[program.result.size + (q * (program.degree + 1) + k) * kBounded + what];
  }

  // A term is rounded a few times, and is then part of every partial sum until the terms of lower
  // degree have cancelled it. This is about three standard deviations where all have one sign.
  TK_FN Real roundings(int degree) const {
    return 3 + Real(0.7) * root(static_cast<Real>(program.first[degree + 1]));
  }

  TK_LANE_FN void describe_monomials() const {
    if (team.first() == 0) powers()[0] = gains()[0] = 0, weights()[0] = 1;
    team.sync();
    TK_UNROLL for (int degree = 1; degree <= program.degree; ++degree) {
      const Real part = Real(1) / static_cast<Real>(degree);
      share(team, program.count(degree), [&](Index j) TK_LAMBDA {
        const Index m = program.first[degree] + j;
        const int variable = monomials.variable(m), parent = monomials.parent(m);
        const Real inverse_scale = scaling[kInverseScale * program.inputs + variable];
        const Real power = monomials.variable(parent) == variable ? powers()[parent] + 1 : 1;
        const Real weight = weights()[parent], gain = gains()[parent];
        powers()[m] = power;
        weights()[m] = weight * power * part;
        gains()[m] = gain + inverse_scale * inverse_scale + kLeastSquare<Real>;
      });
      team.sync();
    }
  }
};

}  // namespace tk
