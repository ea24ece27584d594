// Solves with `substeps` equal Runge-Kutta steps between each sample's times.
#pragma once

#include "checkpoints.h"
#include "runge_kutta.h"

namespace tk {

template <class Lane>
class FixedSteps {
  using Real = typename Lane::Real;
  using Value = typename Lane::Value;
  using Rk = RungeKutta<Lane>;

 public:
  TK_LANE_FN FixedSteps(const InitialValueProblem& problem, Index substeps, Value* inputs)
      : problem_(problem),
        substeps_(substeps),
        inputs_(inputs),
        step_{Value(0), Value(0), Value(Real(1) / static_cast<Real>(substeps)), inputs} {}

  TK_LANE_FN void advance(Lane& lane, Index index, Value* y) {
    TK_SHAPE;
    TK_ROWS(k, Rk::work_rows(shape));
    seek(lane, index);
    Rk{}.slopes(lane, 0, shape.tableau.stages, y, step_, k);
    Rk::combine(lane, shape.tableau.stages, y, step_.h, k, y);
  }

  // Leaves the start's cotangent in gy, which comes in as that of the leg's end. `seed(time,
  // state)` adds the cotangent of the state at times[time] to gy; it gets that state only if
  // kSeedReadsState.
  template <bool kSeedReadsState, class Seed>
  TK_LANE_FN void backpropagate(Lane& lane, const Leg& leg, const Checkpoints& tape, Value* gy,
                                Seed seed) {
    TK_SHAPE;
    TK_ROWS(y, shape.states);
    lane.load(problem_.y0, 0, y, shape.states);
    const auto forward = [&](Index into_leg) TK_LAMBDA {
      advance(lane, leg.first + into_leg, y);
      return Sweep::kGoOn;
    };
    const auto reverse = [&](Index into_leg) TK_LAMBDA {
      const Index index = leg.first + into_leg;
      TK_ROWS(k, Rk::work_rows(shape));
      TK_ROWS(gk, Rk::work_rows(shape));
      TK_ROWS(end, shape.states);
      const int stages = shape.tableau.stages;
      seek(lane, index);
      Rk{}.slopes(lane, 0, kSeedReadsState ? stages : stages - 1, y, step_, k);
      if (index + 1 == (interval_ + 1) * substeps_) {
        if (kSeedReadsState) Rk::combine(lane, stages, y, step_.h, k, end);
        seed(interval_ + 1, end);
      }
      zero_rows(gk, stages * shape.states);
      Rk::spread(lane, stages, gy, step_.h, gk);
      Rk::reverse_slopes(lane, 0, stages, y, step_, k, gk, gy,
                         index > 0 || (shape.wanted & kWantsInput));
    };
    reverse_steps(lane, tape, y, {shape.states, shape.states}, leg.last - leg.first, forward,
                  reverse);
  }

 private:
  TK_LANE_FN void seek(Lane& lane, Index index) {
    TK_SHAPE;
    if (index < interval_ * substeps_ || index >= (interval_ + 1) * substeps_) {
      interval_ = index / substeps_;
      const double fraction = 1.0 / static_cast<double>(substeps_);
      const auto length = [&](Index sample) TK_LAMBDA {
        const View& times = problem_.times;
        const double span =
            times.at<double>(interval_ + 1, sample, 0) - times.at<double>(interval_, sample, 0);
        return static_cast<Real>(span * fraction);
      };
      if (problem_.times.sample == 0) {
        step_.h = Value(length(0));
      } else {
        lane.each_sample([&](int slot, Index sample)
                             TK_LAMBDA { lane.at(step_.h, slot) = length(sample); });
      }
      TK_IF(shape.sampled_inputs > 0)
      lane.load(problem_.inputs, interval_, inputs_, shape.sampled_inputs * kCubicTerms);
    }
    step_.start = Value(static_cast<Real>(index - interval_ * substeps_)) * step_.length;
  }

  const InitialValueProblem& problem_;
  const Index substeps_;
  Value* const inputs_;
  Step<Value> step_;
  Index interval_ = -1;
};

struct FixedSolve {
  static constexpr bool kGradients = false;
  struct Args {
    InitialValueProblem problem;  // its y0 is the leg's start
    Index substeps;
    Leg leg;
    View y, end;  // either may be absent
  };

  template <class Lane>
  static TK_LANE_FN void run(Lane& lane, const Args& args) {
    TK_SHAPE;
    TK_ROWS(y, shape.states);
    TK_ROWS(inputs, shape.sampled_inputs * kCubicTerms);
    FixedSteps<Lane> steps(args.problem, args.substeps, inputs);
    lane.load(args.problem.y0, 0, y, shape.states);
    Index index = args.leg.first;
    for (Index time = index == 0 ? 0 : index / args.substeps + 1;; ++time) {
      for (const Index stop = lesser(time * args.substeps, args.leg.last); index < stop; ++index) {
        if (lane.interrupted()) return;
        steps.advance(lane, index, y);
      }
      if (index < time * args.substeps) break;
      if (args.y.data) lane.store(args.y, time, y, shape.states);
    }
    if (args.end.data) lane.store(args.end, 0, y, shape.states);
  }
};

template <class Lane, class Value>
TK_LANE_FN void add_cotangent(Lane& lane, const View& cotangents, Index time, Value* gy) {
  TK_SHAPE;
  TK_ROWS(given, shape.states);
  lane.load(cotangents, time, given, shape.states);
  const auto valid = lane.valid();
  TK_UNROLL for (int i = 0; i < shape.states; ++i) gy[i] += choose(valid, given[i], Value(0));
}

struct FixedBackward {
  static constexpr bool kGradients = true;
  struct Args {
    InitialValueProblem problem;  // its y0 is the leg's start
    Index substeps;
    Leg leg;
    Checkpoints tape;
    View gy, gend, gy0;  // gend is what the later legs owe this one's end, if there are any
  };

  template <class Lane>
  static TK_LANE_FN void run(Lane& lane, const Args& args) {
    TK_SHAPE;
    TK_ROWS(gy, shape.states);
    TK_ROWS(inputs, shape.sampled_inputs * kCubicTerms);
    FixedSteps<Lane> steps(args.problem, args.substeps, inputs);
    zero_rows(gy, shape.states);
    if (args.gend.data) add_cotangent(lane, args.gend, 0, gy);
    steps.template backpropagate<false>(lane, args.leg, args.tape, gy,
                                        [&](Index time, const typename Lane::Value*)
                                            TK_LAMBDA { add_cotangent(lane, args.gy, time, gy); });
    if (!(shape.wanted & kWantsInput)) return;
    if (args.leg.first == 0) add_cotangent(lane, args.gy, 0, gy);
    lane.store(args.gy0, 0, gy, shape.states);
  }
};

// The squared error of solves against their later samples, and its gradient.
struct WindowLoss {
  static constexpr bool kGradients = true;
  struct Args {
    InitialValueProblem problem;
    Index substeps;
    Checkpoints tape;
    Targets targets;  // step 0 is the first time after the start
  };

  template <class Lane>
  static TK_LANE_FN void run(Lane& lane, const Args& args) {
    TK_SHAPE;
    TK_ROWS(gy, shape.states);
    TK_ROWS(inputs, shape.sampled_inputs * kCubicTerms);
    FixedSteps<Lane> steps(args.problem, args.substeps, inputs);
    zero_rows(gy, shape.states);
    const auto seed = [&](Index time, const typename Lane::Value* y) TK_LAMBDA {
      TK_ROWS(targets, 2 * shape.states);
      SquaredError<Lane> error(lane, args.targets, time - 1, targets);
      TK_UNROLL for (int i = 0; i < shape.states; ++i) gy[i] += error.derivative(lane, i, y[i]);
      error.finish(lane);
    };
    steps.template backpropagate<true>(lane, {0, args.problem.intervals * args.substeps}, args.tape,
                                       gy, seed);
  }
};

}  // namespace tk
