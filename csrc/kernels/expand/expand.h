// The team kernels of the expansion, and the choice of a frame in which it keeps its accuracy.
#pragma once

#include "program.h"

namespace tk {

struct ExpansionArgs {
  Program program;
  const void* weights[kModelBlocks];
  void* frame;  // [kFrameRows, inputs], or null
  int* raised;
  double* values;
};

// Writes the coefficients [outputs, monomials]. Given samples, it first finds them a frame.
//
// Monomials can cancel where the factors do not. So a few samples probe the expansion about the
// origin and, if its terms dwarf their sum, about their mean. If that fails too, the radius is
// negative and every sample goes through the factors.
struct Expand {
  static constexpr int kProbes = 32;
  struct Args {
    ExpansionArgs expansion;
    void* coefficients;
    View x;
    Index samples;
    double* probes;  // [monomials + 2 * outputs, kProbes]
  };

  template <class Real, class Team>
  static TK_LANE_FN void run(Team& team, const Args& args) {
    const ExpansionArgs& shared = args.expansion;
    const Program& program = shared.program;
    Real* frame = static_cast<Real*>(shared.frame);
    const Expansion<Real, Team> expansion{team,  program,       shared.weights,
                                          frame, shared.raised, shared.values};
    expansion.fill_raised();
    bool accurate = false;
    for (int centred = 0; centred < 2 && !accurate; ++centred) {
      if (frame) place_frame(team, args, centred, frame);
      expansion.forward();
      accurate = !frame || keeps_accuracy(team, args, frame);
    }
    if (!accurate && team.first() == 0) frame[kRadius * program.inputs] = -1;
    // After a failure the coefficients are never read, and they may not fit a float.
    Real* coefficients = static_cast<Real*>(args.coefficients);
    share(team, program.result.count * program.result.size, [&](Index i) {
      coefficients[i] = accurate ? static_cast<Real>(shared.values[program.result.offset + i]) : 0;
    });
  }

 private:
  static constexpr double kReach = 4;  // the radius, over the farthest probe's distance
  static constexpr double kTotalGrowth = 32, kSampleGrowth = 128;

  template <class Real>
  static TK_FN double probe(const Args& args, int index, Index input) {
    // Golden-ratio positions, because even ones would see a single column of gridded data.
    const double position = index * 0.6180339887498949 + 0.5;
    const double fraction = position - static_cast<int>(position);
    return args.x.at<Real>(0, static_cast<Index>(fraction * static_cast<double>(args.samples)),
                           input);
  }

  template <class Real, class Team>
  static TK_LANE_FN void place_frame(Team& team, const Args& args, bool centred, Real* frame) {
    const int inputs = args.expansion.program.inputs;
    share(team, inputs, [&](Index i) {
      double sum = 0, reach = 0, scale = 1;
      for (int p = 0; p < kProbes; ++p) sum += probe<Real>(args, p, i);
      const Real centre = centred ? static_cast<Real>(sum / kProbes) : 0;
      for (int p = 0; p < kProbes; ++p)
        reach = greater(reach, magnitude(probe<Real>(args, p, i) - centre));
      // A power of two scales exactly, and keeps the monomials far from overflow.
      while (scale < reach && scale < 1e30) scale *= 2;
      while (reach > 0 && scale > 2 * reach && scale > 1e-30) scale /= 2;
      frame[kCentre * inputs + i] = centre;
      frame[kInverseScale * inputs + i] = static_cast<Real>(1 / scale);
      frame[kRadius * inputs + i] = static_cast<Real>(kReach * lesser(reach, scale));
    });
    team.sync();
  }

  template <class Real, class Team>
  static TK_LANE_FN bool keeps_accuracy(Team& team, const Args& args, const Real* frame) {
    const Program& program = args.expansion.program;
    const Rows& result = program.result;
    double* monomials = args.probes;
    double* sums = monomials + result.size * kProbes;
    double* bounds = sums + result.count * kProbes;
    share(team, kProbes, [&](Index p) {
      monomials[p] = 1;
      for (int i = 0; i < program.inputs; ++i)
        monomials[(1 + i) * kProbes + p] =
            (probe<Real>(args, static_cast<int>(p), i) - frame[kCentre * program.inputs + i]) *
            frame[kInverseScale * program.inputs + i];
    });
    // A member keeps to its own probes, so these loops need no barrier.
    for (int degree = 1, end = 1 + program.inputs; degree < program.degree; ++degree) {
      const int parents_end = end;
      for (int i = 0; i < program.inputs; ++i)
        for (int m = parents_end - homogeneous_count(program.inputs - i, degree); m < parents_end;
             ++m, ++end)
          share(team, kProbes, [&](Index p) {
            monomials[end * kProbes + p] =
                monomials[m * kProbes + p] * monomials[(1 + i) * kProbes + p];
          });
    }
    for (int q = 0; q < result.count; ++q) {
      double* __restrict__ sum = sums + q * kProbes;
      double* __restrict__ bound = bounds + q * kProbes;
      share(team, kProbes, [&](Index p) { sum[p] = bound[p] = 0; });
      for (int m = 0; m < result.size; ++m) {
        const double coefficient = args.expansion.values[result.offset + q * result.size + m];
        const double* __restrict__ monomial = monomials + m * kProbes;
        share(team, kProbes, [&](Index p) {
          const double term = coefficient * monomial[p];
          sum[p] += term;
          bound[p] += magnitude(term);
        });
      }
    }
    team.sync();
    bool accurate = true;
    for (int q = 0; q < result.count; ++q)
      accurate &= little_cancels<Real>(sums + q * kProbes, bounds + q * kProbes);
    team.sync();
    return accurate;
  }

  // Some probes always lie near a root, so a quarter of them may cancel.
  template <class Real>
  static TK_FN bool little_cancels(const double* sums, const double* bounds) {
    double total = 0, total_bound = 0;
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

// Adds the weights' gradients for each of `rows` cotangents of the coefficients, `row_stride`
// apart. Each team has its own `raised`, `values` and `cotangents`.
struct ExpandBackward {
  struct Args {
    ExpansionArgs expansion;
    int expanded_already;
    const void* given;
    Index rows, row_stride;
    double* cotangents;
    void* gradients[kModelBlocks];
  };

  template <class Real, class Team>
  static TK_LANE_FN void run(Team& team, const Args& args) {
    const ExpansionArgs& shared = args.expansion;
    const Program& program = shared.program;
    const Real* frame = static_cast<const Real*>(shared.frame);
    if (frame && frame[kRadius * program.inputs] < 0) return;
    const Index own = team.index();
    const Expansion<Real, Team> expansion{
        team,
        program,
        shared.weights,
        frame,
        shared.raised + own * program.inputs * program.lower_monomials,
        shared.values + own * program.workspace_size};
    if (!args.expanded_already) {
      expansion.fill_raised();
      expansion.forward();
    }
    for (Index r = own; r < args.rows; r += team.count()) {
      void* gradients[kModelBlocks];
      for (int block = 0; block < kModelBlocks; ++block)
        gradients[block] = args.gradients[block]
                               ? static_cast<Real*>(args.gradients[block]) + r * args.row_stride
                               : nullptr;
      expansion.backward(
          static_cast<const Real*>(args.given) + r * program.result.count * program.result.size,
          args.cotangents + own * program.workspace_size, gradients);
    }
  }
};

}  // namespace tk
