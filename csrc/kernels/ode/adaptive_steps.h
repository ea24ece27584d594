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

// The state is these rows, then y, then the slope at y. A time since the start takes two rows,
// which add up to it, because one float cannot add a small step to a long run.
enum ControlRow : int {
  kStatus,
  kNextTime,  // its index
  kNext,
  kNextLow,
  kElapsed,
  kElapsedLow,
  kProposal,
  kLongest,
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
  Value direction, last[2];

  TK_LANE_FN AdaptiveSteps(Lane& lane, const Problem& problem_, const Tolerances& tolerances_)
      : problem(problem_), tolerances(tolerances_), direction(1) {
    zero_rows(last, 2);
    lane.each_sample([&](int slot, Index sample) TK_LAMBDA {
      if (time(problem.intervals, sample) < time(0, sample)) lane.at(direction, slot) = -1;
      set_time(lane, slot, last, offset(problem.intervals, sample));
    });
  }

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
    Value rate = first_slope(lane, y, segments, slope);
    Value size(0), speed(0);
    TK_UNROLL for (int i = 0; i < shape.states; ++i) {
      const Value allowed = allowed_error(magnitude(y[i]));
      size = greater(size, magnitude(y[i]) / allowed);
      speed = greater(speed, magnitude(slope[i]) / allowed);
    }
    lane.each_sample([&](int slot, Index sample) TK_LAMBDA {
      const double span = offset(problem.intervals, sample);
      const double guess = 0.01 * lane.at(size, slot) / lane.at(speed, slot);
      const double longest = longest_step(span, lane.at(speed, slot), lane.at(rate, slot));
      lane.at(state[kLongest], slot) = static_cast<Real>(longest);
      lane.at(state[kProposal], slot) =
          static_cast<Real>(lesser(guess > 1e-30 ? lesser(guess, span) : 1e-6 * span, longest));
      lane.at(state[kStatus], slot) = kRunning;
      set_time(lane, slot, state + kNext, offset(1, sample));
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
    const auto running = state[kStatus] == Value(kRunning);
    // A step stops at the last time or, where inputs are sampled, at the next one.
    const Value room = greater(until(shape.drives > 0 ? state + kNext : last, state), Value(0));
    const Value size = choose(running, lesser(state[kProposal], room), Value(0));
    step.h = direction * size;
    step.start = step.length = Value(0);
    step.segments = segments;
    TK_IF(shape.drives > 0) place_inputs(lane, state, segments, step);
    // An input may jump where a step ends, so the last slope is reused only without inputs.
    copy_rows(k, y + shape.states, shape.states);
    Rk::slopes(lane, shape.drives > 0 ? 0 : 1, shape.tableau.stages + 1, y, step, k);
    Rk::combine(lane, shape.tableau.stages, y, step.h, k, end);

    const Value error = squared_error(lane, y, end, step.h, k);
    const auto accepted = (error <= Value(1)) & running;
    step.h = choose(accepted, step.h, Value(0));
    const Value next[] = {state[kNext], state[kNextLow]};
    emit(lane, state, next, choose(accepted, size, Value(-1)), step.h, output);
    control(lane, state, size, error, k);
    add_time(state + kElapsed, magnitude(step.h));
    TK_IF(shape.drives > 0) {
      // A long step's rounding must not eat into the next interval, which may be short.
      const auto arrived = accepted & (room <= size);
      TK_UNROLL for (int i = 0; i < 2; ++i) state[kElapsed + i] =
          choose(arrived, next[i], state[kElapsed + i]);
    }
    state[kStatus] = choose(running, verdict(round, state), state[kStatus]);
    return !everywhere(state[kStatus] != Value(kRunning));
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

  TK_LANE_FN double reached(Lane& lane, int slot, Index sample, Value* state) {
    if (lane.at(state[kStatus], slot) == kSolved) return time(problem.intervals, sample);
    return time(0, sample) + lane.at(direction, slot) * elapsed(lane, slot, state);
  }

 private:
  static constexpr Real kClockResolution = static_cast<Real>(sizeof(Real) == 4 ? 3e-14 : 2e-15);
  static constexpr Real kSmallest = static_cast<Real>(sizeof(Real) == 4 ? 1e-37 : 1e-300);
  static constexpr double kUnbounded = sizeof(Real) == 4 ? 1e38 : 1e308;
  static constexpr int kOverflowCost = 8, kOverflowLimit = 400, kStiffLimit = 1000;

  TK_LANE_FN double time(Index index, Index sample) const {
    return problem.times.at<double>(index, sample, 0);
  }

  static TK_LANE_FN double elapsed(Lane& lane, int slot, Value* state) {
    return static_cast<double>(lane.at(state[kElapsed], slot)) + lane.at(state[kElapsedLow], slot);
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

  static TK_LANE_FN Value until(const Value* rows, const Value* state) {
    return (rows[0] - state[kElapsed]) + (rows[1] - state[kElapsedLow]);
  }

  TK_LANE_FN double offset(Index index, Index sample) const {
    return magnitude(time(index, sample) - time(0, sample));
  }

  TK_LANE_FN Value allowed_error(const Value& size) const {
    return Value(static_cast<Real>(tolerances.absolute) + kSmallest) +
           Value(static_cast<Real>(tolerances.relative)) * size;
  }

  // Returns how fast the slope changes with y, from a second slope nearby.
  TK_LANE_FN Value first_slope(Lane& lane, const Value* y, const Value* segments,
                               Value* slope) const {
    TK_SHAPE;
    TK_ROWS(point, shape.states);
    TK_ROWS(nearby, shape.states);
    Value largest(0), change(0);
    TK_UNROLL for (int i = 0; i < shape.states; ++i) largest = greater(largest, magnitude(y[i]));
    const Value distance =
        Value(Real(1e-3)) * largest +
        Value(static_cast<Real>(lesser(1e5 * tolerances.absolute, 1e-3)) + 1000 * kSmallest);
    TK_ROLLED for (int away = 1; away >= 0; --away) {
      copy_rows(nearby, slope, shape.states);
      TK_UNROLL for (int i = 0; i < shape.states; ++i) point[i] =
          y[i] + Value(away * (1 - Real(0.45) * (i % 5))) * distance;
      Rk::slopes(lane, 0, 1, point, {Value(0), Value(0), Value(0), segments}, slope);
    }
    TK_UNROLL for (int i = 0; i < shape.states; ++i) change =
        greater(change, magnitude(nearby[i] - slope[i]));
    return change / distance;
  }

  // A trajectory at rest shows no error however long its steps are, but their derivative would be
  // wrong. So it takes steps that resolve that rate, within a hundredth of the steps allowed.
  TK_LANE_FN double longest_step(double span, double speed, double rate) const {
    const double moved = speed * span;
    if (!(moved < 1e4 && moved * moved * tolerances.relative < 1 && rate > 0)) return kUnbounded;
    return greater(0.15 / rate, 100 * span / static_cast<double>(tolerances.max_steps));
  }

  TK_LANE_FN void place_inputs(Lane& lane, Value* state, Value* segments, Step<Value>& step) const {
    TK_SHAPE;
    zero_rows(segments, shape.drives * kSegmentTerms);
    lane.each_sample([&](int slot, Index sample) TK_LAMBDA {
      if (lane.at(state[kStatus], slot) != kRunning) return;
      const Index interval = static_cast<Index>(lane.at(state[kNextTime], slot)) - 1;
      const double begin = offset(interval, sample), span = offset(interval + 1, sample) - begin;
      if (!(span > 0)) return;
      lane.at(step.start, slot) = static_cast<Real>((elapsed(lane, slot, state) - begin) / span);
      lane.at(step.length, slot) = static_cast<Real>(magnitude(lane.at(step.h, slot)) / span);
      TK_UNROLL for (int i = 0; i < shape.drives * kSegmentTerms; ++i) lane.at(segments[i], slot) =
          problem.segments.at<Real>(interval, sample, i);
    });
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

  // `size` is negative where the step was refused. With inputs, no time after `stop` is passed.
  template <class Output>
  TK_LANE_FN void emit(Lane& lane, Value* state, const Value* stop, Value size, Value h,
                       Output output) const {
    TK_SHAPE;
    TK_ROWS(weights, shape.tableau.stages + 1);
    const Value final_index(static_cast<Real>(problem.intervals));
    while (true) {
      const Value ahead = greater(until(state + kNext, state), Value(0));
      auto due = (ahead <= size) & (state[kNextTime] <= final_index);
      TK_IF(shape.drives > 0) due = due & (state[kNext] == stop[0]) & (state[kNextLow] == stop[1]);
      Value index = choose(due, state[kNextTime], Value(-1));
      if (everywhere(index < Value(0))) return;
      state[kNextTime] += choose(due, Value(1), Value(0));
      lane.each_sample([&](int slot, Index sample) TK_LAMBDA {
        const Index next = static_cast<Index>(lane.at(state[kNextTime], slot));
        set_time(lane, slot, state + kNext, offset(lesser(next, problem.intervals), sample));
      });
      const Value fraction = choose(due & (Value(0) < size), ahead / size, Value(0));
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
    state[kProposal] = lesser(
        greater(taken * factor, choose(cut_short, state[kProposal], Value(0))), state[kLongest]);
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

  // Each test overrules those before it.
  TK_LANE_FN Value verdict(Index round, const Value* state) const {
    const Index steps_left = tolerances.max_steps - round - 1;
    const Value reach = Value(static_cast<Real>(4 * steps_left)) * state[kProposal];
    const auto stiff = (Value(kStiffLimit) < state[kStiffness]) & (reach < until(last, state));
    const auto advances = Value(kClockResolution) * state[kElapsed] < state[kProposal];
    const auto finished = Value(static_cast<Real>(problem.intervals)) < state[kNextTime];
    Value status = choose(stiff, Value(kStiff), Value(steps_left > 0 ? kRunning : kTooManySteps));
    status =
        choose(advances & (state[kOverflows] <= Value(kOverflowLimit)), status, Value(kBlewUp));
    return choose(finished, Value(kSolved), status);
  }
};

}  // namespace tk
