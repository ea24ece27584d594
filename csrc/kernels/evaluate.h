// The kernels that apply a model to a batch of samples.
#pragma once

#include "models/model.h"

namespace tk {

struct Evaluate {
  static constexpr bool kGradients = false;
  struct Args {
    View x, y;
  };

  template <class Lane>
  static TK_LANE_FN void run(Lane& lane, const Args& args) {
    TK_SHAPE;
    TK_ROWS(x, shape.inputs);
    TK_ROWS(y, shape.outputs);
    lane.load(args.x, 0, x, shape.inputs);
    Model<Lane>::forward(lane, x, y);
    lane.store(args.y, 0, y, shape.outputs);
  }
};

struct EvaluateBackward {
  static constexpr bool kGradients = true;
  struct Args {
    View x, gy, gx;
  };

  template <class Lane>
  static TK_LANE_FN void run(Lane& lane, const Args& args) {
    using Value = typename Lane::Value;
    TK_SHAPE;
    TK_ROWS(x, shape.inputs);
    TK_ROWS(gy, shape.outputs);
    TK_ROWS(gx, shape.inputs);
    lane.load(args.x, 0, x, shape.inputs);
    lane.load(args.gy, 0, gy, shape.outputs);
    const auto valid = lane.valid();
    TK_UNROLL for (int q = 0; q < shape.outputs; ++q) gy[q] = choose(valid, gy[q], Value(0));
    const bool wants_input = shape.wanted & kWantsInput;
    Model<Lane>::backward(lane, x, gy, wants_input ? gx : nullptr);
    if (wants_input) lane.store(args.gx, 0, gx, shape.inputs);
  }
};

// The loss is factor · Σ (scale · (y - target))².
struct Targets {
  View values, scale;
  double factor;
};

// Adds one step's share of the loss, and adds its derivative by y to gy.
template <class Lane, class Value>
TK_LANE_FN void add_squared_error(Lane& lane, const Targets& targets, Index step, const Value* y,
                                  Value* gy) {
  using Real = typename Lane::Real;
  TK_SHAPE;
  TK_ROWS(target, shape.outputs);
  TK_ROWS(scale, shape.outputs);
  lane.load(targets.values, step, target, shape.outputs);
  lane.load(targets.scale, step, scale, shape.outputs);
  const auto valid = lane.valid();
  const Value factor(static_cast<Real>(targets.factor));
  Value sum(0);
  TK_UNROLL for (int q = 0; q < shape.outputs; ++q) {
    const Value error = choose(valid, scale[q] * (y[q] - target[q]), Value(0));
    sum += error * error;
    gy[q] += (factor + factor) * scale[q] * error;
  }
  lane.add_loss(factor * sum);
}

struct SampleLoss {
  static constexpr bool kGradients = true;
  struct Args {
    View x;
    Targets targets;
  };

  template <class Lane>
  static TK_LANE_FN void run(Lane& lane, const Args& args) {
    TK_SHAPE;
    TK_ROWS(x, shape.inputs);
    TK_ROWS(y, shape.outputs);
    TK_ROWS(gy, shape.outputs);
    lane.load(args.x, 0, x, shape.inputs);
    Model<Lane>::forward(lane, x, y);
    zero_rows(gy, shape.outputs);
    add_squared_error(lane, args.targets, 0, y, gy);
    Model<Lane>::backward(lane, x, gy, nullptr);
  }
};

}  // namespace tk
