// Chooses each trajectory's step sizes from its error estimates, and decides when it has failed.
#pragma once

#include "clock.h"
#include "runge_kutta.h"

namespace tk {

// Not an enum, because a lane holds them as floating-point values.
constexpr int kSolved = 0, kBlewUp = 1, kStiff = 2, kTooManySteps = 3, kBadTimes = 4, kRunning = 5;

struct Tolerances {
  double relative, absolute;
  Index max_steps;
};

// After the clock's rows, the state has y, the slope at y, and then these.
enum ControlRow : int { kStatus, kProposal, kLongest, kOverflows, kStiffness, kControlRows };

TK_FN constexpr int adaptive_rows(int states) { return kClockRows + 2 * states + kControlRows; }

template <class Lane>
class Controller {
  using Real = typename Lane::Real;
  using Value = typename Lane::Value;

 public:
  TK_LANE_FN Controller(Lane& lane, const Clock<Lane>& clock, const Tolerances& tolerances,
                        Value* state)
      : clock_(clock),
        tolerances_(tolerances),
        y_(state + kClockRows),
        rows_(y_ + 2 * lane.shape().states) {}

  // Fills the whole state.
  TK_LANE_FN void start(Lane& lane, const InitialValueProblem& problem) const {
    TK_SHAPE;
    TK_ROWS(inputs, shape.sampled_inputs * kCubicTerms);
    Value *y = y_, *slope = y + shape.states;
    zero_rows(y, 2 * shape.states + kControlRows);
    clock_.start(lane);
    lane.load(problem.y0, 0, y, shape.states);
    rows_[kStatus] = choose(clock_.finished(), Value(kSolved), Value(kRunning));
    if (problem.intervals == 0) return;
    TK_IF(shape.sampled_inputs > 0)
    lane.load(problem.inputs, 0, inputs, shape.sampled_inputs * kCubicTerms);
    Value rate = first_slope(lane, y, inputs, slope);
    Value size(0), speed(0);
    TK_UNROLL for (int i = 0; i < shape.states; ++i) {
      size = greater(size, magnitude(y[i]) / allowed_error(magnitude(y[i])));
      speed = greater(speed, magnitude(slope[i]) / allowed_error(magnitude(y[i])));
    }
    lane.each_sample([&](int slot, Index sample) TK_LAMBDA {
      if (!clock_.in_order(sample)) lane.at(rows_[kStatus], slot) = kBadTimes;
      const double span = clock_.span(sample);
      const double guess = 0.01 * lane.at(size, slot) / lane.at(speed, slot);
      const double longest = longest_step(span, lane.at(speed, slot), lane.at(rate, slot));
      lane.at(rows_[kLongest], slot) = static_cast<Real>(longest);
      lane.at(rows_[kProposal], slot) =
          static_cast<Real>(lesser(guess > 1e-30 ? lesser(guess, span) : 1e-6 * span, longest));
    });
  }

  TK_LANE_FN Value& status() const { return rows_[kStatus]; }
  TK_LANE_FN auto running() const { return rows_[kStatus] == Value(kRunning); }
  TK_LANE_FN bool all_stopped() const { return everywhere(rows_[kStatus] != Value(kRunning)); }

  TK_LANE_FN Value next_size(Lane& lane) const {
    return choose(running(), lesser(rows_[kProposal], clock_.room(lane)), Value(0));
  }

  // The size where the step is accepted, and -1 elsewhere.
  TK_LANE_FN Value taken(const Value& size, const Value& error) const {
    return choose((error <= Value(1)) & running(), size, Value(-1));
  }

  TK_LANE_FN Value allowed_error(const Value& size) const {
    return Value(static_cast<Real>(tolerances_.absolute) + kSmallest) +
           Value(static_cast<Real>(tolerances_.relative)) * size;
  }

  // The mean square of the estimates over what is allowed; NaN if the step overflowed.
  TK_LANE_FN Value squared_error(Lane& lane, const Value* estimates, const Value* end) const {
    TK_SHAPE;
    Value sum(0);
    TK_UNROLL for (int i = 0; i < shape.states; ++i) {
      const Value ratio = (estimates[i] + end[i] * Value(0)) /
                          allowed_error(greater(magnitude(y_[i]), magnitude(end[i])));
      sum += ratio * ratio;
    }
    return sum * Value(Real(1) / static_cast<Real>(shape.states));
  }

  // After an attempt, once the clock has advanced: proposes the next size and sets the status.
  template <class Method>
  TK_LANE_FN void update(Lane& lane, Index round, const Value& size, const Value& error,
                         const Method& method, const Value* k) const {
    const auto finite = error == error;
    // A step that was cut short says nothing against the size that was proposed.
    const auto cut_short = (size < rows_[kProposal]) & (error <= Value(1));
    const Value proposal = size * choose(finite, growth(lane, error), Value(Real(0.2)));
    rows_[kProposal] =
        lesser(greater(proposal, choose(cut_short, rows_[kProposal], Value(0))), rows_[kLongest]);
    rows_[kOverflows] =
        greater(rows_[kOverflows] + choose(finite, Value(-1), Value(kOverflowCost)), Value(0));

    Value status = choose((Value(kClockResolution) * clock_.elapsed() < rows_[kProposal]) &
                              (rows_[kOverflows] <= Value(kOverflowLimit)),
                          Value(kRunning), Value(kBlewUp));
    const Index steps_left = tolerances_.max_steps - round - 1;
    if (round % kStiffPeriod == kStiffPeriod - 1 || steps_left == 0) {
      const Value sign = choose(method.near_stability_limit(lane, k), Value(2), Value(-1));
      rows_[kStiffness] = greater(rows_[kStiffness] + sign, Value(0));
      const Value reach = Value(static_cast<Real>(4 * steps_left)) * rows_[kProposal];
      const auto stiff = (Value(kStiffLimit) < rows_[kStiffness]) & (reach < clock_.remaining());
      status = choose(status == Value(kBlewUp), status,
                      choose(stiff, Value(kStiff), Value(steps_left ? kRunning : kTooManySteps)));
    }
    rows_[kStatus] =
        choose(running(), choose(clock_.finished(), Value(kSolved), status), rows_[kStatus]);
  }

 private:
  static constexpr Real kClockResolution = static_cast<Real>(sizeof(Real) == 4 ? 3e-14 : 2e-15);
  static constexpr Real kSmallest = static_cast<Real>(sizeof(Real) == 4 ? 1e-37 : 1e-300);
  static constexpr double kUnbounded = sizeof(Real) == 4 ? 1e38 : 1e308;
  static constexpr int kOverflowCost = 8, kOverflowLimit = 400;
  static constexpr int kStiffPeriod = 8, kStiffLimit = 125;

  // A little gentler than 0.9 error^(-1 / (2 order + 2)), between 0.2 and 10. A power has no SIMD
  // form, so this takes e^x as (1 + x / 8)^8.
  static TK_LANE_FN Value growth(Lane& lane, const Value& error) {
    TK_SHAPE;
    const Real slope = Real(-0.65 / 16) / static_cast<Real>(shape.tableau.estimate_order() + 1);
    Value factor = Value(Real(0.9869)) + Value(slope) * rough_log2(error);
    factor = lesser(greater(factor, Value(Real(0.8178))), Value(Real(1.3335)));
    TK_UNROLL for (int i = 0; i < 3; ++i) factor = factor * factor;
    return factor;
  }

  // Returns how fast the slope changes with y, from a second slope nearby.
  TK_LANE_FN Value first_slope(Lane& lane, const Value* y, const Value* inputs,
                               Value* slope) const {
    TK_SHAPE;
    TK_ROWS(x, shape.inputs);
    TK_ROWS(nearby, shape.states);
    Value largest(0), change(0);
    TK_UNROLL for (int i = 0; i < shape.states; ++i) largest = greater(largest, magnitude(y[i]));
    TK_UNROLL for (int i = 0; i < shape.sampled_inputs; ++i) x[shape.states + i] =
        inputs[i * kCubicTerms];
    const Value distance =
        Value(Real(1e-3)) * largest +
        Value(static_cast<Real>(lesser(1e5 * tolerances_.absolute, 1e-3)) + 1000 * kSmallest);
    TK_ROLLED for (int away = 1; away >= 0; --away) {
      copy_rows(nearby, slope, shape.states);
      TK_UNROLL for (int i = 0; i < shape.states; ++i) x[i] =
          y[i] + Value(away * (1 - Real(0.45) * (i % 5))) * distance;
      Model<Lane>::forward(lane, x, slope);
    }
    TK_UNROLL for (int i = 0; i < shape.states; ++i) change =
        greater(change, magnitude(nearby[i] - slope[i]));
    return change / distance;
  }

  // A tiny departure from an unstable equilibrium shows no error until it has grown, and by then
  // its timing would be lost. So a trajectory that barely moves takes steps that resolve the rate,
  // within a hundredth of the steps allowed.
  TK_LANE_FN double longest_step(double span, double speed, double rate) const {
    const double moved = speed * span;
    const bool barely = 0 < moved && moved < 1e4 && moved * moved * tolerances_.relative < 1;
    if (!(barely && rate > 0)) return kUnbounded;
    return greater(0.15 / rate, 100 * span / static_cast<double>(tolerances_.max_steps));
  }

  const Clock<Lane>& clock_;
  const Tolerances& tolerances_;
  Value *const y_, *const rows_;
};

}  // namespace tk
