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

struct SampleLoss {
  static constexpr bool kGradients = true;
  struct Args {
    View x, gx;
    Targets targets;
  };

  template <class Lane>
  static TK_LANE_FN void run(Lane& lane, const Args& args) {
    TK_SHAPE;
    TK_ROWS(x, shape.inputs);
    TK_ROWS(gy, shape.outputs);
    TK_ROWS(gx, shape.inputs);
    TK_ROWS(targets, 2 * shape.outputs);
    lane.load(args.x, 0, x, shape.inputs);
    SquaredError<Lane> error(lane, args.targets, 0, targets);
    const bool wants_input = shape.wanted & kWantsInput;
    Model<Lane>::backward(lane, x, gy, wants_input ? gx : nullptr, &error);
    if (wants_input) lane.store(args.gx, 0, gx, shape.inputs);
    error.finish(lane);
  }
};

}  // namespace tk
