// A few samples that place the expansion's frame, and test its accuracy there.
#pragma once

#include "../pack.h"
#include "../team.h"
#include "program.h"

namespace tk {

constexpr int kProbes = 32;

template <class Real, class Team>
struct Probes {
  Team& team;
  const Program& program;
  Real* monomials;  // [monomials + 2 * outputs, kProbes]: then each output's sums and bounds

  TK_LANE_FN void place_frame(const View& x, Index samples, bool centred, Real* frame) const {
    const int inputs = program.inputs;
    share(team, kProbes, inputs, [&](int p, int i) {
      // Golden-ratio positions, because even ones would see a single column of gridded data.
      const double position = p * 0.6180339887498949 + 0.5;
      const double fraction = position - static_cast<int>(position);
      row(1 + i)[p] = x.at<Real>(0, static_cast<Index>(fraction * static_cast<double>(samples)), i);
    });
    team.sync();
    share(team, inputs, [&](Index i) {
      Real* const probes = row(1 + i);
      double sum = 0, reach = 0, scale = 1;
      for (int p = 0; centred && p < kProbes; ++p) sum += probes[p];
      const Real centre = static_cast<Real>(sum / kProbes);
      for (int p = 0; p < kProbes; ++p)
        reach = greater(reach, magnitude(static_cast<double>(probes[p]) - centre));
      // A power of two scales exactly, and keeps the monomials far from overflow.
      while (scale < reach && scale < 1e30) scale *= 2;
      while (reach > 0 && scale > 2 * reach && scale > 1e-30) scale /= 2;
      const Real inverse_scale = static_cast<Real>(1 / scale);
      for (int p = 0; p < kProbes; ++p) probes[p] = (probes[p] - centre) * inverse_scale;
      frame[kCentre * inputs + i] = centre;
      frame[kInverseScale * inputs + i] = inverse_scale;
      frame[kRadius * inputs + i] = static_cast<Real>(kReach * lesser(reach, scale));
    });
    team.sync();
  }

  // Whether little cancels in these coefficients [outputs, monomials], in the frame last placed.
  TK_LANE_FN bool accept(const Real* coefficients) const {
    const int outputs = program.result.columns, size = program.result.size;
    fill_monomials();
    constexpr int kHeld = kSlots == 1 ? 1 : 4;
    share(team, outputs, kProbes / (kHeld * kSlots), [&](int q, int part) {
      const int first = part * kHeld * kSlots;
      Pack<Real> sums[kHeld] = {}, bounds[kHeld] = {};
      for (int m = 0; m < size; ++m) {
        for (int k = 0; k < kHeld; ++k) {
          const Pack<Real> term = coefficients[q * size + m] * load(row(m) + first + k * kSlots);
          sums[k] += term;
          bounds[k] += term < -term ? -term : term;
        }
      }
      for (int k = 0; k < kHeld; ++k) {
        store(row(size + 2 * q) + first + k * kSlots, sums[k]);
        store(row(size + 2 * q + 1) + first + k * kSlots, bounds[k]);
      }
    });
    team.sync();
    share(team, outputs, [&](Index q) {
      Real* const sums = row(size + 2 * q);
      sums[0] = little_cancels(sums, sums + kProbes);
    });
    team.sync();
    bool accurate = true;
    for (int q = 0; q < outputs; ++q) accurate &= row(size + 2 * q)[0] != 0;
    team.sync();
    return accurate;
  }

 private:
  static constexpr int kSlots = kWidth<Real>;
  static constexpr double kReach = 4;  // the radius, over the farthest probe's distance
  static constexpr Real kTotalGrowth = 32, kSampleGrowth = 128;

  TK_FN Real* row(Index index) const { return monomials + index * kProbes; }

  TK_LANE_FN void fill_monomials() const {
    share(team, kProbes, [&](Index p) { monomials[p] = 1; });
    for (int degree = 1, end = 1 + program.inputs; degree < program.degree; ++degree) {
      const int parents_end = end;
      for (int i = 0; i < program.inputs; ++i) {
        const int count = homogeneous_count(program.inputs - i, degree);
        share(team, count, kProbes / kSlots, [&](int m, int pack) {
          const int p = pack * kSlots;
          store(row(end + m) + p, load(row(parents_end - count + m) + p) * load(row(1 + i) + p));
        });
        end += count;
      }
      team.sync();
    }
    team.sync();
  }

  // Some probes always lie near a root, so a quarter of them may cancel.
  static TK_FN bool little_cancels(const Real* sums, const Real* bounds) {
    Real total = 0, total_bound = 0;
    int cancelling = 0;
    for (int p = 0; p < kProbes; ++p) {
      total += magnitude(sums[p]);
      total_bound += bounds[p];
      cancelling += bounds[p] > kSampleGrowth * magnitude(sums[p]);
    }
    const double largest = sizeof(Real) == 4 ? 1e28 : 1e280;
    return total_bound <= kTotalGrowth * total && total_bound < largest &&
           4 * cancelling <= kProbes;
  }
};

}  // namespace tk
