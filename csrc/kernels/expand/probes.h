// A few samples that choose the centre and scale of the expansion's variables, and tell whether it
// will be accurate on the batch as a whole. guard.h then tests each sample.
//
// A polynomial's rounding error is about eps times its bound, the sum of its terms' magnitudes.
#pragma once

#include "../pack.h"
#include "guard.h"
#include "monomials.h"
#include "program.h"

namespace tk {

constexpr int kProbes = 32;
constexpr int kMostMembers = 1024;  // of a team

// What an expansion is for.
struct Use {
  View x;  // the samples, or a solve's starts
  Index samples;
  int differentiated;
  // A cotangent or a loss's scale, which multiplies the outputs in sums over the batch; null for 1.
  View factors;
  View times;  // a solve's, as in InitialValueProblem; otherwise null
  Index intervals;
  double tolerance;  // an adaptive solve's relative one
};

TK_FN constexpr Index probe_memory(const Program& program) {
  const Polynomials& forms = program.functions[0].held;
  return Index{kProbes} * (program.result.size + 2 * program.result.columns) +
         greater(kMostMembers, greater(forms.count * forms.columns, program.result.columns));
}

template <class Real, class Team>
struct Probes {
  Team& team;
  const Program& program;
  Monomials monomials;
  const Use& use;
  Real* scaling;
  Real* memory;  // rows of kProbes: the monomials, then each output's sums and bounds; then votes

  // The caller must sync before `choose_scaling`.
  TK_LANE_FN void read_samples() const {
    share(team, program.inputs, kProbes,
          [&](int i, int p) { row(1 + i)[p] = use.x.at<Real>(0, sample(p), i); });
    share(team, kProbes, [&](Index p) { row(0)[p] = 1; });
  }

  TK_LANE_FN void choose_scaling(bool centred) const {
    share(team, program.inputs, [&](Index i) {
      Real probes[kProbes];
      TK_UNROLL for (int p = 0; p < kProbes; ++p) probes[p] = row(1 + i)[p];
      const Real centre = centred ? centre_of(probes) : 0, reach = reach_of(probes, centre);
      const double square = sum_of<double>(kProbes,
                                           [&](int p) TK_LAMBDA {
                                             const double offset = probes[p] - centre;
                                             return offset * offset;
                                           }) /
                            kProbes;
      // A power of two scales exactly. The nearest to the spread keeps the monomials far from
      // overflow, and the guard's bound tight.
      double scale = 1;
      Real inverse_scale = 1;
      for (; 2 * scale * scale < square && scale < 1e30; scale *= 2) inverse_scale /= 2;
      for (; reach > 0 && scale * scale > 2 * square && scale > 1e-30; scale /= 2)
        inverse_scale *= 2;
      TK_UNROLL for (int p = 0; p < kProbes; ++p) row(1 + i)[p] =
          (probes[p] - centre) * inverse_scale;
      scaling_at(kCentre, i) = centre;
      scaling_at(kScale, i) = static_cast<Real>(scale);
      scaling_at(kInverseScale, i) = inverse_scale;
      scaling_at(kRadius, i) = static_cast<Real>(kReach * lesser<double>(reach, kProbes * scale));
    });
    team.sync();
  }

  // Gradients are products of the model's functions of x, so those must not cancel either. The
  // outputs need not show it: a weight of zero or a large bias hides it there.
  TK_LANE_FN bool accept_factors(const double* values) const {
    if (!use.differentiated) return true;
    const Polynomials forms = program.functions[0].held;
    share(team, forms.count, forms.columns, [&](int f, int c) {
      Pack<Real> sums{}, bounds{};
      for (int p = 0; p < kProbes; p += kSlots) {
        Pack<Real> sum{}, bound{};
        for (int m = 0; m < forms.size; ++m) {
          const Pack<Real> term = static_cast<Real>(values[forms.at(f, m, c)]) * load(row(m) + p);
          sum += term;
          bound += size_of(term);
        }
        bounds += bound;
        sums += size_of(sum);
      }
      // The factors pay for one such growth too.
      const Real bound = total<Real>(bounds), growth = bound == 0 ? 1 : bound / total<Real>(sums);
      Real compounded = 1;
      for (int k = 1; k < program.degree; ++k) compounded *= growth;
      votes()[f * forms.columns + c] = compounded <= kFactorGrowth;
    });
    return unanimous(forms.count * forms.columns);
  }

  // Whether little cancels in these coefficients [outputs, monomials].
  TK_LANE_FN bool accept_values(const Real* coefficients) const {
    evaluate(coefficients);
    share(team, program.result.columns,
          [&](Index q) { votes()[q] = little_cancels(sums(q), bounds(q)); });
    return unanimous(program.result.columns);
  }

  // After `accept_values`: the most that one probe adds to a sum over the batch.
  TK_LANE_FN double largest_addend() const {
    if (!use.differentiated) return 0;
    share(team, kProbes, [&](Index p) {
      const Index probe = sample(static_cast<int>(p));
      Real sum = 0;
      for (int q = 0; q < program.result.columns; ++q)
        sum += magnitude(sums(q)[p] * (use.factors.data ? use.factors.at<Real>(0, probe, q) : 1));
      votes()[p] = sum;
    });
    return largest_vote(kProbes);
  }

  // A solve leaves its starts, and may come to rest where everything cancels. So the radius shrinks
  // until rounding at that distance, for the solve's whole length, could not move a state by more
  // than the tolerance or some roundings of the state. False if that leaves the starts outside.
  TK_LANE_FN bool confine_solve(const Real* coefficients) const {
    const auto part = [](int p) { return 1 - Real(p) * (Real(0.7) / kProbes); };
    share(team, program.inputs, kProbes, [&](int i, int p) {
      row(1 + i)[p] = part(p) * scaling_at(kRadius, i) * scaling_at(kInverseScale, i);
    });
    team.sync();
    evaluate(coefficients);
    const double roundings = greater(kSolveRoundings, use.tolerance / kRounding<Real>),
                 span = length();
    int widest = 0;
    for (int q = 0; q < program.result.columns; ++q) {
      const double allowed = roundings * scaling_at(kRadius, q) / kReach;
      while (widest < kProbes && !(span * bounds(q)[widest] <= allowed)) ++widest;
    }
    team.sync();
    share(team, program.inputs, [&](Index i) { scaling_at(kRadius, i) *= part(widest); });
    team.sync();
    return widest < kProbes;
  }

 private:
  static constexpr int kSlots = kWidth<Real>;
  static constexpr double kReach = 4;  // the radius, over the farthest probe's distance
  static constexpr double kSolveRoundings = 1024;
  static constexpr Real kFactorGrowth = 64, kTotalGrowth = 32;
  static constexpr Real kSampleGrowth = 128, kSevereGrowth = 8192;

  TK_FN Real* row(Index index) const { return memory + index * kProbes; }
  TK_FN Real* sums(Index q) const { return row(program.result.size + 2 * q); }
  TK_FN Real* bounds(Index q) const { return sums(q) + kProbes; }
  TK_FN Real* votes() const { return sums(program.result.columns); }
  TK_FN Real& scaling_at(int which, Index i) const { return scaling[which * program.inputs + i]; }
  static TK_FN Pack<Real> size_of(Pack<Real> value) {
    if constexpr (kSlots == 1)
      return magnitude(value);
    else
      return value < -value ? -value : value;
  }

  // Golden-ratio positions, because even ones would see a single column of gridded data.
  TK_FN Index sample(int p) const {
    const double position = p * 0.6180339887498949 + 0.5;
    const double fraction = position - static_cast<int>(position);
    return static_cast<Index>(fraction * static_cast<double>(use.samples));
  }

  // Of the longest solve, which need not be a probe's.
  TK_LANE_FN double length() const {
    Real longest = 0;
    share(team, use.times.sample ? use.samples : 1, [&](Index sample) {
      const double span =
          use.times.at<double>(use.intervals, sample, 0) - use.times.at<double>(0, sample, 0);
      longest = greater(longest, static_cast<Real>(magnitude(span)));
    });
    votes()[team.first()] = longest;
    return largest_vote(use.times.sample ? team.size() : 1);
  }

  TK_LANE_FN Real largest_vote(int count) const {
    team.sync();
    const Real largest = largest_of<Real>(count, [&](int i) TK_LAMBDA { return votes()[i]; });
    team.sync();
    return largest;
  }

  static TK_LANE_FN Real reach_of(const Real* probes, Real centre) {
    return largest_of<Real>(kProbes,
                            [&](int p) TK_LAMBDA { return magnitude(probes[p] - centre); });
  }

  // A state that decays to zero keeps its digits only in variables that are centred there.
  TK_LANE_FN Real centre_of(const Real* probes) const {
    const double sum = sum_of<double>(kProbes, [&](int p) TK_LAMBDA { return probes[p]; });
    const Real mean = static_cast<Real>(sum / kProbes);
    return use.times.data && magnitude(mean) < (kReach + 1) * reach_of(probes, mean) ? 0 : mean;
  }

  TK_LANE_FN bool unanimous(int count) const {
    team.sync();
    bool all = true;
    for (int i = 0; i < count; ++i) all &= votes()[i] != 0;
    team.sync();
    return all;
  }

  TK_LANE_FN void evaluate(const Real* coefficients) const {
    fill_monomials();
    constexpr int kHeld = kSlots == 1 ? 1 : 4;
    const int size = program.result.size;
    share(team, program.result.columns, kProbes / (kHeld * kSlots), [&](int q, int part) {
      if (team.interrupted(size)) return;
      const int first = part * kHeld * kSlots;
      Pack<Real> sum[kHeld] = {}, bound[kHeld] = {};
      for (int m = 0; m < size; ++m) {
        for (int k = 0; k < kHeld; ++k) {
          const Pack<Real> term = coefficients[q * size + m] * load(row(m) + first + k * kSlots);
          sum[k] += term;
          bound[k] += size_of(term);
        }
      }
      for (int k = 0; k < kHeld; ++k) {
        store(sums(q) + first + k * kSlots, sum[k]);
        store(bounds(q) + first + k * kSlots, bound[k]);
      }
    });
    team.sync();
  }

  TK_LANE_FN void fill_monomials() const {
    TK_UNROLL for (int degree = 2; degree <= program.degree; ++degree) {
      share(team, program.count(degree), kProbes / kSlots, [&](int j, int pack) TK_LAMBDA {
        const int m = program.first[degree] + j, p = pack * kSlots;
        store(row(m) + p,
              load(row(monomials.parent(m)) + p) * load(row(1 + monomials.variable(m)) + p));
      });
      team.sync();
    }
  }

  // Some probes always lie near a root, so a quarter of them may cancel, and one severely.
  static TK_FN bool little_cancels(const Real* values, const Real* limits) {
    Real total = 0, total_bound = 0;
    int cancelling = 0, severe = 0;
    for (int p = 0; p < kProbes; ++p) {
      total += magnitude(values[p]);
      total_bound += limits[p];
      cancelling += limits[p] > kSampleGrowth * magnitude(values[p]);
      severe += limits[p] > kSevereGrowth * magnitude(values[p]);
    }
    const double largest = sizeof(Real) == 4 ? 1e28 : 1e280;
    return total_bound <= kTotalGrowth * total && total_bound < largest &&
           4 * cancelling <= kProbes && severe <= 1;
  }
};

}  // namespace tk
