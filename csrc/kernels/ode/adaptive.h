// The adaptive solve and its adjoint.
#pragma once

#include "adaptive_steps.h"
#include "fixed.h"

namespace tk {

struct AdaptiveSolve {
  static constexpr bool kGradients = false;
  struct Args {
    Problem problem;
    Tolerances tolerances;
    Index first_round, last_round;  // a launch that does not finish leaves its state in `resume`
    View resume;
    View y;
    int* status;
    double* reached;
    double not_a_number;
  };

  template <class Lane>
  static TK_LANE_FN void run(Lane& lane, const Args& args) {
    using Real = typename Lane::Real;
    using Value = typename Lane::Value;
    TK_SHAPE;
    TK_ROWS(state, adaptive_rows(shape.states));
    TK_ROWS(segments, shape.drives * kSegmentTerms);
    TK_ROWS(k, (shape.tableau.stages + 1) * shape.states);
    TK_ROWS(end, shape.states);
    AdaptiveSteps<Lane> steps(lane, args.problem, args.tolerances);
    const Value* y = state + kControlRows;
    if (args.first_round == 0) {
      steps.start(lane, state);
      lane.store(args.y, 0, y, shape.states);
    } else {
      lane.load(args.resume, 0, state, adaptive_rows(shape.states));
    }
    const auto output = [&](Value& time, const Value* weights) TK_LAMBDA {
      TK_ROWS(point, shape.states);
      contract(point, shape.states, k, 1, shape.states, weights, shape.tableau.stages + 1);
      TK_UNROLL for (int i = 0; i < shape.states; ++i) point[i] += y[i];
      lane.each_sample([&](int slot, Index sample) TK_LAMBDA {
        const Index index = static_cast<Index>(lane.at(time, slot));
        if (index < 0) return;
        TK_UNROLL for (int i = 0; i < shape.states; ++i) args.y.at<Real>(index, sample, i) =
            lane.at(point[i], slot);
      });
    };
    bool running = true;
    for (Index round = args.first_round; running && round < args.last_round; ++round) {
      if (lane.interrupted()) return;
      Step<Value> step;
      running = steps.attempt(lane, round, state, segments, step, k, end, output);
      steps.accept(lane, state, step.h, k, end);
    }
    if (args.resume.data) lane.store(args.resume, 0, state, adaptive_rows(shape.states));
    lane.each_sample([&](int slot, Index sample) TK_LAMBDA {
      const int status = args.status[sample] = static_cast<int>(lane.at(state[kStatus], slot));
      args.reached[sample] = steps.reached(lane, slot, sample, state);
      if (status == kRunning) return;
      for (Index time = static_cast<Index>(lane.at(state[kNextTime], slot));
           time <= args.problem.intervals; ++time)
        for (int i = 0; i < shape.states; ++i)
          args.y.at<Real>(time, sample, i) = static_cast<Real>(args.not_a_number);
    });
  }
};

// The discrete adjoint of the accepted steps, with their sizes held fixed.
struct AdaptiveBackward {
  static constexpr bool kGradients = true;
  struct Args {
    Problem problem;
    Tolerances tolerances;
    Checkpoints tape;
    View gy, gy0;
  };

  template <class Lane>
  static TK_LANE_FN void run(Lane& lane, const Args& args) {
    using Real = typename Lane::Real;
    using Value = typename Lane::Value;
    TK_SHAPE;
    TK_ROWS(state, adaptive_rows(shape.states));
    TK_ROWS(segments, shape.drives * kSegmentTerms);
    TK_ROWS(k, (shape.tableau.stages + 1) * shape.states);
    TK_ROWS(end, shape.states);
    TK_ROWS(gy, shape.states);
    TK_ROWS(gslope, shape.states);
    AdaptiveSteps<Lane> steps(lane, args.problem, args.tolerances);
    const int slopes = shape.tableau.stages + 1;
    const auto forward = [&](Index round) TK_LAMBDA {
      Step<Value> step;
      const bool running =
          steps.attempt(lane, round, state, segments, step, k, end, [](Value&, const Value*) {});
      steps.accept(lane, state, step.h, k, end);
      return lane.any(running);
    };
    const auto reverse = [&](Index round) TK_LAMBDA {
      TK_ROWS(gk, (shape.tableau.stages + 1) * shape.states);
      TK_ROWS(gend, shape.states);
      TK_ROWS(given, shape.states);
      copy_rows(gend, gy, shape.states);
      zero_rows(gk, slopes * shape.states);
      Step<Value> step;
      steps.attempt(lane, round, state, segments, step, k, end,
                    [&](Value& time, const Value* weights) TK_LAMBDA {
                      zero_rows(given, shape.states);
                      lane.each_sample([&](int slot, Index sample) TK_LAMBDA {
                        const Index index = static_cast<Index>(lane.at(time, slot));
                        if (index < 0) return;
                        TK_UNROLL for (int i = 0; i < shape.states; ++i) lane.at(given[i], slot) =
                            args.gy.at<Real>(index, sample, i);
                      });
                      TK_UNROLL for (int i = 0; i < shape.states; ++i) {
                        gy[i] += given[i];
                        TK_UNROLL for (int j = 0; j < slopes; ++j) gk[j * shape.states + i] +=
                            weights[j] * given[i];
                      }
                    });
      RungeKutta<Lane>::spread(lane, shape.tableau.stages, gend, step.h, gk);
      // A first slope that was the last of the step before leaves its cotangent to that step.
      const bool reused = shape.drives == 0 && round > 0;
      const auto moved = step.h != Value(0);
      TK_UNROLL for (int i = 0; i < shape.states; ++i) {
        gk[(slopes - 1) * shape.states + i] += choose(moved, gslope[i], Value(0));
        gk[i] += choose(moved, Value(0), gslope[i]);
      }
      RungeKutta<Lane>::reverse_slopes(lane, reused, slopes, state + kControlRows, step, k, gk, gy,
                                       true);
      TK_IF(shape.drives == 0) copy_rows(gslope, gk, shape.states);
    };
    steps.start(lane, state);
    zero_rows(gy, shape.states);
    zero_rows(gslope, shape.states);
    reverse_steps(lane, args.tape, state, adaptive_rows(shape.states), args.tolerances.max_steps,
                  forward, reverse);
    if (!(shape.wanted & kWantsInput)) return;
    add_cotangent(lane, args.gy, 0, gy);
    lane.store(args.gy0, 0, gy, shape.states);
  }
};

}  // namespace tk
