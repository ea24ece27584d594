// The loss of the trainers: factor · Σ (scale · (y - target))².
#pragma once

#include "lane.h"

namespace tk {

struct Targets {
  View values, scale;  // a scale with no data is 1
  double factor;
};

// One step's share of the loss. A backward pass that is given one differentiates it at the outputs
// that it recomputes anyway, and so needs no forward pass before it.
template <class Lane>
class SquaredError {
  using Value = typename Lane::Value;

 public:
  // `rows` has room for twice the outputs.
  TK_LANE_FN SquaredError(Lane& lane, const Targets& targets, Index step, Value* rows)
      : rows_(rows), factor_(static_cast<typename Lane::Real>(targets.factor)), sum_(0) {
    TK_SHAPE;
    Value* const scale = this->scale(lane);
    lane.load(targets.values, step, rows, shape.outputs);
    const bool scaled = targets.scale.data;
    if (scaled) lane.load(targets.scale, step, scale, shape.outputs);
    const auto valid = lane.valid();
    TK_UNROLL for (int q = 0; q < shape.outputs; ++q) scale[q] =
        choose(valid, scaled ? scale[q] : Value(1), Value(0));
  }

  // A scale of zero leaves an output out.
  TK_LANE_FN Value* scale(Lane& lane) const {
    TK_SHAPE;
    return rows_ + shape.outputs;
  }

  // The derivative by output q. Call it once for each output, then `finish`.
  TK_LANE_FN Value derivative(Lane& lane, int q, const Value& y) {
    TK_SHAPE;
    const Value scale = lane.get(rows_ + shape.outputs, shape.outputs, q);
    const Value error =
        choose(scale == Value(0), Value(0), scale * (y - lane.get(rows_, shape.outputs, q)));
    sum_ += error * error;
    return (factor_ + factor_) * scale * error;
  }

  TK_LANE_FN void replace_by_derivatives(Lane& lane, Value* y) {
    TK_SHAPE;
    TK_UNROLL for (int q = 0; q < shape.outputs; ++q) y[q] = derivative(lane, q, y[q]);
  }

  // Forgets the other samples' errors so far.
  template <class Mask>
  TK_LANE_FN void keep_only(const Mask& kept) {
    sum_ = choose(kept, sum_, Value(0));
  }

  TK_LANE_FN void finish(Lane& lane) const { lane.add_loss(factor_ * sum_); }

 private:
  Value* const rows_;
  const Value factor_;
  Value sum_;
};

}  // namespace tk
