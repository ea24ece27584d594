// The bodies of the three kinds of CUDA kernel. A generated source instantiates one of them.
#pragma once

#include "parts.h"

namespace tk::cuda {

// The grid is persistent: each warp takes every so many tiles of samples until none is left.
template <class Spec, class SomeLane>
TK_LANE_FN void run_tiles(const Block<Spec>& block, SomeLane lane,
                          const typename Spec::Kernel::Args& args) {
  constexpr int kWarps = Spec::tuning().warps;
  const Index stride = Index{gridDim.x / block.parts()} * kWarps * lane.kWarpSamples;
  Index first = (Index{blockIdx.x / block.parts()} * kWarps + block.warp) * lane.kWarpSamples;
  block.begin();
  TK_ROLLED for (; first < block.frame.samples; first += stride) {
    lane.move_to(first);
    Spec::Kernel::run(lane, args);
  }
  if constexpr (Spec::Kernel::kGradients) {
    lane.release_gradients();
    block.end();
  }
}

template <class Spec>
TK_LANE_FN void run_lanes(const LaneFrame& frame, const typename Spec::Kernel::Args& args) {
  const Block<Spec> block{frame};
  if constexpr (Spec::tuning().parts == kByTangents) {
    run_tiles(block, TangentLane<Spec>(block, args.problem.y0), args);
  } else if constexpr (Spec::tuning().parts == kByOutput) {
    run_tiles(block, Lane<Spec>(block), OneOutput<typename Spec::Real>{block.part()}(args));
  } else {
    run_tiles(block, Lane<Spec>(block), args);
  }
}

// A team (see kernels/team.h) is a block.
struct BlockTeam {
  static TK_LANE_FN Index index() { return blockIdx.x; }
  static TK_LANE_FN Index count() { return gridDim.x; }
  static TK_LANE_FN int first() { return threadIdx.x; }
  static TK_FN constexpr int size() { return kTeamThreads; }
  static TK_LANE_FN void sync() { __syncthreads(); }
  static TK_FN bool interrupted(Index = 1) { return false; }
};

template <class Kernel, class Real>
TK_LANE_FN void run_team(const typename Kernel::Args& args) {
  BlockTeam team;
  Kernel::template run<Real>(team, args);
}

// Each warp adds every so many rows, and the first then adds the warps' sums. It takes one double
// of shared memory per thread.
template <class Real>
TK_LANE_FN void sum_columns(const ColumnSums& sums) {
  int which = 0;
  while (blockIdx.x >= sums.matrices[which].last_block) ++which;
  const ColumnSums::Matrix& matrix = sums.matrices[which];
  const Index column = (matrix.last_block - 1 - blockIdx.x) * kWarp + threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp, warps = blockDim.x / kWarp;
  const Index rows = column < matrix.columns ? matrix.rows : 0;
  double sum = 0;
  _Pragma("unroll 8") for (Index row = warp; row < rows; row += warps) sum +=
      static_cast<const Real*>(matrix.values)[row * matrix.columns + column];
  double* by_thread = reinterpret_cast<double*>(tk_shared);
  by_thread[threadIdx.x] = sum;
  __syncthreads();
  if (warp > 0 || column >= matrix.columns) return;
  for (int other = 1; other < warps; ++other) sum += by_thread[other * kWarp + threadIdx.x];
  static_cast<Real*>(matrix.totals)[column] = static_cast<Real>(sum);
}

}  // namespace tk::cuda
