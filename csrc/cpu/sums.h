// One thread's state for one launch: above all, its sums of weight gradients.
//
// A small block's gradient is summed slot by slot, one vector per weight. A large one would not
// stay in the cache that way, so it takes a transpose and a matrix product. Either way a sum moves
// to a double every so many additions, or a float would drift over a long solve.
#pragma once

#include "../engine/launch.h"
#include "tile.h"
#include "worker.h"

namespace tk::cpu::TK_ISA {

template <class Real>
struct Worker {
  using Ops = Simd<Real, kVectorBytes>;
  using Vector = typename Ops::Vector;

  const LaneLaunch& launch;
  Share& share;
  Stack& stack;
  void* tape;
  Vector* spread[kBlocks] = {};
  // Samples to run again. Fewer than a wide lane's wait here when the next lane adds its own.
  Index set_aside[2 * kWideVectors * Ops::kSlots];
  int set_aside_count = 0;

  Worker(const LaneLaunch& launch_, Share& share_, Stack& stack_)
      : launch(launch_), share(share_), stack(stack_) {
    tape = stack.take(launch.tape_rows * kWideVectors * kVectorBytes);
    const Index samples = share.last - share.first;
    const double uses = static_cast<double>(samples) * launch.evaluations;
    // The transpose costs little where there is only a sample or two.
    const Index most_spread = samples > 2 ? kMostSpreadBytes / kVectorBytes : 2048;
    for (int block = 0; block < kBlocks; ++block) {
      if (!share.gradients[block]) continue;
      const Index size = launch.shape->block_size[block], bytes = size * kVectorBytes;
      if (uses > kLongestSum) totals_[block] = static_cast<double*>(stack.take(size * 8));
      const bool rarely_used = launch.shape->expanded && block != kCoefficients;
      if (uses >= 8 * kWideVectors * Ops::kSlots && size <= most_spread && !rarely_used)
        spread[block] = static_cast<Vector*>(__builtin_memset(stack.take(bytes), 0, bytes));
    }
  }

  TK_FN void count_additions(int block, Index count) {
    additions_[block] += count;
    if (additions_[block] >= kLongestSum * launch.shape->block_size[block] && totals_[block])
      move_to_totals(block);
  }

  void finish_gradients() {
    for (int block = 0; block < kBlocks; ++block) {
      if (!spread[block] && !moved_[block]) continue;
      for (Index i = 0; i < launch.shape->block_size[block]; ++i)
        compact(block)[i] = static_cast<Real>(total(block, i));
    }
  }

 private:
  static constexpr Index kMostSpreadBytes = 320 << 10, kLongestSum = 1024;

  TK_FN Real* compact(int block) const { return static_cast<Real*>(share.gradients[block]); }

  TK_FN double total(int block, Index i) const {
    return (moved_[block] ? totals_[block][i] : 0) +
           (spread[block] ? Ops::sum(spread[block][i]) : compact(block)[i]);
  }

  TK_STAGE void move_to_totals(int block) {
    const Index size = launch.shape->block_size[block];
    for (Index i = 0; i < size; ++i) totals_[block][i] = total(block, i);
    spread[block] ? __builtin_memset(spread[block], 0, size * kVectorBytes)
                  : __builtin_memset(compact(block), 0, size * sizeof(Real));
    moved_[block] = true;
    additions_[block] = 0;
  }

  double* totals_[kBlocks] = {};
  bool moved_[kBlocks] = {};
  Index additions_[kBlocks] = {};
};

}  // namespace tk::cpu::TK_ISA
