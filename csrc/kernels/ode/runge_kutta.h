// One Runge-Kutta step and its exact adjoint. Slope i is rows [i * states, (i + 1) * states) of k.
#pragma once

#include "../models/model.h"
#include "sensitivity.h"

namespace tk {

constexpr int kSegmentTerms = 4;

// What every solver reads.
struct Problem {
  View y0;
  View times;     // [step, sample], always double
  View segments;  // [interval, sample, drive * kSegmentTerms]: cubics in the interval's fraction
  Index intervals;
};

// A step of signed length h, which covers [start, start + length] of the inputs' segments.
template <class Value>
struct Step {
  Value h, start, length;
  const Value* segments;
};

template <class Lane>
struct RungeKutta {
  using Real = typename Lane::Real;
  using Value = typename Lane::Value;

  // out = y + h Σ a[row][j] k[j]
  static TK_LANE_FN void combine(Lane& lane, int row, const Value* y, const Value& h,
                                 const Value* k, Value* out) {
    TK_SHAPE;
    if (row == 0) return copy_rows(out, y, shape.states);
    TK_UNROLL for (int i = 0; i < shape.states; ++i) {
      Value sum(0);
      TK_UNROLL for (int j = 0; j < (kSelectsSlopes ? shape.tableau.stages : row); ++j) {
        const Real weight = static_cast<Real>(shape.tableau.a[row][j]);
        if (weight != 0) sum += Value(weight) * k[j * shape.states + i];
      }
      out[i] = y[i] + h * sum;
    }
  }

  static TK_STAGE void slopes(Lane& lane, int first, int last, const Value* y,
                              const Step<Value>& step, Value* k) {
    TK_SHAPE;
    TK_ROWS(x, shape.states + shape.drives);
    TK_ROWS(selected, kSelectsSlopes ? shape.states : 0);
    each_index<Lane::kUnrollsStages>(first, last, [&](int stage) TK_LAMBDA {
      stage_input(lane, stage, y, step, k, x);
      Value* const slope = kSelectsSlopes ? selected : k + stage * shape.states;
      TK_IF(shape.sensitivities != 0) Sensitivity<Lane>::forward(lane, x, slope);
      else Model<Lane>::forward(lane, x, slope);
      if constexpr (kSelectsSlopes) {
        TK_UNROLL for (int j = first; j < last; ++j)
            lane.copy_if(j == stage, k + j * shape.states, slope, shape.states);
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

  static TK_LANE_FN void stage_input(Lane& lane, int stage, const Value* y, const Step<Value>& step,
                                     const Value* k, Value* x) {
    TK_SHAPE;
    combine(lane, stage, y, step.h, k, x);
    TK_UNROLL for (int i = 0; i < shape.drives; ++i) {
      const Value s = step.start + Value(static_cast<Real>(shape.tableau.c[stage])) * step.length;
      const Value* cubic = step.segments + i * kSegmentTerms;
      x[shape.states + i] = cubic[0] + s * (cubic[1] + s * (cubic[2] + s * cubic[3]));
    }
  }
};

}  // namespace tk
