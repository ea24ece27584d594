// One explicit Runge-Kutta step and its exact adjoint. Slope i is the i-th `size` rows of k.
#pragma once

#include "../models/model.h"
#include "sensitivity.h"
#include "stepper.h"

namespace tk {

// A field gives the slope at x, which is its `size` states and then the sampled inputs.
template <class Lane>
struct ModelField {
  using Value = typename Lane::Value;

  static TK_FN constexpr int size(const Shape& shape) { return shape.states; }

  TK_LANE_FN void slope(Lane& lane, const Value* x, Value* out) const {
    TK_SHAPE;
    TK_IF(shape.sensitivities != 0) Sensitivity<Lane>::forward(lane, x, out);
    else Model<Lane>::forward(lane, x, out);
  }
};

template <class Lane, class Field = ModelField<Lane>>
struct RungeKutta {
  using Real = typename Lane::Real;
  using Value = typename Lane::Value;

  Field field;

  static TK_FN constexpr int work_rows(const Shape& shape) {
    return (shape.tableau.stages + 1) * Field::size(shape);
  }

  // Returns the slope at the end. An input may jump where a step starts, so with inputs the first
  // slope is taken afresh.
  TK_LANE_FN const Value* step(Lane& lane, const Value* y, const Step<Value>& step, Value* k,
                               Value* end) const {
    TK_SHAPE;
    slopes(lane, shape.drives > 0 ? 0 : 1, shape.tableau.stages + 1, y, step, k);
    combine(lane, shape.tableau.stages, y, step.h, k, end);
    return k + shape.tableau.stages * Field::size(shape);
  }

  static TK_LANE_FN void error(Lane& lane, const Value& h, const Value* k, Value* out) {
    TK_SHAPE;
    TK_UNROLL for (int i = 0; i < Field::size(shape); ++i) out[i] =
        h * weighted(lane, shape.tableau.error, shape.tableau.stages + 1, k + i);
  }

  // The last two slopes are taken at the same time, so their difference estimates |hλ|.
  static TK_LANE_FN auto near_stability_limit(Lane& lane, const Value* k) {
    TK_SHAPE;
    const int last = shape.tableau.stages, size = Field::size(shape);
    Value slope_gap(0), point_gap(0);
    TK_UNROLL for (int i = 0; i < size; ++i) {
      Value gap(0);
      TK_UNROLL for (int j = 0; j < last; ++j) gap +=
          Value(static_cast<Real>(shape.tableau.a[last][j] - shape.tableau.a[last - 1][j])) *
          k[j * size + i];
      point_gap += gap * gap;
      gap = k[last * size + i] - k[(last - 1) * size + i];
      slope_gap += gap * gap;
    }
    return Value(4) * point_gap < slope_gap;
  }

  static TK_LANE_FN void dense_output(Lane& lane, const Value* y, const Value& h,
                                      const Value& fraction, const Value* k, Value* out) {
    TK_SHAPE;
    copy_rows(out, y, shape.states);
    TK_UNROLL for (int j = 0; j <= shape.tableau.stages; ++j) {
      const Value weight = h * dense_weight(lane, j, fraction);
      TK_UNROLL for (int i = 0; i < shape.states; ++i) out[i] += weight * k[j * shape.states + i];
    }
  }

  static TK_LANE_FN void reverse_end(Lane& lane, const Value* cotangent, const Value& h,
                                     Value* gk) {
    TK_SHAPE;
    spread(lane, shape.tableau.stages, cotangent, h, gk);
  }

  static TK_LANE_FN void reverse_dense_output(Lane& lane, const Value* cotangent, const Value& h,
                                              const Value& fraction, Value* gk) {
    TK_SHAPE;
    TK_UNROLL for (int j = 0; j <= shape.tableau.stages; ++j) {
      const Value weight = h * dense_weight(lane, j, fraction);
      TK_UNROLL for (int i = 0; i < shape.states; ++i) gk[j * shape.states + i] +=
          weight * cotangent[i];
    }
  }

  // k comes in with the first slope, and gk with all but the cotangent `gslope` of the last. Adds
  // y's cotangent to gy. If `reused`, the first slope was the last of the step before, and its
  // cotangent is left in gslope for that step.
  TK_LANE_FN void reverse(Lane& lane, const Value* y, const Step<Value>& step, Value* k, Value* gk,
                          Value* gy, Value* gslope, bool reused) const {
    TK_SHAPE;
    const int stages = shape.tableau.stages;
    slopes(lane, shape.drives > 0 ? 0 : 1, stages, y, step, k);
    const auto moved = step.h != Value(0);
    TK_UNROLL for (int i = 0; i < shape.states; ++i) {
      gk[stages * shape.states + i] += choose(moved, gslope[i], Value(0));
      gk[i] += choose(moved, Value(0), gslope[i]);
    }
    reverse_slopes(lane, reused, stages + 1, y, step, k, gk, gy, true);
    TK_IF(shape.drives == 0) copy_rows(gslope, gk, shape.states);
  }

  // out = y + h Σ a[row][j] k[j]
  static TK_LANE_FN void combine(Lane& lane, int row, const Value* y, const Value& h,
                                 const Value* k, Value* out) {
    TK_SHAPE;
    if (row == 0) return copy_rows(out, y, Field::size(shape));
    const int terms = kSelectsSlopes ? shape.tableau.stages : row;
    TK_UNROLL for (int i = 0; i < Field::size(shape); ++i) out[i] =
        y[i] + h * weighted(lane, shape.tableau.a[row], terms, k + i);
  }

  TK_STAGE void slopes(Lane& lane, int first, int last, const Value* y, const Step<Value>& step,
                       Value* k) const {
    TK_SHAPE;
    TK_ROWS(x, Field::size(shape) + shape.drives);
    TK_ROWS(selected, kSelectsSlopes ? Field::size(shape) : 0);
    const int size = Field::size(shape);
    each_index<Lane::kUnrollsStages>(first, last, [&](int stage) TK_LAMBDA {
      stage_input(lane, stage, y, step, k, x);
      Value* const slope = kSelectsSlopes ? selected : k + stage * size;
      field.slope(lane, x, slope);
      if constexpr (kSelectsSlopes) {
        TK_UNROLL for (int j = first; j < last; ++j)
            lane.copy_if(j == stage, k + j * size, slope, size);
      }
    });
  }

  // Adds to gk what the cotangent of y + h Σ a[row][j] k[j] owes the slopes.
  static TK_LANE_FN void spread(Lane& lane, int row, const Value* cotangent, const Value& h,
                                Value* gk) {
    TK_SHAPE;
    TK_UNROLL for (int j = 0; j < (kSelectsSlopes ? shape.tableau.stages : row); ++j) {
      const Real weight = static_cast<Real>(shape.tableau.a[row][j]);
      if (weight == 0) continue;
      const Value scale = Value(weight) * h;
      TK_UNROLL for (int i = 0; i < shape.states; ++i) gk[j * shape.states + i] +=
          scale * cotangent[i];
    }
  }

  // Takes the cotangents gk of slopes `first` to `count` back to the weights, and adds y's to gy.
  static TK_STAGE void reverse_slopes(Lane& lane, int first, int count, const Value* y,
                                      const Step<Value>& step, const Value* k, Value* gk, Value* gy,
                                      bool wants_start) {
    TK_SHAPE;
    TK_ROWS(x, shape.inputs);
    TK_ROWS(gx, shape.inputs);
    TK_ROWS(selected, kSelectsSlopes ? shape.states : 0);
    each_index<Lane::kUnrollsStages>(0, count, [&](int from_end) TK_LAMBDA {
      const int stage = count - 1 - from_end;
      if (stage < first) return;
      Value* cotangent = kSelectsSlopes ? selected : gk + stage * shape.states;
      if constexpr (kSelectsSlopes) {
        TK_UNROLL for (int j = 0; j < count; ++j)
            lane.copy_if(j == 0 || j == stage, selected, gk + j * shape.states, shape.states);
      }
      stage_input(lane, stage, y, step, k, x);
      // A slot that does not matter may hold inf, and 0 × inf would poison everyone's gradient.
      auto matters = cotangent[0] != Value(0);
      TK_UNROLL for (int i = 1; i < shape.states; ++i) matters =
          matters | (cotangent[i] != Value(0));
      TK_UNROLL for (int i = 0; i < shape.inputs; ++i) x[i] =
          choose(matters, x[i], Model<Lane>::harmless_input(lane, i));
      const bool wants_input = wants_start || stage > 0 || Lane::kScarceRows;
      Model<Lane>::backward(lane, x, cotangent, wants_input ? gx : nullptr);
      if (!wants_input) return;
      TK_UNROLL for (int i = 0; i < shape.states; ++i) gy[i] += gx[i];
      spread(lane, stage, gx, step.h, gk);
    });
  }

 private:
  // Registers have no addresses, so a loop over stages that stays rolled selects among the slopes.
  static constexpr bool kSelectsSlopes = Lane::kScarceRows && !Lane::kUnrollsStages;

  // Σ weights[j] k[j] for one component.
  static TK_LANE_FN Value weighted(Lane& lane, const double* weights, int terms, const Value* k) {
    TK_SHAPE;
    Value sum(0);
    TK_UNROLL for (int j = 0; j < terms; ++j) {
      const Real weight = static_cast<Real>(weights[j]);
      if (weight != 0) sum += Value(weight) * k[j * Field::size(shape)];
    }
    return sum;
  }

  static TK_LANE_FN Value dense_weight(Lane& lane, int slope, const Value& fraction) {
    TK_SHAPE;
    Value weight(static_cast<Real>(shape.tableau.dense[slope][kDenseDegree - 1]));
    TK_UNROLL for (int p = kDenseDegree - 2; p >= 0; --p) weight =
        weight * fraction + Value(static_cast<Real>(shape.tableau.dense[slope][p]));
    return weight * fraction;
  }

  static TK_LANE_FN void stage_input(Lane& lane, int stage, const Value* y, const Step<Value>& step,
                                     const Value* k, Value* x) {
    TK_SHAPE;
    combine(lane, stage, y, step.h, k, x);
    TK_UNROLL for (int i = 0; i < shape.drives; ++i) x[Field::size(shape) + i] =
        step.input(i, Value(static_cast<Real>(shape.tableau.c[stage])));
  }
};

}  // namespace tk
