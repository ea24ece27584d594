// Where each trajectory of an adaptive solve is in time, and which output times a step passes.
#pragma once

#include "stepper.h"

namespace tk {

// A solver's whole state is rows of lane values, so that a round can be checkpointed, replayed, or
// resumed by a later launch. These rows come first. A time since the start takes two rows, which
// add up to it, because one float cannot add a small step to a long run.
enum ClockRow : int { kNextIndex, kNext, kNextLow, kElapsed, kElapsedLow, kClockRows };

template <class Lane>
class Clock {
  using Real = typename Lane::Real;
  using Value = typename Lane::Value;

 public:
  // `last_wanted(sample)` is the index of the last time at which the solution is wanted.
  template <class LastWanted>
  TK_LANE_FN Clock(Lane& lane, const InitialValueProblem& problem, Value* state,
                   LastWanted last_wanted)
      : problem_(problem), state_(state), direction_(1), last_index_(0) {
    zero_rows(end_, 2);
    lane.each_sample([&](int slot, Index sample) TK_LAMBDA {
      if (time(problem.intervals, sample) < time(0, sample)) lane.at(direction_, slot) = -1;
      lane.at(last_index_, slot) = static_cast<Real>(last_wanted(sample));
      set_time(lane, slot, end_, offset(problem.intervals, sample));
    });
  }

  TK_LANE_FN void start(Lane& lane) const {
    zero_rows(state_, kClockRows);
    state_[kNextIndex] = Value(1);
    lane.each_sample([&](int slot, Index sample) TK_LAMBDA {
      set_time(lane, slot, state_ + kNext, offset(lesser<Index>(1, problem_.intervals), sample));
    });
  }

  TK_LANE_FN auto finished() const { return last_index_ < state_[kNextIndex]; }
  TK_LANE_FN const Value& elapsed() const { return state_[kElapsed]; }
  TK_LANE_FN Value remaining() const { return until(end_); }

  // A step stops at the last time or, where inputs are sampled, at the next one.
  TK_LANE_FN Value room(Lane& lane) const {
    TK_SHAPE;
    return shape.sampled_inputs > 0 ? until(state_ + kNext) : remaining();
  }

  // The next step, if it has this size. Its inputs are loaded into `inputs`.
  TK_LANE_FN Step<Value> step(Lane& lane, const Value& size, Value* inputs) const {
    TK_SHAPE;
    Step<Value> step{direction_ * size, Value(0), Value(0), inputs};
    TK_IF(shape.sampled_inputs > 0) {
      zero_rows(inputs, shape.sampled_inputs * kCubicTerms);
      Value length = size;
      lane.each_sample([&](int slot, Index sample) TK_LAMBDA {
        const Index interval = static_cast<Index>(lane.at(state_[kNextIndex], slot)) - 1;
        if (interval >= problem_.intervals) return;
        const double begin = offset(interval, sample), span = offset(interval + 1, sample) - begin;
        if (!(span > 0)) return;
        lane.at(step.start, slot) = static_cast<Real>((elapsed(lane, slot) - begin) / span);
        lane.at(step.length, slot) = static_cast<Real>(lane.at(length, slot) / span);
        TK_UNROLL for (int i = 0; i < shape.sampled_inputs * kCubicTerms; ++i)
            lane.at(inputs[i], slot) = problem_.inputs.at<Real>(interval, sample, i);
      });
    }
    return step;
  }

  // Moves on by `taken`, which is negative where the step was refused. For the times passed it
  // calls `output(index, fraction)`, with an index of -1 in the slots that pass none.
  template <class Output>
  TK_LANE_FN void advance(Lane& lane, const Value& taken, Output output) const {
    TK_SHAPE;
    const Value stop[] = {state_[kNext], state_[kNextLow]};
    const auto arrives = until(stop) <= taken;
    for (Value ahead = until(stop);; ahead = until(state_ + kNext)) {
      auto due = (ahead <= taken) & (state_[kNextIndex] <= last_index_);
      TK_IF(shape.sampled_inputs > 0)
      due = due & (state_[kNext] == stop[0]) & (state_[kNextLow] == stop[1]);
      Value index = choose(due, state_[kNextIndex], Value(-1));
      if (everywhere(index < Value(0))) break;
      state_[kNextIndex] += choose(due, Value(1), Value(0));
      lane.each_sample([&](int slot, Index sample) TK_LAMBDA {
        const Index next = static_cast<Index>(lane.at(state_[kNextIndex], slot));
        set_time(lane, slot, state_ + kNext, offset(lesser(next, problem_.intervals), sample));
      });
      output(index, choose(due & (Value(0) < taken), ahead / taken, Value(0)));
    }
    add_time(state_ + kElapsed, greater(taken, Value(0)));
    // A long step's rounding must not eat into the next interval, which may be short.
    TK_IF(shape.sampled_inputs > 0) {
      TK_UNROLL for (int i = 0; i < 2; ++i) state_[kElapsed + i] =
          choose(arrives, stop[i], state_[kElapsed + i]);
    }
  }

  // The time that a sample has reached, which is never short of one that it has output.
  TK_LANE_FN double reached(Lane& lane, int slot, Index sample) {
    const Index output = static_cast<Index>(lane.at(state_[kNextIndex], slot)) - 1;
    const double beyond = elapsed(lane, slot) - offset(output, sample);
    const bool between = output < problem_.intervals && beyond > 0;
    return time(output, sample) + (between ? lane.at(direction_, slot) * beyond : 0);
  }

  // Whether a sample's times are finite, and all rise or all fall.
  TK_LANE_FN bool in_order(Index sample) const {
    const double whole = time(problem_.intervals, sample) - time(0, sample);
    bool ordered = whole - whole == 0;
    for (Index i = 0; i < problem_.intervals; ++i) {
      const double gap = time(i + 1, sample) - time(i, sample);
      ordered &= (whole < 0 ? -gap : gap) >= 0;
    }
    return ordered;
  }

  TK_LANE_FN double span(Index sample) const { return offset(problem_.intervals, sample); }

 private:
  TK_LANE_FN double time(Index index, Index sample) const {
    return problem_.times.at<double>(index, sample, 0);
  }

  TK_LANE_FN double offset(Index index, Index sample) const {
    return magnitude(time(index, sample) - time(0, sample));
  }

  TK_LANE_FN double elapsed(Lane& lane, int slot) const {
    return static_cast<double>(lane.at(state_[kElapsed], slot)) +
           lane.at(state_[kElapsedLow], slot);
  }

  TK_LANE_FN Value until(const Value* rows) const {
    return greater((rows[0] - state_[kElapsed]) + (rows[1] - state_[kElapsedLow]), Value(0));
  }

  static TK_LANE_FN void set_time(Lane& lane, int slot, Value* rows, double since_start) {
    const Real high = lane.at(rows[0], slot) = static_cast<Real>(since_start);
    lane.at(rows[1], slot) = static_cast<Real>(since_start - high);
  }

  // Knuth's two-sum: what rounding drops from the first row goes to the second.
  static TK_LANE_FN void add_time(Value* rows, const Value& step) {
    const Value sum = rows[0] + step, added = sum - rows[0];
    const Value low = rows[1] + ((rows[0] - (sum - added)) + (step - added));
    rows[0] = sum + low;
    rows[1] = low - (rows[0] - sum);
  }

  const InitialValueProblem& problem_;
  Value* const state_;
  Value direction_, last_index_, end_[2];
};

}  // namespace tk
