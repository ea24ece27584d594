// The adaptive solve, with a step size per trajectory and dense output, and its adjoint.
//
// Every slot attempts one step per round.
#pragma once

#include "fixed.h"
#include "perturbation.h"

namespace tk {

// Moves y and its slope, which stand together, to a step's end where it was accepted.
template <class Lane, class Value>
TK_LANE_FN void accept_step(Lane& lane, const Value& taken, const Value* end,
                            const Value* end_slope, Value* y) {
  TK_SHAPE;
  const auto moved = Value(0) < taken;
  TK_UNROLL for (int i = 0; i < shape.states; ++i) {
    y[i] = choose(moved, end[i], y[i]);
    y[shape.states + i] = choose(moved, end_slope[i], y[shape.states + i]);
  }
}

struct AdaptiveSolve {
  static constexpr bool kGradients = false;
  struct Args {
    InitialValueProblem problem;
    Tolerances tolerances;
    Leg rounds;
    View resume;  // the state between legs, if there may be several
    View y;
    int* status;
    double* reached;
    double not_a_number;
  };

  template <class Lane>
  static TK_LANE_FN void run(Lane& lane, const Args& args) {
    using Real = typename Lane::Real;
    TK_SHAPE;
    TK_ROWS(state, adaptive_rows(shape.states));
    Clock<Lane> clock(lane, args.problem, state,
                      [&](Index) TK_LAMBDA { return args.problem.intervals; });
    const Controller<Lane> controller(lane, clock, args.tolerances, state);
    if (args.rounds.first == 0) {
      controller.start(lane, args.problem);
      lane.store(args.y, 0, state + kClockRows, shape.states);
    } else {
      lane.load(args.resume, 0, state, adaptive_rows(shape.states));
    }
    march(lane, RungeKutta<Lane>{}, clock, controller, args.rounds, state + kClockRows, args.y);
    if (args.resume.data) lane.store(args.resume, 0, state, adaptive_rows(shape.states));
    lane.each_sample([&](int slot, Index sample) TK_LAMBDA {
      const int status = args.status[sample] = static_cast<int>(lane.at(controller.status(), slot));
      args.reached[sample] = clock.reached(lane, slot, sample);
      if (status == kRunning) return;
      for (Index time = static_cast<Index>(lane.at(state[kNextIndex], slot));
           time <= args.problem.intervals; ++time)
        for (int i = 0; i < shape.states; ++i)
          args.y.at<Real>(time, sample, i) = static_cast<Real>(args.not_a_number);
    });
  }

 private:
  template <class Lane, class Value, Stepper<Lane> Method>
  static TK_LANE_FN void march(Lane& lane, const Method& method, const Clock<Lane>& clock,
                               const Controller<Lane>& controller, const Leg& rounds, Value* y,
                               const View& solution) {
    using Real = typename Lane::Real;
    TK_SHAPE;
    TK_ROWS(inputs, shape.sampled_inputs * kCubicTerms);
    TK_ROWS(k, Method::work_rows(shape));
    TK_ROWS(end, shape.states);
    TK_ROWS(point, shape.states);
    for (Index round = rounds.first; round < rounds.last; ++round) {
      if (controller.all_stopped() || lane.interrupted()) return;
      const Value size = controller.next_size(lane);
      const Step<Value> step = clock.step(lane, size, inputs);
      copy_rows(k, y + shape.states, shape.states);
      const Value* const end_slope = method.step(lane, y, step, k, end);
      const Value error =
          method.squared_error(lane, step.h, k, [&](const Value* estimates) TK_LAMBDA {
            return controller.squared_error(lane, estimates, end);
          });
      bool prepared = false;
      const Value taken = controller.taken(size, error);
      clock.advance(lane, taken, [&](Value& index, const Value& fraction) TK_LAMBDA {
        if (!prepared) method.prepare_dense_output(lane, y, step, k);
        prepared = true;
        method.dense_output(lane, y, step.h, fraction, k, point);
        lane.each_sample([&](int slot, Index sample) TK_LAMBDA {
          const Index time = static_cast<Index>(lane.at(index, slot));
          if (time < 0) return;
          TK_UNROLL for (int i = 0; i < shape.states; ++i) solution.at<Real>(time, sample, i) =
              lane.at(point[i], slot);
        });
      });
      controller.update(lane, round, size, error, method, k);
      accept_step(lane, taken, end, end_slope, y);
    }
  }
};

// The backward pass's state is the size of the latest step, the solve's rows, and the
// perturbation's.
TK_FN constexpr StateRows adjoint_rows(const Shape& shape) {
  return {1 + kClockRows + 2 * shape.states,
          1 + adaptive_rows(shape.states) + perturbation_rows(shape)};
}

// Solves again, in steps that also resolve the derivative (perturbation.h), and takes their
// discrete adjoint with the sizes held fixed.
struct AdaptiveBackward {
  static constexpr bool kGradients = true;
  struct Args {
    InitialValueProblem problem;
    Tolerances tolerances;
    // A lane that finishes within a leg turns there, and reverses it. Any other leaves its state at
    // the leg's `end`, and reverses it in a later launch that is `returning` from the legs beyond.
    Leg rounds;
    Index returning;
    View start, end, carried;  // `carried` holds the cotangents of y and its slope between legs
    Checkpoints tape;
    const double* reached;  // by the forward pass; later times have no solution to differentiate
    View gy, gy0;
    int* status;  // a trajectory that fails here gets NaN, and so do the weights
    double not_a_number;
  };

  template <class Lane>
  static TK_LANE_FN void run(Lane& lane, const Args& args) {
    using Real = typename Lane::Real;
    using Value = typename Lane::Value;
    TK_SHAPE;
    TK_ROWS(state, adjoint_rows(shape).to_advance);
    TK_ROWS(gy, 2 * shape.states);
    const StateRows rows = adjoint_rows(shape);
    Value &latest = state[0], *const y = state + 1 + kClockRows, *const gslope = gy + shape.states;
    const Clock<Lane> clock(lane, args.problem, state + 1, [&](Index sample) TK_LAMBDA {
      return last_with_cotangent<Real>(args, sample, shape.states);
    });
    const Controller<Lane> controller(lane, clock, args.tolerances, state + 1);
    const Perturbation<Lane> perturbation(lane, args.problem, controller,
                                          state + 1 + adaptive_rows(shape.states));
    const auto runs_on = [&]() TK_LAMBDA { return lane.any(!controller.all_stopped()); };
    Value& status = controller.status();
    zero_rows(gy, 2 * shape.states);
    if (args.returning) {
      lane.load(args.end, 0, state, rows.to_advance);
      if (!runs_on()) return;
      TK_UNROLL for (int i = 0; i < 2; ++i)
          add_cotangent(lane, args.carried, i, gy + i * shape.states);
    }
    if (args.rounds.first == 0) {
      latest = Value(0);
      controller.start(lane, args.problem);
      perturbation.start(lane);
      status = choose(status == Value(kBadTimes), Value(kSolved), status);
    } else {
      lane.load(args.start, 0, state, rows.to_advance);
      if (!runs_on()) return lane.store(args.end, 0, state, rows.to_advance);
    }

    // If the tape's spare rows can list every size, a replay need not choose the steps again.
    const Index list = args.tape.rows(rows), most = args.rounds.last - args.rounds.first;
    Index count = 0;  // of the leg's rounds, once it is known
    Value to_reverse(-1);
    const auto advance = [&](Index i) TK_LAMBDA {
      if (count > 0 && count <= args.tape.spare_rows) {
        latest = lane.tape(list + i);
        replay(lane, RungeKutta<Lane>{}, clock, latest, y);
        return Sweep::kGoOn;
      }
      latest = attempt(lane, clock, controller, perturbation, args.rounds.first + i, y);
      if (i < args.tape.spare_rows) lane.tape(list + i) = latest;
      if (count > 0 || (runs_on() && i + 1 < most)) return Sweep::kGoOn;
      count = i + 1;
      to_reverse = latest;
      if (args.returning) return Sweep::kTurn;
      if (args.end.data) lane.store(args.end, 0, state, rows.to_advance);
      lane.each_sample([&](int slot, Index sample) TK_LAMBDA {
        args.status[sample] = static_cast<int>(lane.at(status, slot));
      });
      const Value lost(static_cast<Real>(args.not_a_number));
      TK_UNROLL for (int j = 0; j < shape.states; ++j) gy[j] =
          choose(status == Value(kSolved), Value(0), lost);
      return runs_on() ? Sweep::kAbandon : Sweep::kTurn;
    };
    const auto reverse = [&](Index i) TK_LAMBDA {
      const Index round = args.rounds.first + i;
      if (round == 0 || lane.any(!everywhere(to_reverse < Value(0))))
        reverse_step(lane, RungeKutta<Lane>{}, clock, round, to_reverse, y, args.gy, gy, gslope);
      to_reverse = latest;
    };
    if (!reverse_steps(lane, args.tape, state, rows, most + 1, advance, reverse)) return;
    if (args.rounds.first > 0) {
      TK_UNROLL for (int i = 0; i < 2; ++i)
          lane.store(args.carried, i, gy + i * shape.states, shape.states);
    } else if (shape.wanted & kWantsInput) {
      add_cotangent(lane, args.gy, 0, gy);
      lane.store(args.gy0, 0, gy, shape.states);
    }
  }

 private:
  template <class Real>
  static TK_LANE_FN Index last_with_cotangent(const Args& args, Index sample, int states) {
    const View& times = args.problem.times;
    const double start = times.at<double>(0, sample, 0);
    for (Index time = args.problem.intervals; time > 0; --time) {
      if (magnitude(times.at<double>(time, sample, 0) - start) >
          magnitude(args.reached[sample] - start))
        continue;
      for (int i = 0; i < states; ++i)
        if (args.gy.at<Real>(time, sample, i) != 0) return time;
    }
    return 0;
  }

  // One step of y and the perturbation together. Returns the size taken, or -1.
  template <class Lane, class Value>
  static TK_LANE_FN Value attempt(Lane& lane, const Clock<Lane>& clock,
                                  const Controller<Lane>& controller,
                                  const Perturbation<Lane>& perturbation, Index round, Value* y) {
    using Method = RungeKutta<Lane, PerturbedField<Lane>>;
    TK_SHAPE;
    TK_ROWS(inputs, shape.sampled_inputs * kCubicTerms);
    TK_ROWS(push, shape.states);
    TK_ROWS(both, 2 * shape.states);
    TK_ROWS(k, Method::work_rows(shape));
    TK_ROWS(end, 2 * shape.states);
    const Method method{{push}};
    const Value size = controller.next_size(lane);
    const Step<Value> step = clock.step(lane, size, inputs);
    perturbation.push(lane, step, y, y + shape.states, clock.elapsed(), push);
    perturbation.load(lane, push, both, k);
    copy_rows(both + shape.states, y, shape.states);
    copy_rows(k + shape.states, y + shape.states, shape.states);
    const Value* const end_slope = method.step(lane, both, step, k, end);
    const Value of_y =
        method.squared_error(lane, step.h, k + shape.states, [&](const Value* estimates) TK_LAMBDA {
          return controller.squared_error(lane, estimates, end + shape.states);
        });
    const Value of_w = method.squared_error(lane, step.h, k, [&](const Value* estimates) TK_LAMBDA {
      return perturbation.squared_size(lane, estimates, end);
    });
    const Value error = perturbation.squared_error(of_w, of_y);
    const Value taken = controller.taken(size, error);
    clock.advance(lane, taken, [](Value&, const Value&) {});
    controller.update(lane, round, size, error, method, k);
    perturbation.accept(lane, Value(0) < taken, step, push, end, end_slope);
    accept_step(lane, taken, end + shape.states, end_slope + shape.states, y);
    return taken;
  }

  template <class Lane, class Value, Stepper<Lane> Method>
  static TK_LANE_FN void replay(Lane& lane, const Method& method, const Clock<Lane>& clock,
                                const Value& taken, Value* y) {
    TK_SHAPE;
    TK_ROWS(inputs, shape.sampled_inputs * kCubicTerms);
    TK_ROWS(k, Method::work_rows(shape));
    TK_ROWS(end, shape.states);
    if (everywhere(taken < Value(0))) return;
    const Step<Value> step = clock.step(lane, greater(taken, Value(0)), inputs);
    copy_rows(k, y + shape.states, shape.states);
    accept_step(lane, taken, end, method.step(lane, y, step, k, end), y);
    clock.advance(lane, taken, [](Value&, const Value&) {});
  }

  // Takes gy and gslope, the cotangents of y and its slope, from a step's end to its start.
  template <class Lane, class Value, Stepper<Lane> Method>
  static TK_LANE_FN void reverse_step(Lane& lane, const Method& method, const Clock<Lane>& clock,
                                      Index round, const Value& taken, const Value* y,
                                      const View& cotangents, Value* gy, Value* gslope) {
    using Real = typename Lane::Real;
    TK_SHAPE;
    TK_ROWS(inputs, shape.sampled_inputs * kCubicTerms);
    TK_ROWS(k, Method::work_rows(shape));
    TK_ROWS(gk, Method::work_rows(shape));
    TK_ROWS(given, shape.states);
    const Step<Value> step = clock.step(lane, greater(taken, Value(0)), inputs);
    zero_rows(gk, Method::work_rows(shape));
    method.reverse_end(lane, gy, step.h, gk);
    bool output = false;
    clock.advance(lane, taken, [&](Value& index, const Value& fraction) TK_LAMBDA {
      output = true;
      zero_rows(given, shape.states);
      lane.each_sample([&](int slot, Index sample) TK_LAMBDA {
        const Index time = static_cast<Index>(lane.at(index, slot));
        if (time < 0) return;
        TK_UNROLL for (int i = 0; i < shape.states; ++i) lane.at(given[i], slot) =
            cotangents.at<Real>(time, sample, i);
      });
      TK_UNROLL for (int i = 0; i < shape.states; ++i) gy[i] += given[i];
      method.reverse_dense_output(lane, given, step.h, fraction, gk);
    });
    copy_rows(k, y + shape.states, shape.states);
    method.reverse(lane, y, step, k, gk, gy, gslope, shape.sampled_inputs == 0 && round > 0,
                   lane.any(output));
  }
};

}  // namespace tk
