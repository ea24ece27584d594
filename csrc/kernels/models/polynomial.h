// The dense polynomial y = C m(x), with the monomials in the order 1, x, y, x², xy, y², ...
//
// In that order, the monomials of one degree that hold no variable before x_i are the last of
// their degree. x_i times that run gives the next run of the degree above, so no table is needed.
#pragma once

#include "traits.h"

namespace tk {

struct PolynomialTraits {
  static constexpr char kName[] = "polynomial";
  static constexpr int kLeastDegree = 0, kVariants = 1;
  static TK_FN constexpr int rank_count(const Choices&) { return 0; }

  template <class Add>
  static TK_FN constexpr void weights(const Choices& choices, const Add& add) {
    add("coefficients", kCoefficients,
        {choices.outputs, monomial_count(choices.inputs, choices.degree)});
  }

  // The planners price monomials themselves, since any model may be expanded into them.
  static TK_FN constexpr Footprint derive(Shape& shape) {
    shape.monomials = monomial_count(shape.inputs, shape.degree);
    shape.lower_monomials = monomial_count(shape.inputs, shape.degree - 1);
    return {0, 0, 0, 0, /*separable=*/true};
  }

  template <class Visit>
  static TK_FN constexpr void matrices(const Shape& shape, const Visit& visit) {
    visit(coefficients(shape));
  }

  // It is its own expansion.
  static TK_FN constexpr Polynomials expand(const Shape&, ProgramWriter&) { return {}; }

  static TK_FN constexpr Map coefficients(const Shape& shape) {
    return {shape.outputs, shape.monomials, kCoefficients, 0, kNoBlock, 0};
  }
};

template <ModelLane Lane>
struct Polynomial : PolynomialTraits {
  using Value = typename Lane::Value;

  static TK_STAGE void forward(Lane& lane, const Value* x, Value* y) {
    TK_SHAPE;
    TK_ROWS(monomials, shape.monomials);
    fill_monomials(lane, x, monomials);
    lane.apply(coefficients(shape), monomials, y);
  }

  template <class Seed>
  static TK_STAGE void backward(Lane& lane, const Value* x, Value* gy, Value* gx, Seed* seed) {
    TK_SHAPE;
    TK_ROWS(monomials, shape.monomials);
    fill_monomials(lane, x, monomials);
    if (seed) {
      lane.apply(coefficients(shape), monomials, gy);
      seed->replace_by_derivatives(lane, gy);
    }
    lane.accumulate(coefficients(shape), gy, monomials);
    if (gx) input_gradient(lane, x, gy, monomials, gx);
  }

  static TK_LANE_FN void fill_monomials(Lane& lane, const Value* x, Value* monomials) {
    TK_SHAPE;
    monomials[0] = Value(1);
    int end = 1;
    TK_REPEAT(shape.degree, [&](int below) TK_LAMBDA {
      const int parents_end = end;
      TK_REPEAT(shape.inputs, [&](int i) TK_LAMBDA {
        const int count = lane.run_length(shape.inputs - i, below);
        kronecker(monomials + end, x + i, 1, monomials + parents_end - count, count);
        end += count;
      });
    });
  }

  static TK_LANE_FN void input_gradient(Lane& lane, const Value* x, const Value* gy,
                                        const Value* monomials, Value* gx) {
    TK_SHAPE;
    TK_ROWS(gmonomials, shape.monomials);
    lane.template apply_transposed<false>(coefficients(shape), gy, gmonomials);
    zero_rows(gx, shape.inputs);
    int end = shape.monomials;
    TK_REPEAT(shape.degree, [&](int higher) TK_LAMBDA {
      const int below = shape.degree - 1 - higher;
      const int parents_end = end - lane.run_length(shape.inputs, below + 1);
      TK_REPEAT(shape.inputs, [&](int later) TK_LAMBDA {
        const int i = shape.inputs - 1 - later;
        const int count = lane.run_length(shape.inputs - i, below);
        const Value variable = x[i];
        Value sum = gx[i];
        TK_UNROLL for (int j = count; j > 0; --j) {
          const Value g = gmonomials[end - j];
          sum += g * monomials[parents_end - j];
          gmonomials[parents_end - j] += g * variable;
        }
        gx[i] = sum;
        end -= count;
      });
    });
  }
};

}  // namespace tk
