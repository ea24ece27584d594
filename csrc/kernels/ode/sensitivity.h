// A polynomial ODE together with its forward sensitivities, as one larger vector field.
//
// The state is y, then one tangent per start value, then one per chosen coefficient. A Runge-Kutta
// step of this field is exactly the derivative of the same step of y.
#pragma once

#include "../models/polynomial.h"

namespace tk {

template <class Lane>
struct Sensitivity {
  using Value = typename Lane::Value;

  // kDerivatives holds the coefficients of each ∂f_i/∂y_j, and kTerms an (output, monomial) pair
  // for each of the last `terms` tangents. A pair that is out of range adds nothing.
  static TK_STAGE void forward(Lane& lane, const Value* x, Value* slope) {
    TK_SHAPE;
    TK_ROWS(point, shape.inputs);
    TK_ROWS(monomials, shape.monomials);
    TK_ROWS(jacobian, shape.outputs * shape.outputs);
    const int size = shape.outputs;
    copy_rows(point, x, size);
    copy_rows(point + size, x + shape.states, shape.sampled_inputs);
    Polynomial<Lane>::fill_monomials(lane, point, monomials);
    lane.apply(Polynomial<Lane>::coefficients(shape), monomials, slope);
    lane.apply({size * size, shape.lower_monomials, kDerivatives, 0, kNoBlock, 0}, monomials,
               jacobian);
    TK_UNROLL for (int row = size; row < shape.states; row += size)
        contract(slope + row, size, jacobian, size, 1, x + row, size);
    TK_UNROLL for (int term = 0; term < shape.terms; ++term) {
      const auto output = lane.weight(kTerms, 2 * term);
      const auto monomial = lane.weight(kTerms, 2 * term + 1);
      if (!(0 <= output && output < size && 0 <= monomial && monomial < shape.monomials)) continue;
      Value* const tangent = slope + shape.states - (shape.terms - term) * size;
      lane.set(tangent, size, static_cast<int>(output),
               lane.get(tangent, size, static_cast<int>(output)) +
                   lane.get(monomials, shape.monomials, static_cast<int>(monomial)));
    }
  }
};

}  // namespace tk
