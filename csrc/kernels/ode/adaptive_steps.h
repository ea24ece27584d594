// Steps of an embedded pair, with a step size per trajectory and dense output.
//
// Every slot attempts one step per round. The whole solver state is rows of lane values, so that
// a round can be checkpointed, replayed, or resumed by a later launch.
#pragma once

#include "runge_kutta.h"

namespace tk {

// Not an enum, because a lane holds them as floating-point values.
constexpr int kSolved = 0, kBlewUp = 1, kStiff = 2, kTooManySteps = 3, kRunning = 4;

struct Tolerances {
  double relative, absolute;
  Index max_steps;
};

// The state is these rows, then y, then the slope at y. The time since the start takes two rows,
// because one float cannot add a small step to a long run.
enum ControlRow : int {
  kStatus,
  kNextTime,
  kElapsed,
  kElapsedLow,
  kProposal,
  kOverflows,
  kStiffness,
  kControlRows
};

TK_FN constexpr int adaptive_rows(int states) { return kControlRows + 2 * states; }

template <class Lane>
struct AdaptiveSteps {
  using Real = typename Lane::Real;
  using Value = typename Lane::Value;
  using Rk = RungeKutta<Lane>;

  const Problem& problem;
  const Tolerances& tolerances;

  TK_LANE_FN void start(Lane& lane, Value* state) const {
    TK_SHAPE;
    TK_ROWS(segments, shape.drives * kSegmentTerms);
    Value *y = state + kControlRows, *slope = y + shape.states;
    zero_rows(state, kControlRows);
    lane.load(problem.y0, 0, y, shape.states);
    zero_rows(slope, shape.states);
    state[kNextTime] = Value(1);
    if (problem.intervals == 0) return;
    TK_IF(shape.drives > 0) lane.load(problem.segments, 0, segments, shape.drives * kSegmentTerms);
    Rk::slopes(lane, 0, 1, y, {Value(0), Value(0), Value(0), segments}, slope);
    Value size(0), speed(0);
    TK_UNROLL for (int i = 0; i < shape.states; ++i) {
      const Value allowed = allowed_error(magnitude(y[i]));
      size = greater(size, magnitude(y[i]) / allowed);
      speed = greater(speed, magnitude(slope[i]) / allowed);
    }
    lane.each_sample([&](int slot, Index sample) TK_LAMBDA {
      const double span = offset(problem.intervals, sample);
      const double guess = 0.01 * lane.at(size, slot) / lane.at(speed, slot);
      lane.at(state[kProposal], slot) =
          static_cast<Real>(guess > 1e-30 ? lesser(guess, span) : 1e-6 * span);
      lane.at(state[kStatus], slot) = kRunning;
    });
  }

  // Attempts one step from `state`, leaving its slopes in k and its size in step.h (0 if refused).
  // Calls `output(time, weights)` for the times passed: where time >= 0, the solution at that index
  // is y + Σ weights[j] k[j]. `state` keeps its y until `accept`. Returns whether any slot runs on.
  template <class Output>
  TK_LANE_FN bool attempt(Lane& lane, Index round, Value* state, Value* segments, Step<Value>& step,
                          Value* k, Value* end, Output output) const {
    TK_SHAPE;
    const Value* y = state + kControlRows;
    step.h = step.start = step.length = Value(0);
    step.segments = segments;
    zero_rows(segments, shape.drives * kSegmentTerms);
    lane.each_sample([&](int slot, Index sample)
                         TK_LAMBDA { plan_step(lane, slot, sample, state, segments, step); });
    // An input may jump where a step ends, so the last slope is reused only without inputs.
    copy_rows(k, y + shape.states, shape.states);
    Rk::slopes(lane, shape.drives > 0 ? 0 : 1, shape.tableau.stages + 1, y, step, k);
    Rk::combine(lane, shape.tableau.stages, y, step.h, k, end);

    const Value error = squared_error(lane, y, end, step.h, k);
    const auto accepted = (error <= Value(1)) & (state[kStatus] == Value(kRunning));
    const Value taken = magnitude(step.h);
    step.h = choose(accepted, step.h, Value(0));
    emit(lane, state, choose(accepted, Value(1), Value(0)), step.h, output);
    control(lane, state, taken, error, k);
    bool running = false;
    lane.each_sample([&](int slot, Index sample) TK_LAMBDA {
      running |= update_status(lane, slot, sample, round, magnitude(lane.at(step.h, slot)), state);
    });
    return running;
  }

  static TK_LANE_FN void accept(Lane& lane, Value* state, const Value& h, const Value* k,
                                const Value* end) {
    TK_SHAPE;
    Value *y = state + kControlRows, *slope = y + shape.states;
    const auto moved = h != Value(0);
    TK_UNROLL for (int i = 0; i < shape.states; ++i) {
      y[i] = choose(moved, end[i], y[i]);
      slope[i] = choose(moved, k[shape.tableau.stages * shape.states + i], slope[i]);
    }
  }

  static TK_LANE_FN double elapsed(Lane& lane, int slot, Value* state) {
    return static_cast<double>(lane.at(state[kElapsed], slot)) + lane.at(state[kElapsedLow], slot);
  }

  TK_LANE_FN double time(Index index, Index sample) const {
    return problem.times.at<double>(index, sample, 0);
  }

  TK_LANE_FN double direction(Index sample) const {
    return time(problem.intervals, sample) < time(0, sample) ? -1 : 1;
  }

 private:
  static constexpr double kClockResolution = sizeof(Real) == 4 ? 3e-14 : 2e-15;
  static constexpr Real kSmallest = static_cast<Real>(sizeof(Real) == 4 ? 1e-37 : 1e-300);
  static constexpr int kOverflowCost = 8, kOverflowLimit = 400, kStiffLimit = 1000;

  TK_LANE_FN double offset(Index index, Index sample) const {
    return magnitude(time(index, sample) - time(0, sample));
  }

  TK_LANE_FN Value allowed_error(const Value& size) const {
    return Value(static_cast<Real>(tolerances.absolute) + kSmallest) +
           Value(static_cast<Real>(tolerances.relative)) * size;
  }

  // A step stops at the last time or, where inputs are sampled, at the next one.
  TK_LANE_FN Real room(Lane& lane, int slot, Index sample, Value* state) const {
    TK_SHAPE;
    const Index stop =
        shape.drives > 0 ? static_cast<Index>(lane.at(state[kNextTime], slot)) : problem.intervals;
    return static_cast<Real>(greater(offset(stop, sample) - elapsed(lane, slot, state), 0.0));
  }

  TK_LANE_FN void plan_step(Lane& lane, int slot, Index sample, Value* state, Value* segments,
                            Step<Value>& step) const {
    TK_SHAPE;
    if (lane.at(state[kStatus], slot) != kRunning) return;
    const Real size = lesser(lane.at(state[kProposal], slot), room(lane, slot, sample, state));
    lane.at(step.h, slot) = static_cast<Real>(direction(sample)) * size;
    TK_IF(shape.drives > 0) {
      const Index interval = static_cast<Index>(lane.at(state[kNextTime], slot)) - 1;
      const double begin = offset(interval, sample), span = offset(interval + 1, sample) - begin;
      if (!(span > 0)) return;
      lane.at(step.start, slot) = static_cast<Real>((elapsed(lane, slot, state) - begin) / span);
      lane.at(step.length, slot) = static_cast<Real>(size / span);
      TK_UNROLL for (int i = 0; i < shape.drives * kSegmentTerms; ++i) lane.at(segments[i], slot) =
          problem.segments.at<Real>(interval, sample, i);
    }
  }

  // The mean square of the error estimate over what is allowed; NaN if the step overflowed.
  TK_LANE_FN Value squared_error(Lane& lane, const Value* y, const Value* end, const Value& h,
                                 const Value* k) const {
    TK_SHAPE;
    Value sum(0);
    TK_UNROLL for (int i = 0; i < shape.states; ++i) {
      Value estimate = end[i] * Value(0);
      TK_UNROLL for (int j = 0; j <= shape.tableau.stages; ++j) estimate +=
          Value(static_cast<Real>(shape.tableau.error[j])) * k[j * shape.states + i];
      const Value ratio = h * estimate / allowed_error(greater(magnitude(y[i]), magnitude(end[i])));
      sum += ratio * ratio;
    }
    return sum * Value(Real(1) / static_cast<Real>(shape.states));
  }

  template <class Output>
  TK_LANE_FN void emit(Lane& lane, Value* state, Value accepted, Value h, Output output) const {
    TK_SHAPE;
    TK_ROWS(weights, shape.tableau.stages + 1);
    while (true) {
      Value index(-1), fraction(0);
      bool found = false;
      lane.each_sample([&](int slot, Index sample) TK_LAMBDA {
        if (lane.at(accepted, slot) == 0) return;
        Real& next = lane.at(state[kNextTime], slot);
        const Real size = magnitude(lane.at(h, slot));
        if (next <= static_cast<Real>(problem.intervals)) {
          const Real ahead = static_cast<Real>(offset(static_cast<Index>(next), sample) -
                                               elapsed(lane, slot, state));
          if (ahead <= size) {
            lane.at(fraction, slot) = ahead;
            lane.at(index, slot) = next++;
            found = true;
            return;
          }
        }
        lane.at(accepted, slot) = 0;
      });
      if (!found) return;
      fraction = choose(h == Value(0), Value(0), fraction / magnitude(h));
      TK_UNROLL for (int j = 0; j <= shape.tableau.stages; ++j) {
        Value weight(0);
        TK_UNROLL for (int p = kDenseDegree - 1; p >= 0; --p) weight =
            (weight + Value(static_cast<Real>(shape.tableau.dense[j][p]))) * fraction;
        weights[j] = h * weight;
      }
      output(index, weights);
    }
  }

  // Proposes the next step size, and counts the signs of overflow and of stiffness.
  static TK_LANE_FN void control(Lane& lane, Value* state, const Value& taken, const Value& error,
                                 const Value* k) {
    TK_SHAPE;
    const auto finite = error == error;
    // error^(3/32) stands in for the textbook error^(1/10), which has no SIMD form.
    const Value sixteenth = root(root(root(root(error))));
    const Value ideal = Value(Real(0.9)) / (sixteenth * root(sixteenth));
    const Value factor =
        choose(finite, lesser(greater(ideal, Value(Real(0.2))), Value(10)), Value(Real(0.2)));
    // A step that was cut short says nothing against the size that was proposed.
    const auto cut_short = (taken < state[kProposal]) & (error <= Value(1));
    state[kProposal] = greater(taken * factor, choose(cut_short, state[kProposal], Value(0)));
    state[kOverflows] =
        greater(state[kOverflows] + choose(finite, Value(-1), Value(kOverflowCost)), Value(0));

    // The last two slopes are taken at the same time, so their difference estimates |hλ|.
    const int last = shape.tableau.stages;
    Value slope_gap(0), point_gap(0);
    TK_UNROLL for (int i = 0; i < shape.states; ++i) {
      Value gap(0);
      TK_UNROLL for (int j = 0; j < last; ++j) gap +=
          Value(static_cast<Real>(shape.tableau.a[last][j] - shape.tableau.a[last - 1][j])) *
          k[j * shape.states + i];
      point_gap += gap * gap;
      gap = k[last * shape.states + i] - k[(last - 1) * shape.states + i];
      slope_gap += gap * gap;
    }
    const auto near_limit = Value(4) * point_gap < slope_gap;
    state[kStiffness] =
        greater(state[kStiffness] + choose(near_limit, Value(2), Value(-1)), Value(0));
  }

  TK_LANE_FN bool update_status(Lane& lane, int slot, Index sample, Index round, Real moved,
                                Value* state) const {
    Real& status = lane.at(state[kStatus], slot);
    if (status != kRunning) return false;
    const double now = elapsed(lane, slot, state) + moved,
                 proposal = lane.at(state[kProposal], slot);
    lane.at(state[kElapsed], slot) = static_cast<Real>(now);
    lane.at(state[kElapsedLow], slot) = static_cast<Real>(now - static_cast<Real>(now));
    const double steps_left = static_cast<double>(tolerances.max_steps - round - 1);
    if (lane.at(state[kNextTime], slot) > static_cast<Real>(problem.intervals)) {
      status = kSolved;
    } else if (!(proposal > kClockResolution * now) ||
               lane.at(state[kOverflows], slot) > kOverflowLimit) {
      status = kBlewUp;
    } else if (lane.at(state[kStiffness], slot) > kStiffLimit &&
               offset(problem.intervals, sample) - now > 4 * proposal * steps_left) {
      status = kStiff;
    } else if (steps_left <= 0) {
      status = kTooManySteps;
    }
    return status == kRunning;
  }
};

}  // namespace tk
