// Error control for the derivative of a solve.
//
// A mode that the solution does not excite shows no error, so steps may grow far past its stability
// limit, and the derivative of those steps is then nonsense. So the backward pass chooses its own
// steps, which must also follow a perturbation w' = Jᵀw. The transposed Jacobian has the same modes
// as the Jacobian, and one backward pass through the model gives it exactly, along with the slope.
//
// w is kept at unit length. A mode that has died out of w can still be driven by a weight, so every
// step also pushes w a little in a fixed direction that favours no mode. The states' units may
// differ by any factor, so each component is pushed, and judged, beside the size that it has lately
// had.
//
// Once a fast mode has died out, the steps hover where w's copy of it neither grows nor decays, and
// there the pushes could hide a slow growth. So w runs a little faster than time does, which leaves
// the true mode well damped.
#pragma once

#include "controller.h"

namespace tk {

// A lane whose backward passes leave the weights' gradients alone.
template <class Lane>
struct Unsummed : Lane {
  using Value = typename Lane::Value;

  TK_LANE_FN explicit Unsummed(const Lane& lane) : Lane(lane) {}
  TK_LANE_FN void accumulate(const Map&, const Value*, const Value*) {}
};

// Keeps the outputs that a backward pass recomputes, and gives it w as their cotangent.
template <class Lane>
struct PerturbationSeed {
  using Value = typename Lane::Value;

  const Value* w;
  Value* outputs;

  TK_LANE_FN Value derivative(Lane& lane, int q, const Value& y) {
    TK_SHAPE;
    lane.set(outputs, shape.outputs, q, y);
    return lane.get(w, shape.outputs, q);
  }

  TK_LANE_FN void replace_by_derivatives(Lane& lane, Value* y) {
    TK_SHAPE;
    copy_rows(outputs, y, shape.outputs);
    copy_rows(y, w, shape.outputs);
  }
};

// The state is w, then y.
template <class Lane>
struct PerturbedField {
  using Value = typename Lane::Value;

  static constexpr typename Lane::Real kHaste = 1.15f;

  const Value* push;

  static TK_FN constexpr int size(const Shape& shape) { return 2 * shape.states; }

  TK_LANE_FN void slope(Lane& lane, const Value* x, Value* out) const {
    TK_SHAPE;
    TK_ROWS(gy, shape.outputs);
    TK_ROWS(gx, shape.inputs);
    Unsummed<Lane> unsummed(lane);
    PerturbationSeed<Lane> seed{x, out + shape.states};
    Model<Unsummed<Lane>>::backward(unsummed, x + shape.states, gy, gx, &seed);
    TK_UNROLL for (int i = 0; i < shape.states; ++i) out[i] = Value(kHaste) * gx[i] + push[i];
  }
};

// Its rows of the state are w, Jᵀw, the sizes of its components, and the sampled inputs where the
// last step ended.
TK_FN constexpr int perturbation_rows(const Shape& shape) {
  return 3 * shape.states + shape.sampled_inputs;
}

template <class Lane>
class Perturbation {
  using Real = typename Lane::Real;
  using Value = typename Lane::Value;

 public:
  // The accuracy that is asked of y0 as a whole stands for that of the derivative.
  TK_LANE_FN Perturbation(Lane& lane, const InitialValueProblem& problem,
                          const Controller<Lane>& controller, Value* rows)
      : controller_(controller), w_(rows) {
    TK_SHAPE;
    TK_ROWS(y0, shape.states);
    lane.load(problem.y0, 0, y0, shape.states);
    Value size(1);
    TK_UNROLL for (int i = 0; i < shape.states; ++i) size = greater(size, magnitude(y0[i]));
    tolerance_ =
        lesser(greater(controller.allowed_error(size) / size, Value(kFinest)), Value(kCoarsest));
  }

  TK_LANE_FN void start(Lane& lane) const {
    TK_SHAPE;
    zero_rows(w_, perturbation_rows(shape));
    TK_UNROLL for (int i = 0; i < shape.states; ++i) recent_size(lane, i) = Value(1);
  }

  // The rate at which this step pushes w. The first push is what gives w its unit length.
  TK_LANE_FN void push(Lane& lane, const Step<Value>& step, const Value* y, const Value* slope,
                       const Value& elapsed, Value* out) const {
    TK_SHAPE;
    // What a weight multiplies varies with y and the inputs, and the more so the harder it drives.
    Value variation(0);
    TK_UNROLL for (int i = 0; i < shape.states; ++i) {
      const Value change =
          step.h * slope[i] * tolerance_ / controller_.allowed_error(magnitude(y[i]));
      variation += lesser(Value(1), change * change);
    }
    const Real share = Real(1) / static_cast<Real>(shape.states);
    variation = variation * Value(share);
    TK_UNROLL for (int i = 0; i < shape.sampled_inputs; ++i) {
      const Value before = w_[3 * shape.states + i], first = step.input(i, Value(0)),
                  middle = step.input(i, Value(Real(0.5))), last = step.input(i, Value(1));
      const Value change =
          magnitude(first - before) + magnitude(middle - first) + magnitude(last - middle);
      variation += choose(Value(0) < change, change / (magnitude(first) + change), Value(0));
    }
    const Value amount = choose(elapsed == Value(0), Value(root(share)),
                                tolerance_ + Value(kVariedPush) * variation);
    const Value rate = choose(Value(Real(1e-30)) < magnitude(step.h), amount / step.h, Value(0));
    TK_UNROLL for (int i = 0; i < shape.states; ++i) out[i] =
        rate * Value(direction(i)) * recent_size(lane, i);
  }

  // w and its slope at the start of a step.
  TK_LANE_FN void load(Lane& lane, const Value* push, Value* w, Value* slope) const {
    TK_SHAPE;
    copy_rows(w, w_, shape.states);
    TK_UNROLL for (int i = 0; i < shape.states; ++i) slope[i] = w_[shape.states + i] + push[i];
  }

  // Of an error estimate, beside all of w or, for a component that is far smaller, beside that.
  TK_LANE_FN Value squared_size(Lane& lane, const Value* estimates, const Value* end) const {
    TK_SHAPE;
    const Value whole = root(greater(squared_length(lane, end), Value(1)));
    const Value room(3 * root(static_cast<Real>(shape.states)));
    Value sum(0);
    TK_UNROLL for (int i = 0; i < shape.states; ++i) {
      const Value own = room * greater(recent_size(lane, i), magnitude(end[i]));
      const Value ratio = (estimates[i] + whole * Value(0)) / lesser(whole, own);
      sum += ratio * ratio;
    }
    return sum;
  }

  // The step's squared error over what is allowed, given that of y alone. A perturbation varies
  // more quickly than a solution, so it may err five times as much where y shows the same modes.
  // Its haste doubles the estimates.
  TK_LANE_FN Value squared_error(const Value& squared_estimate, const Value& of_y) const {
    const Value of_w = squared_estimate / (Value(4) * tolerance_ * tolerance_);
    const auto hidden = Value(kHidden) * of_y < of_w;
    // `greater` passes on only its first argument's NaN.
    return choose(of_y == of_y, greater(choose(hidden, of_w, Value(Real(0.04)) * of_w), of_y),
                  of_y);
  }

  // w changes sign at each step, or a steady push would soon stop exciting a fast mode.
  template <class Mask>
  TK_LANE_FN void accept(Lane& lane, const Mask& moved, const Step<Value>& step, const Value* push,
                         const Value* end, const Value* slope) const {
    TK_SHAPE;
    const Value scale = Value(-1) / root(squared_length(lane, end) + Value(Real(1e-30)));
    const Value shrunk = lesser(magnitude(scale), Value(1));
    TK_UNROLL for (int i = 0; i < shape.states; ++i) {
      w_[i] = choose(moved, scale * end[i], w_[i]);
      Value& size = recent_size(lane, i);
      size =
          choose(moved, greater(greater(shrunk * size, Value(kSmallest)), magnitude(w_[i])), size);
      w_[shape.states + i] = choose(moved, scale * (slope[i] - push[i]), w_[shape.states + i]);
    }
    TK_UNROLL for (int i = 0; i < shape.sampled_inputs; ++i) w_[3 * shape.states + i] =
        choose(moved, step.input(i, Value(1)), w_[3 * shape.states + i]);
  }

 private:
  static constexpr Real kFinest = static_cast<Real>(sizeof(Real) == 4 ? 1e-7 : 1e-15);
  static constexpr Real kCoarsest = Real(1e-3);
  static constexpr Real kHidden = 10000, kSmallest = Real(1e-20);
  static constexpr Real kVariedPush = Real(0.01);

  // Between 0.5 and 1 in size, in an order and with signs that follow no pattern.
  static TK_FN constexpr Real direction(int i) {
    const unsigned bits =
        (static_cast<unsigned>(i) + 1) * (static_cast<unsigned>(i) + 3) * 2654435761u;
    return static_cast<Real>(bits >> 15 & 1 ? -1 : 1) * static_cast<Real>(65536 + (bits >> 16)) /
           131072;
  }

  static TK_LANE_FN Value squared_length(Lane& lane, const Value* rows) {
    TK_SHAPE;
    Value sum(0);
    TK_UNROLL for (int i = 0; i < shape.states; ++i) sum += rows[i] * rows[i];
    return sum;
  }

  TK_LANE_FN Value& recent_size(Lane& lane, int i) const {
    TK_SHAPE;
    return w_[2 * shape.states + i];
  }

  const Controller<Lane>& controller_;
  Value* const w_;
  Value tolerance_;
};

}  // namespace tk
