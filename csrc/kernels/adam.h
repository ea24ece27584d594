// One Adam update, of which each team takes a run of the weights. All its state is in device
// memory, so a CUDA graph can replay it.
#pragma once

#include "team.h"

namespace tk {

struct AdamUpdate {
  // The rows of `vectors` [kVectors, size] and the entries of `scalars`.
  enum Vector : int { kWeights, kMean, kMeanSquare, kBestWeights, kRateScale, kVectors };
  enum Scalar : int { kBestLoss, kBeta1Power, kBeta2Power, kScalars };

  struct Args {
    void* vectors;
    double* scalars;
    const void* gradient;
    const void* loss;  // of the weights before this update
    const double* rate;
    Index size;
    double beta1, beta2, epsilon;
    Index per_team = 0;
    double* next_scalars = nullptr;  // which only a lone team may write over `scalars`
  };

  template <class Real, class Team>
  static TK_LANE_FN void run(Team& team, const Args& args) {
    const Index first = team.index() * args.per_team;
    const Index size = lesser(args.per_team, args.size - first);
    const auto row = [&](Vector vector) {
      return static_cast<Real*>(args.vectors) + vector * args.size + first;
    };
    Real *weights = row(kWeights), *mean = row(kMean), *mean_square = row(kMeanSquare);
    Real *best = row(kBestWeights), *rate_scale = row(kRateScale);
    const Real* gradient = static_cast<const Real*>(args.gradient) + first;
    const double loss = *static_cast<const Real*>(args.loss);
    const double least = args.scalars[kBestLoss];
    const bool improved = loss < least;
    const double power1 = args.scalars[kBeta1Power] * args.beta1;
    const double power2 = args.scalars[kBeta2Power] * args.beta2;
    team.sync();
    if (improved) share(team, size, [&](Index i) { best[i] = weights[i]; });
    const Real rate = static_cast<Real>(*args.rate / (1 - power1));
    const Real correction = static_cast<Real>(1 / root(1 - power2));
    const Real gain1 = static_cast<Real>(1 - args.beta1), gain2 = static_cast<Real>(1 - args.beta2);
    const Real epsilon = static_cast<Real>(args.epsilon);
    share(team, size, [&](Index i) {
      mean[i] += gain1 * (gradient[i] - mean[i]);
      mean_square[i] += gain2 * (gradient[i] * gradient[i] - mean_square[i]);
    });
    share(team, size, [&](Index i) {
      const Real step = rate * mean[i] / (root(mean_square[i]) * correction + epsilon);
      weights[i] -= rate_scale[i] == 0 ? Real(0) : rate_scale[i] * step;
    });
    if (team.index() != 0 || team.first() != 0) return;
    args.next_scalars[kBestLoss] = improved ? loss : least;
    args.next_scalars[kBeta1Power] = power1;
    args.next_scalars[kBeta2Power] = power2;
  }
};

}  // namespace tk
