// The passes of the model that a shape names.
#pragma once

#include "../expand/guard.h"
#include "list.h"

namespace tk {

// The model from its own weights, whether or not it has been expanded. Each model's header has
// these two functions.
template <class Lane>
struct Factored {
  using Value = typename Lane::Value;

  static TK_LANE_FN void forward(Lane& lane, const Value* x, Value* y) {
    TK_SHAPE;
#define TK_CASE(Name) TK_IF(shape.kind == k##Name) Name<Lane>::forward(lane, x, y);
    TK_MODELS(TK_CASE)
#undef TK_CASE
  }

  // Sums the weights' gradients for the cotangent gy, and writes x's to gx unless that is null.
  // A seed that is not null, such as a SquaredError, makes the cotangent from the outputs that the
  // pass recomputes; gy is then only room for it.
  template <class Seed>
  static TK_LANE_FN void backward(Lane& lane, const Value* x, Value* gy, Value* gx, Seed* seed) {
    TK_SHAPE;
#define TK_CASE(Name) TK_IF(shape.kind == k##Name) Name<Lane>::backward(lane, x, gy, gx, seed);
    TK_MODELS(TK_CASE)
#undef TK_CASE
  }
};

// The model as a solver's vector field. There an error counts beside the state and not beside the
// slope, so the expansion serves within a radius (expand/probes.h), and the factors beyond it.
template <class Lane>
struct Model {
  using Value = typename Lane::Value;

  static TK_STAGE void forward(Lane& lane, const Value* x, Value* y) {
    TK_SHAPE;
    TK_IF(shape.expanded != 0) {
      TK_ROWS(scaled, shape.inputs);
      if (everywhere(scale(lane, x, scaled))) return Polynomial<Lane>::forward(lane, scaled, y);
    }
    Factored<Lane>::forward(lane, x, y);
  }

  template <class Seed = SquaredError<Lane>>
  static TK_STAGE void backward(Lane& lane, const Value* x, Value* gy, Value* gx,
                                Seed* seed = nullptr) {
    TK_SHAPE;
    TK_IF(shape.expanded != 0) {
      TK_ROWS(scaled, shape.inputs);
      if (!lane.any(!everywhere(scale(lane, x, scaled)))) {
        Polynomial<Lane>::backward(lane, scaled, gy, gx, seed);
        if (gx) Guard<Lane>::unscale_gradient(lane, gx);
        return;
      }
    }
    Factored<Lane>::backward(lane, x, gy, gx, seed);
  }

  // An input at which nothing overflows, for slots whose result is not used.
  static TK_LANE_FN Value harmless_input(Lane& lane, int i) {
    TK_SHAPE;
    return shape.expanded ? Guard<Lane>::scaling(lane, kCentre, i) : Value(0);
  }

 private:
  // Returns the mask of slots that are within the radius.
  static TK_LANE_FN auto scale(Lane& lane, const Value* x, Value* scaled) {
    TK_SHAPE;
    auto inside = Value(0) == Value(0);
    TK_UNROLL for (int i = 0; i < shape.inputs; ++i) {
      const Value offset = x[i] - Guard<Lane>::scaling(lane, kCentre, i);
      inside = inside & (magnitude(offset) <= Guard<Lane>::scaling(lane, kRadius, i));
      scaled[i] = offset * Guard<Lane>::scaling(lane, kInverseScale, i);
    }
    return inside;
  }
};

}  // namespace tk
