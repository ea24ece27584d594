// What the solvers ask of a method, and the problem that they give it.
#pragma once

#include "../lane.h"

namespace tk {

constexpr int kCubicTerms = 4;

// What every solver reads.
struct InitialValueProblem {
  View y0;
  View times;   // [time, sample], always double
  View inputs;  // [interval, sample, input * kCubicTerms]: cubics in the interval's fraction
  Index intervals;
};

// A step of signed length h, which covers [start, start + length] of the inputs' interval.
template <class Value>
struct Step {
  Value h, start, length;
  const Value* inputs;

  // Input i at this fraction of the step.
  TK_LANE_FN Value input(int i, const Value& fraction) const {
    const Value s = start + fraction * length;
    const Value* cubic = inputs + i * kCubicTerms;
    return cubic[0] + s * (cubic[1] + s * (cubic[2] + s * cubic[3]));
  }
};

// A method with an error estimate. It keeps a step's work in the rows k, whose first are the slope
// at y. gk holds their cotangents.
template <class Method, class Lane, class Value = typename Lane::Value>
concept Stepper =
    requires(const Method& method, Lane& lane, const Step<Value>& step, const Value* y,
             const Value& fraction, Value* k, Value* out, Value* gk, Value measure(const Value*)) {
      Method::work_rows(lane.shape());
      // From y and its slope, the step's end. It returns the slope there.
      method.step(lane, y, step, k, out);
      // The step's squared error, where `measure` gives the squared size of an estimate of it.
      *out = method.squared_error(lane, step.h, k, measure);
      // The mask of slots where stability rather than accuracy seems to limit the step.
      everywhere(method.near_stability_limit(lane, k));
      // The solution at a fraction of the step, once that has been prepared.
      method.prepare_dense_output(lane, y, step, k);
      method.dense_output(lane, y, step.h, fraction, k, out);
      // These add to gk what a cotangent of the end, or of the dense output, owes the work.
      method.reverse_end(lane, y, step.h, gk);
      method.reverse_dense_output(lane, y, step.h, fraction, gk);
      // Takes gk and the cotangent of the end's slope back to y, its slope and the weights.
      method.reverse(lane, y, step, k, gk, out, out, /*reused=*/true, /*output=*/true);
    };

}  // namespace tk
