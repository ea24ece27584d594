// The model that a shape names. A new model is one file in this folder and a line in each switch.
#pragma once

#include "pinet.h"
#include "polynomial.h"
#include "tucker.h"

namespace tk {

// Under the expand plan, samples inside the frame go through the expanded polynomial. Any others
// would lose accuracy there, so they go through the factors.
template <class Lane>
struct Model {
  using Value = typename Lane::Value;

  static TK_STAGE void forward(Lane& lane, const Value* x, Value* y) {
    TK_SHAPE;
    TK_IF(shape.expanded != 0) {
      TK_ROWS(framed, shape.inputs);
      if (everywhere(to_frame(lane, x, framed))) return Polynomial<Lane>::forward(lane, framed, y);
    }
    TK_IF(shape.kind == kTucker) Tucker<Lane>::forward(lane, x, y);
    TK_IF(shape.kind == kPiNet) PiNet<Lane>::forward(lane, x, y);
    TK_IF(shape.kind == kPolynomial) Polynomial<Lane>::forward(lane, x, y);
  }

  // Sums the weights' gradients for the cotangent gy, and writes x's to gx unless that is null.
  // Given an error, the cotangent is that error's derivative, and gy is only room for it.
  static TK_STAGE void backward(Lane& lane, const Value* x, Value* gy, Value* gx,
                                SquaredError<Lane>* error = nullptr) {
    TK_SHAPE;
    TK_IF(shape.expanded != 0) {
      TK_ROWS(framed, shape.inputs);
      if (!lane.any(!everywhere(to_frame(lane, x, framed)))) {
        Polynomial<Lane>::backward(lane, framed, gy, gx, error);
        if (!gx) return;
        TK_UNROLL for (int i = 0; i < shape.inputs; ++i) gx[i] =
            gx[i] * frame(lane, kInverseScale, i);
        return;
      }
    }
    TK_IF(shape.kind == kTucker) Tucker<Lane>::backward(lane, x, gy, gx, error);
    TK_IF(shape.kind == kPiNet) PiNet<Lane>::backward(lane, x, gy, gx, error);
    TK_IF(shape.kind == kPolynomial) Polynomial<Lane>::backward(lane, x, gy, gx, error);
  }

  // An input at which nothing overflows, for slots whose result is not used.
  static TK_LANE_FN Value harmless_input(Lane& lane, int i) {
    TK_SHAPE;
    return shape.expanded ? frame(lane, kCentre, i) : Value(0);
  }

 private:
  static TK_LANE_FN Value frame(Lane& lane, int row, int i) {
    TK_SHAPE;
    return Value(lane.weight(kFrame, row * shape.inputs + i));
  }

  // Returns the mask of slots that are inside the frame.
  static TK_LANE_FN auto to_frame(Lane& lane, const Value* x, Value* framed) {
    TK_SHAPE;
    auto inside = Value(0) == Value(0);
    TK_UNROLL for (int i = 0; i < shape.inputs; ++i) {
      const Value offset = x[i] - frame(lane, kCentre, i);
      inside = inside & (magnitude(offset) <= frame(lane, kRadius, i));
      framed[i] = offset * frame(lane, kInverseScale, i);
    }
    return inside;
  }
};

}  // namespace tk
