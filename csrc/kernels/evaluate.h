// The kernels that apply a model to a batch of samples.
#pragma once

#include "models/model.h"

namespace tk {

// The model on samples. Under the expand plan, those that the guard accepts go through the
// polynomial and the others through the factors, so that none owes its accuracy to its batch.
template <class Lane>
struct SampleModel {
  using Value = typename Lane::Value;
  using Dense = Polynomial<Lane>;

  static TK_STAGE void forward(Lane& lane, const Value* x, Value* y) {
    TK_SHAPE;
    TK_IF(shape.expanded != 0) {
      if (Guard<Lane>::is_usable(lane)) {
        TK_ROWS(scaled, shape.inputs);
        const Guard<Lane> guard(lane, x, scaled);
        Dense::forward(lane, scaled, y);
        if (lane.keep_only(guard.accepts_values(lane, y))) return;
      }
    }
    Factored<Lane>::forward(lane, x, y);
  }

  // As Factored's. gx is null unless the shape wants it.
  static TK_STAGE void backward(Lane& lane, const Value* x, Value* gy, Value* gx,
                                SquaredError<Lane>* error) {
    TK_SHAPE;
    TK_IF(shape.expanded != 0) {
      if (Guard<Lane>::is_usable(lane)) {
        TK_IF((shape.wanted & kWantsInput) != 0) {
          if (try_all_gradients(lane, x, gy, gx, error)) return;
        }
        else if (try_weight_gradients(lane, x, gy, error)) return;
      }
    }
    Factored<Lane>::backward(lane, x, gy, gx, error);
  }

 private:
  static TK_LANE_FN bool try_weight_gradients(Lane& lane, const Value* x, Value* gy,
                                              SquaredError<Lane>* error) {
    TK_SHAPE;
    TK_ROWS(scaled, shape.inputs);
    const Guard<Lane> guard(lane, x, scaled);
    Value* const factors = error ? error->scale(lane) : gy;
    if (!keep_only(lane, guard.accepts_in_sum(lane, scaled, factors), factors)) return false;
    Dense::backward(lane, scaled, gy, nullptr, error);
    return true;
  }

  static TK_LANE_FN bool try_all_gradients(Lane& lane, const Value* x, Value* gy, Value* gx,
                                           SquaredError<Lane>* error) {
    TK_SHAPE;
    TK_ROWS(scaled, shape.inputs);
    TK_ROWS(monomials, shape.monomials);
    const Guard<Lane> guard(lane, x, scaled);
    Dense::fill_monomials(lane, scaled, monomials);
    auto kept = Value(0) == Value(0);
    if (error) {
      lane.apply(Dense::coefficients(shape), monomials, gy);
      kept = guard.accepts_values(lane, gy);
      error->replace_by_derivatives(lane, gy);
    }
    Dense::input_gradient(lane, scaled, gy, monomials, gx);
    Guard<Lane>::unscale_gradient(lane, gx);
    kept = kept & guard.accepts_gradient(lane, gy, gx);
    const bool served = keep_only(lane, kept, gy);
    if (error) error->keep_only(served ? kept : Value(0) != Value(0));
    if (served) lane.accumulate(Dense::coefficients(shape), gy, monomials);
    return served;
  }

  // Samples that are set aside must add nothing to this lane's sums.
  template <class Mask>
  static TK_LANE_FN bool keep_only(Lane& lane, const Mask& kept, Value* factors) {
    TK_SHAPE;
    if (!lane.any(!everywhere(kept))) return true;
    if (!lane.keep_only(kept)) return false;
    TK_UNROLL for (int q = 0; q < shape.outputs; ++q) factors[q] =
        choose(kept, factors[q], Value(0));
    return true;
  }
};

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
    SampleModel<Lane>::forward(lane, x, y);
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
    SampleModel<Lane>::backward(lane, x, gy, wants_input ? gx : nullptr, nullptr);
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
    SampleModel<Lane>::backward(lane, x, gy, wants_input ? gx : nullptr, &error);
    if (wants_input) lane.store(args.gx, 0, gx, shape.inputs);
    error.finish(lane);
  }
};

}  // namespace tk
