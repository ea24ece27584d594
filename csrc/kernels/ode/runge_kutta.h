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

#ifndef TK_FIXED_SHAPE
#define TK_TABLEAU(name) methods::name(),
inline constexpr Tableau kTableaus[] = {TK_METHODS(TK_TABLEAU)};
#undef TK_TABLEAU
#endif

template <class Lane, class Field = ModelField<Lane>>
struct RungeKutta {
  using Real = typename Lane::Real;
  using Value = typename Lane::Value;

  Field field;

  static TK_FN constexpr int work_rows(const Shape& shape) {
    return slope_count(shape) * Field::size(shape);
  }

  // Returns the slope at the end. An input may jump where a step starts, so with inputs the first
  // slope is taken afresh.
  TK_LANE_FN const Value* step(Lane& lane, const Value* y, const Step<Value>& step, Value* k,
                               Value* end) const {
    TK_SHAPE;
    slopes(lane, shape.sampled_inputs > 0 ? 0 : 1, shape.tableau.stages + 1, y, step, k);
    combine(lane, shape.tableau.stages, y, step.h, k, end);
    return k + shape.tableau.stages * Field::size(shape);
  }

  // Of the `states` components from k on.
  template <class Measure>
  static TK_LANE_FN Value squared_error(Lane& lane, const Value& h, const Value* k,
                                        Measure measure) {
    TK_SHAPE;
    TK_ROWS(estimates, shape.states);
    const auto squared = [&](const double* weights) TK_LAMBDA {
      TK_UNROLL for (int i = 0; i < shape.states; ++i) estimates[i] =
          h * weighted(lane, weights, shape.tableau.stages + 1, k + i);
      return measure(estimates);
    };
    const Value fine = squared(table(lane).errors[0]);
    TK_IF(shape.tableau.error_orders[1] == 0) return fine;
    else {
      // The step's own error is to the finer estimate about as that is to the coarser.
      const Value both = fine + Value(Real(0.01)) * squared(table(lane).errors[1]);
      return choose((Value(0) < both) & (both - both == Value(0)), fine * (fine / both), both);
    }
  }

  // The last two slopes are taken at the same time, so their difference estimates |hλ|.
  static TK_LANE_FN auto near_stability_limit(Lane& lane, const Value* k) {
    TK_SHAPE;
    const int last = shape.tableau.stages, size = Field::size(shape);
    Value slope_gap(0), point_gap(0);
    TK_UNROLL for (int i = 0; i < size; ++i) {
      Value gap(0);
      TK_UNROLL for (int j = 0; j < last; ++j) gap +=
          Value(static_cast<Real>(table(lane).a[last][j] - table(lane).a[last - 1][j])) *
          k[j * size + i];
      point_gap += gap * gap;
      gap = k[last * size + i] - k[(last - 1) * size + i];
      slope_gap += gap * gap;
    }
    return Value(4) * point_gap < slope_gap;
  }

  TK_LANE_FN void prepare_dense_output(Lane& lane, const Value* y, const Step<Value>& step,
                                       Value* k) const {
    TK_SHAPE;
    TK_IF(slope_count(shape) > shape.tableau.stages + 1)
    slopes(lane, shape.tableau.stages + 1, slope_count(shape), y, step, k);
  }

  static TK_LANE_FN void dense_output(Lane& lane, const Value* y, const Value& h,
                                      const Value& fraction, const Value* k, Value* out) {
    TK_SHAPE;
    copy_rows(out, y, shape.states);
    each_dense_weight(lane, h, fraction, [&](int j, const Value& weight) TK_LAMBDA {
      TK_UNROLL for (int i = 0; i < shape.states; ++i) out[i] += weight * k[j * shape.states + i];
    });
  }

  static TK_LANE_FN void reverse_end(Lane& lane, const Value* cotangent, const Value& h,
                                     Value* gk) {
    TK_SHAPE;
    spread(lane, shape.tableau.stages, cotangent, h, gk);
  }

  static TK_LANE_FN void reverse_dense_output(Lane& lane, const Value* cotangent, const Value& h,
                                              const Value& fraction, Value* gk) {
    TK_SHAPE;
    each_dense_weight(lane, h, fraction, [&](int j, const Value& weight) TK_LAMBDA {
      TK_UNROLL for (int i = 0; i < shape.states; ++i) gk[j * shape.states + i] +=
          weight * cotangent[i];
    });
  }

  // k comes in with the first slope, and gk with all but the cotangent `gslope` of the last. Adds
  // y's cotangent to gy. If `reused`, the first slope was the last of the step before, and its
  // cotangent is left in gslope for that step. `output` says whether any slot used the dense
  // output.
  TK_LANE_FN void reverse(Lane& lane, const Value* y, const Step<Value>& step, Value* k, Value* gk,
                          Value* gy, Value* gslope, bool reused, bool output) const {
    TK_SHAPE;
    const int stages = shape.tableau.stages, count = output ? slope_count(shape) : stages + 1;
    slopes(lane, shape.sampled_inputs > 0 ? 0 : 1, count - 1, y, step, k);
    const auto moved = step.h != Value(0);
    TK_UNROLL for (int i = 0; i < shape.states; ++i) {
      gk[stages * shape.states + i] += choose(moved, gslope[i], Value(0));
      gk[i] += choose(moved, Value(0), gslope[i]);
    }
    reverse_slopes(lane, reused, count, y, step, k, gk, gy, true);
    TK_IF(shape.sampled_inputs == 0) copy_rows(gslope, gk, shape.states);
  }

  // out = y + h Σ a[row][j] k[j]
  static TK_LANE_FN void combine(Lane& lane, int row, const Value* y, const Value& h,
                                 const Value* k, Value* out) {
    TK_SHAPE;
    if (row == 0) return copy_rows(out, y, Field::size(shape));
    TK_UNROLL for (int i = 0; i < Field::size(shape); ++i) out[i] =
        y[i] + h * weighted(lane, table(lane).a[row], row, k + i);
  }

  TK_STAGE void slopes(Lane& lane, int first, int last, const Value* y, const Step<Value>& step,
                       Value* k) const {
    TK_SHAPE;
    TK_ROWS(x, Field::size(shape) + shape.sampled_inputs);
    TK_ROWS(latest, kBranches ? Field::size(shape) : 0);
    const int size = Field::size(shape);
    each_index<Lane::kUnrollsStages>(first, last, [&](int stage) TK_LAMBDA {
      as_constant(lane, stage, [&](int known) TK_LAMBDA {
        if constexpr (kBranches)
          if (known > 0) lane.copy_if(known > first, k + (known - 1) * size, latest, size);
        stage_input(lane, known, y, step, k, x);
      });
      field.slope(lane, x, kBranches ? latest : k + stage * size);
    });
    if constexpr (kBranches) {
      TK_UNROLL for (int j = 0; j < slope_count(shape); ++j)
          lane.copy_if(j >= first && j == last - 1, k + j * size, latest, size);
    }
  }

  // Adds to gk what the cotangent of y + h Σ a[row][j] k[j] owes the slopes.
  static TK_LANE_FN void spread(Lane& lane, int row, const Value* cotangent, const Value& h,
                                Value* gk) {
    TK_SHAPE;
    TK_UNROLL for (int j = 0; j < row; ++j) {
      const Real weight = static_cast<Real>(table(lane).a[row][j]);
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
    TK_ROWS(chosen, kBranches ? shape.states : 0);
    if constexpr (kBranches) zero_rows(gx, shape.inputs);
    each_index<Lane::kUnrollsStages>(first, count, [&](int turn) TK_LAMBDA {
      const int stage = count - 1 - (turn - first);
      Value* const cotangent = kBranches ? chosen : gk + stage * shape.states;
      as_constant(lane, stage, [&](int known) TK_LAMBDA {
        if constexpr (kBranches) {
          if (known + 1 < slope_count(shape)) spread(lane, known + 1, gx, step.h, gk);
          copy_rows(chosen, gk + known * shape.states, shape.states);
        }
        stage_input(lane, known, y, step, k, x);
      });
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
      if constexpr (!kBranches) spread(lane, stage, gx, step.h, gk);
    });
    if (kBranches && first == 1) spread(lane, 1, gx, step.h, gk);
  }

 private:
  // Registers have no addresses, so a loop over stages that stays rolled branches to each stage's
  // own sums. A stage's result is put away in the next one's branch, or the compiler would merge
  // the branches' copies back into one with an address.
  static constexpr bool kBranches = Lane::kScarceRows && !Lane::kUnrollsStages;

  template <class Body>
  static TK_LANE_FN void as_constant(Lane& lane, int stage, const Body& body) {
    TK_SHAPE;
    if constexpr (kBranches) {
      TK_REPEAT(slope_count(shape), [&](int known) TK_LAMBDA {
        if (known == stage) body(known);
      });
    } else {
      body(stage);
    }
  }

  static TK_LANE_FN const Tableau& table([[maybe_unused]] Lane& lane) {
#ifdef TK_FIXED_SHAPE
    static constexpr Tableau constant = tableau(Lane::shape().method);
    return constant;
#else
    return kTableaus[lane.shape().method];
#endif
  }

  // Steps end at the inputs' samples, where the dense output needs no slopes of its own.
  static TK_FN constexpr int slope_count(const Shape& shape) {
    const int dense = shape.sampled_inputs > 0 ? 0 : shape.tableau.dense_stages;
    return shape.tableau.stages + shape.tableau.adaptive() + dense;
  }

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

  template <class Use>
  static TK_LANE_FN void each_dense_weight(Lane& lane, const Value& h, const Value& fraction,
                                           Use use) {
    TK_SHAPE;
    const Value rest = Value(1) - fraction, first = h * fraction, second = first * rest;
    const Value third = second * fraction, fourth = third * rest;
    TK_UNROLL for (int j = 0; j < slope_count(shape); ++j) {
      const auto term = [&](int p)
                            TK_LAMBDA { return Value(static_cast<Real>(table(lane).dense[j][p])); };
      Value higher = term(3);
      TK_IF(shape.tableau.dense_order > 4) {
        static_assert(kMaxDenseOrder == 7);
        higher += fraction * (term(4) + rest * (term(5) + fraction * term(6)));
      }
      use(j, first * term(0) + second * term(1) + third * term(2) + fourth * higher);
    }
  }

  static TK_LANE_FN void stage_input(Lane& lane, int stage, const Value* y, const Step<Value>& step,
                                     const Value* k, Value* x) {
    TK_SHAPE;
    combine(lane, stage, y, step.h, k, x);
    TK_UNROLL for (int i = 0; i < shape.sampled_inputs; ++i) x[Field::size(shape) + i] =
        step.input(i, Value(static_cast<Real>(table(lane).c[stage])));
  }
};

}  // namespace tk
