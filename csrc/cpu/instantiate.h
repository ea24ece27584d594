// Every kernel for one instruction set. The including file defines TK_ISA, and in that namespace
// kName, kVectorBytes and kRegisters.
#pragma once

#include "lane.h"

namespace tk::cpu::TK_ISA {

template <class Kernel, class Real>
TK_STAGE void run_share(const LaneLaunch& launch, Share& share, Stack& stack) {
  using Wide = Lane<Real, kWideVectors>;
  using Narrow = Lane<Real, 1>;
  static_assert(KernelLane<Wide> && KernelLane<Narrow>);
  const auto& args = *static_cast<const typename Kernel::Args*>(launch.args);
  Worker<Real> worker(launch, share, stack);
  // A small model's time goes on its loops, which a second narrow lane would run again.
  const int most_narrow = (launch.model_cost > 4000 ? 2 : 1) * Narrow::kSlots;
  Index first = share.first;
  while ((first < share.last || worker.set_aside_count) && !share.listener.interrupted()) {
    // Samples that were set aside wait until they fill a lane, or no others are left.
    const bool again = first == share.last || worker.set_aside_count >= Wide::kSlots;
    const Index left = again ? worker.set_aside_count : share.last - first;
    const bool wide = left > most_narrow;
    const int count =
        static_cast<int>(tk::lesser<Index>(left, wide ? Wide::kSlots : Narrow::kSlots));
    const Index* listed = again ? worker.set_aside + (worker.set_aside_count -= count) : nullptr;
    if (wide) {
      Wide lane(worker, first, listed, count);
      Kernel::run(lane, args);
    } else {
      Narrow lane(worker, first, listed, count);
      Kernel::run(lane, args);
    }
    if (!again) first += count;
  }
  if (Kernel::kGradients) worker.finish_gradients();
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
  Listener listener;

  TK_FN Index index() const { return team; }
  TK_FN Index count() const { return teams; }
  static TK_FN constexpr int first() { return 0; }
  static TK_FN constexpr int size() { return 1; }
  static TK_FN void sync() {}
  TK_FN bool interrupted(Index work = 1) { return listener.interrupted(work); }
};

template <class Kernel, class Real>
TK_STAGE void run_solo(const TeamLaunch& launch, Index index, const Listener& listener) {
  SoloTeam team{index, launch.teams, listener};
  Kernel::template run<Real>(team, *static_cast<const typename Kernel::Args*>(launch.args));
}

static void run_team(const TeamLaunch& launch, Index index, const Listener& listener) {
  const bool single = launch.dtype == Dtype::kFloat32;
  switch (launch.kernel) {
#define TK_CASE(Kernel)    \
  case TeamKernel::Kernel: \
    return (single ? run_solo<Kernel, float> : run_solo<Kernel, double>)(launch, index, listener);
    TK_TEAM_KERNELS(TK_CASE)
#undef TK_CASE
  }
}

// Nothing but independent multiply-adds, to measure the machine's peak.
template <class Real>
TK_STAGE double multiply_add_in(Index rounds) {
  using Ops = Simd<Real, kVectorBytes>;
  constexpr int kChains = tk::lesser(kRegisters - 4, 16);  // TK_EACH unrolls no more
  volatile Real opaque = Real(0.5);
  const auto half = Ops::splat(opaque);
  typename Ops::Vector chains[kChains];
  TK_EACH(i, kChains) chains[i] = Ops::splat(opaque);
  for (Index round = 0; round < rounds; ++round)
    TK_EACH(i, kChains) chains[i] = chains[i] * half + half;
  TK_EACH(i, kChains) opaque = Ops::sum(chains[i]);
  return 2.0 * kChains * Ops::kSlots * static_cast<double>(rounds);
}

static double multiply_add(Dtype dtype, Index rounds) {
  return dtype == Dtype::kFloat32 ? multiply_add_in<float>(rounds)
                                  : multiply_add_in<double>(rounds);
}

extern const InstructionSet kInstructionSet;
const InstructionSet kInstructionSet{kName, kVectorBytes, run_lanes, run_team, multiply_add};

}  // namespace tk::cpu::TK_ISA
