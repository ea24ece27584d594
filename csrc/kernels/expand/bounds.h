// Works out the bound on an expansion's rounding error, against which guard.h tests each sample.
//
// By the Cauchy-Schwarz inequality, the terms c m(x) of degree k have magnitudes that add up to at
// most N |x|^k, where N² = Σ c² / (the number of orders of m's variables). The terms of their
// gradient add up to at most k N |x|^(k - 1), if the inputs have equal scales.
#pragma once

#include "../team.h"
#include "guard.h"
#include "program.h"

namespace tk {

TK_FN Index bounds_memory(const Program& program) {
  return 3 * Index{program.result.size} +
         Index{program.result.columns + 1} * (program.degree + 1) * kBounded;
}

template <class Real, class Team>
struct Bounds {
  Team& team;
  const Program& program;
  const Real* scaling;
  double* memory;  // three numbers for each monomial, then N² [outputs + 1, degree + 1, kBounded]

  // Writes the blocks kErrorBound and kErrorShares, for coefficients [outputs, monomials].
  TK_LANE_FN void write(const Real* coefficients, double largest_probe, Real* bound,
                        Real* shares) const {
    const int outputs = program.result.columns, degrees = program.degree + 1;
    describe_monomials();
    share(team, outputs, degrees, [&](int q, int k) {
      const int first = monomial_count(program.inputs, k - 1);
      const Real* terms = coefficients + Index{q} * program.result.size + first;
      const double *weight = weights() + first, *gain = gains() + first;
      const int count = homogeneous_count(program.inputs, k);
      const auto square = [&](int m) TK_LAMBDA { return weight[m] * terms[m] * terms[m]; };
      norm(q, k, kValues) = sum_of<double>(count, square);
      // Differentiating takes these terms one degree down. The constant's zero fills the top.
      norm(q, k ? k - 1 : program.degree, kGradient) =
          k * sum_of<double>(count, [&](int m) TK_LAMBDA { return square(m) * gain[m]; });
    });
    team.sync();
    share(team, degrees, kBounded, [&](int k, int what) {
      const double total = sum_of<double>(outputs, [&](int q) { return norm(q, k, what); });
      const double least = roundings(k) * kRounding<Real> / kGuardedError<Real>;
      norm(outputs, k, what) = total;
      bound[kBoundTerms + k * kBounded + what] =
          static_cast<Real>(least * least * total) + kLeastSquare<Real>;
    });
    team.sync();
    share(team, outputs, kBounded, [&](int q, int what) {
      double most = 0;
      for (int k = 0; k < degrees; ++k)
        if (norm(q, k, what) != 0) most = greater(norm(q, k, what) / norm(outputs, k, what), most);
      shares[q * kBounded + what] = static_cast<Real>(root(most));
    });
    if (team.first() != 0) return;
    bound[kLargestProbe] = static_cast<Real>(largest_probe * largest_probe);
    bound[kFarthest] = static_cast<Real>(Index{1} << lesser(160 / program.degree, 62));
  }

 private:
  // For each monomial: the power of its first variable, one over its number of orders, and the sum
  // over its variables of their squared inverse scales.
  TK_FN double* powers() const { return memory; }
  TK_FN double* weights() const { return memory + program.result.size; }
  TK_FN double* gains() const { return weights() + program.result.size; }
  TK_FN double& norm(Index q, int k, int what) const {
    return gains()[program.result.size + (q * (program.degree + 1) + k) * kBounded + what];
  }

  // A term is rounded a few times, and is then part of every partial sum until the terms of lower
  // degree have cancelled it. This is about three standard deviations where all have one sign.
  TK_FN double roundings(int degree) const {
    return 3 + 0.7 * root(static_cast<double>(monomial_count(program.inputs, degree)));
  }

  TK_LANE_FN void describe_monomials() const {
    if (team.first() == 0) powers()[0] = gains()[0] = 0, weights()[0] = 1;
    team.sync();
    for (int degree = 1, end = 1; degree <= program.degree; ++degree) {
      const int parents_end = end;
      for (int i = 0; i < program.inputs; ++i) {
        const int count = homogeneous_count(program.inputs - i, degree - 1);
        const int repeating = degree > 1 ? homogeneous_count(program.inputs - i, degree - 2) : 0;
        const double inverse_scale = scaling[kInverseScale * program.inputs + i];
        const double part = 1.0 / degree;
        share(team, count, [&](Index j) {
          const Index parent = parents_end - count + j, m = end + j;
          powers()[m] = j < repeating ? powers()[parent] + 1 : 1;
          weights()[m] = weights()[parent] * powers()[m] * part;
          gains()[m] = gains()[parent] + inverse_scale * inverse_scale;
        });
        end += count;
      }
      team.sync();
    }
  }
};

}  // namespace tk
