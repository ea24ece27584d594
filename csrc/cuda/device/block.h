// One block of a lane kernel: its constants, its shared memory, and the work at its start and end.
//
// Shared memory holds the weights, then each warp's stage and gradient sums. Between the start and
// the end, warps never wait for each other.
#pragma once

#include "pack.h"

extern __shared__ __align__(16) unsigned char tk_shared[];

namespace tk::cuda {

// A `Spec` names a Kernel and a Real, and has constexpr functions choices() and tuning().
template <class Spec>
struct Block {
  using Real = typename Spec::Real;

  static TK_FN constexpr Tuning tuning() { return Spec::tuning(); }
  static TK_FN constexpr Shape shape() { return kShape; }
  static TK_FN constexpr Layout layout() { return kLayout; }

  static TK_LANE_FN Matrices matrices(int block) {
    static constexpr Layout table = kLayout;
    return table.matrices[block];
  }

  const LaneCall& call;
  // The shuffle shows the compiler that a warp's threads agree on this, and so stay together.
  const int warp = __shfl_sync(~0u, static_cast<int>(threadIdx.x / kWarp), 0);

  static TK_LANE_FN int member() { return threadIdx.x % kWarp; }
  TK_LANE_FN int parts() const { return tuning().parts == kWhole ? 1 : call.parts; }
  TK_LANE_FN int part() const { return blockIdx.x % parts(); }
  static TK_LANE_FN Index warp_in_grid(int which) { return Index{blockIdx.x} * kWarps + which; }

  static TK_LANE_FN Real* weights() { return reinterpret_cast<Real*>(tk_shared); }
  static TK_LANE_FN Real* stage(int which) { return weights() + kWeights + which * kWarpShare; }
  TK_LANE_FN Real* sums(int which) const {
    if constexpr (tuning().global_sums) {
      return static_cast<Real*>(call.sums) + warp_in_grid(which) * kSums;
    } else {
      return stage(which) + kStage;
    }
  }

  // Copies the weights to shared memory, and clears the sums.
  TK_LANE_FN void begin() const {
    each_weight(
        [&](const Matrices& each, int block, int size, int i, int matrix, int entry) TK_LAMBDA {
          const bool by_output = block != kScaling && block != kErrorBound;
          const int skipped = tuning().parts == kByOutput && by_output ? part() : 0;
          const Real* from = static_cast<const Real*>(call.weights[block]);
          weights()[each.weights + matrix * each.stride + entry] = from[Index{skipped} * size + i];
        });
    TK_ROLLED for (int i = member(); i < kSums / kWidth;
                   i += kWarp) reinterpret_cast<Vector<Real>*>(sums(warp))[i] = Vector<Real>(0);
    __syncthreads();
  }

  // Adds up the warps' sums, in their order, as this block's row of each matrix of partial sums.
  TK_LANE_FN void end() const {
    constexpr int wanted = kShape.wanted;
    __syncthreads();
    const auto write = [&](int block, Index at, int position) TK_LAMBDA {
      Real& partial = static_cast<Real*>(call.partials[block])[at];
      Real sum = 0;
      if (call.first > 0) sum = partial;
      TK_EACH(each, kWarps) sum += sums(each)[position];
      partial = sum;
    };
    each_weight(
        [&](const Matrices& each, int block, int size, int i, int matrix, int entry) TK_LAMBDA {
          if (wanted >> block & 1)
            write(block, Index{blockIdx.x} * size + i, each.sums + matrix * each.size() + entry);
        });
    if (threadIdx.x == 0 && call.partials[kLoss]) write(kLoss, blockIdx.x, 0);
  }

 private:
  static constexpr Shape kShape = part_shape(Spec::choices(), Spec::tuning());
  static constexpr Layout kLayout =
      layout_of(kShape, Spec::tuning(), Spec::Kernel::kGradients, sizeof(Real));
  static constexpr int kWarps = Spec::tuning().warps,
                       kWarpShare = kLayout.warp_share(Spec::tuning());
  static constexpr int kWidth = kVectorBytes / sizeof(Real);
  static constexpr int kWeights = kLayout.weights, kStage = kLayout.stage, kSums = kLayout.sums;

  template <unsigned kCount, class Body>
  static TK_LANE_FN void share(Body body) {
    constexpr unsigned kThreads = kWarps * kWarp, kRest = kCount % kThreads;
    _Pragma("unroll 4") for (unsigned i = 0; i != kCount - kRest; i += kThreads)
        body(i + threadIdx.x);
    if (kRest > 0 && threadIdx.x < kRest) body(kCount - kRest + threadIdx.x);
  }

  // Shares the weights among the threads, in the order of the caller's memory. `body` gets number
  // i of a block of `size`, and which entry of which matrix it is here.
  template <int kBlock = 0, class Body>
  static TK_LANE_FN void each_weight(Body body) {
    constexpr Matrices each = kLayout.matrices[kBlock];
    if constexpr (each.count > 0) {
      constexpr int entries = each.rows * each.columns, size = each.count * entries;
      share<size>([&](unsigned i) TK_LAMBDA {
        body(each, kBlock, size, i, i / entries,
             (each.biased() + i % each.columns) * each.rows + i % entries / each.columns);
      });
      share<each.biased() * each.count * each.rows>([&](unsigned i) TK_LAMBDA {
        body(each, each.bias_block, each.count * each.rows, i, i / each.rows, i % each.rows);
      });
    }
    if constexpr (kBlock + 1 < kBlocks) each_weight<kBlock + 1>(body);
  }
};

}  // namespace tk::cuda
