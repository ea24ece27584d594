// The model that a shape names. A new model is one file in this folder and a line in each switch.
#pragma once

#include "../expand/guard.h"
#include "pinet.h"
#include "polynomial.h"
#include "tucker.h"

namespace tk {

// The model from its own weights, whether or not it has been expanded.
template <class Lane>
struct Contraction {
  using Value = typename Lane::Value;

  static TK_LANE_FN void forward(Lane& lane, const Value* x, Value* y) {
    TK_SHAPE;
    TK_IF(shape.kind == kTucker) Tucker<Lane>::forward(lane, x, y);
    TK_IF(shape.kind == kPiNet) PiNet<Lane>::forward(lane, x, y);
    TK_IF(shape.kind == kPolynomial) Polynomial<Lane>::forward(lane, x, y);
  }

  // Sums the weights' gradients for the cotangent gy, and writes x's to gx unless that is null.
  // Given an error, the cotangent is that error's derivative, and gy is only room for it.
  static TK_LANE_FN void backward(Lane& lane, const Value* x, Value* gy, Value* gx,
                                  SquaredError<Lane>* error = nullptr) {
    TK_SHAPE;
    TK_IF(shape.kind == kTucker) Tucker<Lane>::backward(lane, x, gy, gx, error);
    TK_IF(shape.kind == kPiNet) PiNet<Lane>::backward(lane, x, gy, gx, error);
    TK_IF(shape.kind == kPolynomial) Polynomial<Lane>::backward(lane, x, gy, gx, error);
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
    Contraction<Lane>::forward(lane, x, y);
  }

  static TK_STAGE void backward(Lane& lane, const Value* x, Value* gy, Value* gx,
                                SquaredError<Lane>* error = nullptr) {
    TK_SHAPE;
    TK_IF(shape.expanded != 0) {
      TK_ROWS(scaled, shape.inputs);
      if (!lane.any(!everywhere(scale(lane, x, scaled)))) {
        Polynomial<Lane>::backward(lane, scaled, gy, gx, error);
        if (gx) Guard<Lane>::unscale_gradient(lane, gx);
        return;
      }
    }
    Contraction<Lane>::backward(lane, x, gy, gx, error);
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
