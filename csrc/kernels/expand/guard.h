// Tells, for each sample, whether the expanded polynomial is accurate there.
//
// Monomials can cancel where the factors do not, as beside a multiple root. The rounding error of
// the terms of degree k is at most a constant times |x|^k, so one short polynomial in |x|² bounds
// the whole error; bounds.h works it out. A result that does not dwarf that bound is not used.
// Sizes are compared as squares, and one that underflows or is NaN fails.
#pragma once

#include "../models/polynomial.h"

namespace tk {

// The relative error that the guard lets through. In float64 the coefficients are no more precise
// than the sum, so the promised 1e-9 keeps a margin for their own cancellation.
template <class Real>
constexpr double kGuardedError = sizeof(Real) == 4 ? 1e-3 : 3e-11;

template <class Real>
constexpr double kRounding = sizeof(Real) == 4 ? 6e-8 : 1.1e-16;

template <class Real>
constexpr Real kLeastSquare = sizeof(Real) == 4 ? Real(1e-36) : Real(1e-300);

template <class Lane>
class Guard {
  using Real = typename Lane::Real;
  using Value = typename Lane::Value;

 public:
  // False if the whole batch is better served by the factors, or these samples have failed before.
  static TK_LANE_FN bool is_usable(Lane& lane) {
    TK_SHAPE;
    return lane.weight(kScaling, kRadius * shape.inputs) >= 0 && !lane.was_set_aside();
  }

  // Writes the polynomial's arguments, which are zero where its monomials could overflow.
  TK_LANE_FN Guard(Lane& lane, const Value* x, Value* scaled) : square_(0) {
    TK_SHAPE;
    TK_UNROLL for (int i = 0; i < shape.inputs; ++i) {
      scaled[i] = (x[i] - scaling(lane, kCentre, i)) * scaling(lane, kInverseScale, i);
      square_ += scaled[i] * scaled[i];
    }
    const auto near = square_ <= entry(lane, kFarthest);
    if (everywhere(near)) return;
    TK_UNROLL for (int i = 0; i < shape.inputs; ++i) scaled[i] = choose(near, scaled[i], Value(0));
    square_ = choose(near, square_, Value(0) / Value(0));
  }

  // The mask of samples whose outputs are accurate beside their largest, and have the right signs.
  TK_LANE_FN auto accepts_values(Lane& lane, const Value* y) const {
    TK_SHAPE;
    constexpr Real kSignMargin = static_cast<Real>(4 * kGuardedError<Real>);
    const Value bound = least_accurate(lane, kValues);
    Value largest(0), least_margin(0);
    TK_UNROLL for (int q = 0; q < shape.outputs; ++q) {
      const Real share = kSignMargin * share_of(lane, q, kValues);
      const Value square = y[q] * y[q];
      largest = greater(largest, square);
      least_margin = lesser(least_margin, square - Value(share * share) * bound);
    }
    return (bound < largest) & (Value(0) <= least_margin);
  }

  // The same for the input's gradient gx, which comes of the cotangent gy.
  TK_LANE_FN auto accepts_gradient(Lane& lane, const Value* gy, const Value* gx) const {
    TK_SHAPE;
    Value largest(0);
    TK_UNROLL for (int i = 0; i < shape.inputs; ++i) largest = greater(largest, gx[i] * gx[i]);
    return is_dwarfed(lane, kGradient, gy, largest);
  }

  // The mask of samples that may add to a sum over the batch, with these factors on their outputs.
  // Nearly always their error is small beside what one of the probes adds, whatever their values.
  TK_LANE_FN auto accepts_in_sum(Lane& lane, const Value* scaled, const Value* factors) const {
    TK_SHAPE;
    const auto negligible = is_dwarfed(lane, kValues, factors, entry(lane, kLargestProbe));
    if (!lane.any(!everywhere(negligible))) return negligible;
    TK_ROWS(y, shape.outputs);
    Polynomial<Lane>::forward(lane, scaled, y);
    return negligible | accepts_values(lane, y);
  }

  // From the gradient by the polynomial's arguments to that by x.
  static TK_LANE_FN void unscale_gradient(Lane& lane, Value* gx) {
    TK_SHAPE;
    TK_UNROLL for (int i = 0; i < shape.inputs; ++i) gx[i] =
        gx[i] * scaling(lane, kInverseScale, i);
  }

  static TK_LANE_FN Value scaling(Lane& lane, int row, int i) {
    TK_SHAPE;
    return Value(lane.weight(kScaling, row * shape.inputs + i));
  }

 private:
  static TK_LANE_FN Value entry(Lane& lane, int i) { return Value(lane.weight(kErrorBound, i)); }

  static TK_LANE_FN Real share_of(Lane& lane, int output, Bounded what) {
    return lane.weight(kErrorShares, output * kBounded + what);
  }

  // The square of the least result that is accurate.
  TK_LANE_FN Value least_accurate(Lane& lane, Bounded what) const {
    TK_SHAPE;
    Value sum = entry(lane, kBoundTerms + shape.degree * kBounded + what);
    TK_UNROLL for (int k = shape.degree - 1; k >= 0; --k) sum =
        sum * square_ + entry(lane, kBoundTerms + k * kBounded + what);
    return sum;
  }

  // Whether the outputs' errors, times these factors, are small beside the root of `square`.
  TK_LANE_FN auto is_dwarfed(Lane& lane, Bounded what, const Value* factors,
                             const Value& square) const {
    TK_SHAPE;
    Value sum(0);
    TK_UNROLL for (int q = 0; q < shape.outputs; ++q) sum +=
        magnitude(factors[q]) * Value(share_of(lane, q, what));
    const Value error = sum * least_accurate(lane, what) * sum;
    // With no factor there is no error, unless the bound is NaN.
    return (error + Value(kLeastSquare<Real>) < square) | (error + sum == Value(0));
  }

  Value square_;  // |x|², or NaN where it is too large
};

}  // namespace tk
