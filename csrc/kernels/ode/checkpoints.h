// Reverses any number of steps in a fixed amount of memory.
//
// Level 0 of the tape holds the states before the latest `recent` steps. Each level l above it
// holds the latest `radix` of those whose index is a multiple of recent * radix^(l - 1). When level
// 0 runs out, the steps are replayed from the nearest state above it. So each step is taken at most
// once for each level, and each level covers `radix` times as many steps as the one below.
#pragma once

#include "../lane.h"

namespace tk {

// Reversing a step may need only the first of the rows that taking it does. Level 0 keeps those.
struct StateRows {
  int to_reverse, to_advance;
};

struct Checkpoints {
  unsigned recent, radix;
  int levels;
  Index spare_rows;  // after the checkpoints, for the kernel's own use

  // Where a slot of a level above 0 starts.
  TK_FN constexpr Index place(const StateRows& state, int level, unsigned slot) const {
    return Index{recent} * state.to_reverse + (Index{level - 1} * radix + slot) * state.to_advance;
  }
  TK_FN constexpr Index rows(const StateRows& state) const { return place(state, levels, 0); }
};

// A launch on a GPU must end soon, so a long solve is cut into legs: the steps from `first` up to
// `last`. On the CPU one leg is the whole solve.
struct Leg {
  Index first, last;
};

enum class Sweep { kGoOn, kTurn, kAbandon };

// `advance(i)` takes `state` through step i and says what follows. `reverse(i)` is called for each
// step from the last to the first, with `state` as it was before that step. Returns whether it was.
template <class Lane, class Value, class Advance, class Reverse>
TK_LANE_FN bool reverse_steps(Lane& lane, const Checkpoints& tape, Value* state,
                              const StateRows& rows, Index most_steps, Advance advance,
                              Reverse reverse) {
  const unsigned recent = tape.recent, radix = tape.radix;
  const auto keep = [&](unsigned step) TK_LAMBDA {
    unsigned slot = step % recent;
    TK_UNROLL for (int i = 0; i < rows.to_reverse; ++i)
        lane.tape(Index{slot} * rows.to_reverse + i) = state[i];
    for (int level = 1; level < tape.levels && slot == 0; ++level) {
      slot = (step /= level == 1 ? recent : radix) % radix;
      TK_UNROLL for (int i = 0; i < rows.to_advance; ++i)
          lane.tape(tape.place(rows, level, slot) + i) = state[i];
    }
  };
  unsigned step = 0;
  for (Index left = most_steps; left > 0;) {
    for (keep(step); step + 1 < left; keep(++step)) {
      const Sweep next = advance(step);
      if (next == Sweep::kAbandon || lane.interrupted()) return false;
      if (next == Sweep::kTurn) break;
    }
    const unsigned first = step - step % recent;
    for (++step; step > first;) {
      if (lane.interrupted()) return false;
      const Index kept = Index{--step - first} * rows.to_reverse;
      TK_UNROLL for (int i = rows.to_reverse - 1; i >= 0; --i) state[i] = lane.tape(kept + i);
      reverse(step);
      if constexpr (Lane::kScarceRows) lane.count_step();
    }
    if ((left = first) == 0) break;
    int level = 1;
    unsigned span = recent;
    for (; first / span % radix == 0; span *= radix) ++level;
    step = first - span;
    TK_UNROLL for (int i = 0; i < rows.to_advance; ++i) state[i] =
        lane.tape(tape.place(rows, level, step / span % radix) + i);
  }
  return true;
}

}  // namespace tk
