// The bodies of the three kinds of CUDA kernel. A generated source instantiates one of them.
#pragma once

#include "expansion.h"
#include "parts.h"

namespace tk::cuda {

// The grid is persistent: each warp takes every so many tiles of samples until none is left.
template <class Spec, KernelLane SomeLane>
TK_LANE_FN void run_tiles(const Block<Spec>& block, SomeLane lane,
                          const typename Spec::Kernel::Args& args) {
  constexpr int kWarps = Spec::tuning().warps;
  const Index stride = Index{gridDim.x / block.parts()} * kWarps * lane.kWarpSamples;
  const Index warp = Index{blockIdx.x / block.parts()} * kWarps + block.warp;
  Index first = block.call.first + warp * lane.kWarpSamples;
  block.begin();
  TK_ROLLED for (; first < block.call.last; first += stride) {
    lane.move_to(first);
    Spec::Kernel::run(lane, args);
  }
  if constexpr (Spec::Kernel::kGradients) {
    lane.release_gradients();
    block.end();
  }
}

template <class Spec>
TK_LANE_FN void run_lanes(const LaneCall& call, const typename Spec::Kernel::Args& args) {
  const Block<Spec> block{call};
  if constexpr (Spec::tuning().parts == kByTangents) {
    run_tiles(block, TangentLane<Spec>(block, args.problem.y0), args);
  } else if constexpr (Spec::tuning().parts == kByOutput) {
    run_tiles(block, Lane<Spec>(block), OneOutput<Spec>{block}(args));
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

// Of the warps that share some columns, each adds every so many rows, and the first then adds their
// sums. It takes one double of shared memory per thread.
template <class Real>
TK_LANE_FN void sum_columns(const ColumnSums& sums) {
  int which = 0;
  while (blockIdx.x >= sums.matrices[which].last_block) ++which;
  const ColumnSums::Matrix& matrix = sums.matrices[which];
  const unsigned depth = matrix.depth, warp = threadIdx.x / kWarp, level = warp & (depth - 1);
  const Index column = (matrix.last_block - 1 - blockIdx.x) * (blockDim.x / depth) +
                       warp / depth * kWarp + threadIdx.x % kWarp;
  const Index rows = column < matrix.columns ? matrix.rows : 0;
  double sum = 0;
  TK_ROLLED for (Index first = level; first < rows; first += kRowsAtOnce * depth) {
    Real values[kRowsAtOnce];
    TK_EACH(i, kRowsAtOnce) {
      const Index row = first + i * depth;
      values[i] =
          row < rows ? static_cast<const Real*>(matrix.values)[row * matrix.columns + column] : 0;
    }
    TK_EACH(i, kRowsAtOnce) sum += values[i];
  }
  double* by_thread = reinterpret_cast<double*>(tk_shared) + threadIdx.x;
  *by_thread = sum;
  __syncthreads();
  if (level > 0 || column >= matrix.columns) return;
  for (unsigned other = 1; other < depth; ++other) sum += by_thread[other * kWarp];
  static_cast<Real*>(matrix.totals)[column] = static_cast<Real>(sum);
}

}  // namespace tk::cuda
