// Reverses any number of steps in a fixed amount of memory.
//
// Level l of the tape holds the states before the latest `radix` steps whose index is a multiple of
// radix^l. When level 0 runs out, the steps are replayed from the nearest state above it. So
// radix^levels steps take radix * levels states, and each step is taken at most `levels` times.
#pragma once

#include "../lane.h"

namespace tk {

struct Checkpoints {
  int radix, levels;
  Index spare_rows;  // after the checkpoints, for the kernel's own use

  TK_FN constexpr Index rows(Index state_rows) const { return Index{radix} * levels * state_rows; }
};

// `advance(i)` takes `state` through step i and returns whether another step follows. `reverse(i)`
// is called for each step from the last to the first, with `state` as it was before that step.
template <class Lane, class Value, class Advance, class Reverse>
TK_LANE_FN void reverse_steps(Lane& lane, const Checkpoints& tape, Value* state, int rows,
                              Index most_steps, Advance advance, Reverse reverse) {
  const Index radix = tape.radix;
  const auto restore = [&](int level, Index slot) TK_LAMBDA {
    TK_UNROLL for (int i = 0; i < rows; ++i) state[i] =
        lane.tape((level * radix + slot) * rows + i);
  };
  const auto keep = [&](Index step) TK_LAMBDA {
    for (int level = 0; level < tape.levels; ++level, step /= radix) {
      const Index slot = step % radix;
      TK_UNROLL for (int i = 0; i < rows; ++i) lane.tape((level * radix + slot) * rows + i) =
          state[i];
      if (slot != 0) break;
    }
  };
  Index step = 0, target = most_steps - 1;
  while (target >= 0) {
    for (keep(step); step < target && advance(step); keep(++step))
      if (lane.interrupted()) return;
    for (Index slot = step % radix; slot >= 0; --slot, --step) {
      if (lane.interrupted()) return;
      restore(0, slot);
      reverse(step);
      if constexpr (Lane::kScarceRows) lane.count_step();
    }
    target = step;
    if (target < 0) return;
    int level = 1;
    Index span = radix;
    for (; (target + 1) / span % radix == 0; span *= radix) ++level;
    step = target + 1 - span;
    restore(level, step / span % radix);
  }
}

}  // namespace tk
