// Every kernel for one instruction set. The including file defines TK_ISA, and in that namespace
// kName, kVectorBytes and kRegisters.
#pragma once

#include "lane.h"

namespace tk::cpu::TK_ISA {

template <class Kernel, class Real>
TK_STAGE void run_share(const LaneLaunch& launch, Share& share, Stack& stack) {
  using Wide = Lane<Real, kWideVectors>;
  using Narrow = Lane<Real, 1>;
  // Short sums keep float32 gradients accurate over millions of samples.
  constexpr int kTilesBetweenFolds = 256;
  const auto& args = *static_cast<const typename Kernel::Args*>(launch.args);
  Worker<Real> worker(launch, share, stack);
  for (Index first = share.first, tiles = 1; first < share.last && !worker.interrupted(); ++tiles) {
    const Index left = share.last - first;
    if (left > Narrow::kSlots) {
      Wide lane(worker, first, static_cast<int>(tk::lesser<Index>(left, Wide::kSlots)));
      Kernel::run(lane, args);
    } else {
      Narrow lane(worker, first, static_cast<int>(left));
      Kernel::run(lane, args);
    }
    first += Wide::kSlots;
    if (Kernel::kGradients && tiles % kTilesBetweenFolds == 0) worker.fold_gradients();
  }
  if (Kernel::kGradients) worker.fold_gradients();
}

static void run_lanes(const LaneLaunch& launch, Share& share, Stack& stack) {
  const bool single = launch.dtype == Dtype::kFloat32;
  switch (launch.kernel) {
#define TK_CASE(Kernel)    \
  case LaneKernel::Kernel: \
    return (single ? run_share<Kernel, float> : run_share<Kernel, double>)(launch, share, stack);
    TK_LANE_KERNELS(TK_CASE)
#undef TK_CASE
  }
}

struct SoloTeam {
  Index team, teams;

  TK_FN Index index() const { return team; }
  TK_FN Index count() const { return teams; }
  static TK_FN constexpr int first() { return 0; }
  static TK_FN constexpr int size() { return 1; }
  static TK_FN void sync() {}
};

template <class Kernel, class Real>
TK_STAGE void run_solo(const TeamLaunch& launch, Index index) {
  SoloTeam team{index, launch.teams};
  Kernel::template run<Real>(team, *static_cast<const typename Kernel::Args*>(launch.args));
}

static void run_team(const TeamLaunch& launch, Index index) {
  const bool single = launch.dtype == Dtype::kFloat32;
  switch (launch.kernel) {
#define TK_CASE(Kernel)    \
  case TeamKernel::Kernel: \
    return (single ? run_solo<Kernel, float> : run_solo<Kernel, double>)(launch, index);
    TK_TEAM_KERNELS(TK_CASE)
#undef TK_CASE
  }
}

extern const InstructionSet kInstructionSet;
const InstructionSet kInstructionSet{kName, kWideVectors * kVectorBytes, run_lanes, run_team};

}  // namespace tk::cpu::TK_ISA
