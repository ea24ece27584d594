// TuckerNet: y = G ×_1 z_1 ... ×_n z_n with z_k = A_k x + b_k, then an optional output matrix.
// The contraction is in contraction.h. A group is one set of factors A_k, b_k with its part of the
// core: there is one group for each output, or one for all of them if the factors are shared.
#pragma once

#include "../squared_error.h"
#include "contraction.h"

namespace tk {

template <class Lane>
struct Tucker {
  using Value = typename Lane::Value;
  using Core = Contracting<Lane>;

  static TK_STAGE void forward(Lane& lane, const Value* x, Value* y) {
    TK_SHAPE;
    TK_ROWS(z, Core::bundle(shape) * shape.total_rank);
    TK_ROWS(levels, Core::rows(shape));
    TK_ROWS(hidden, shape.output_rank);
    each_bundle(lane, [&](int first, int count) TK_LAMBDA {
      lane.apply(factors(shape, first, count), x, z);
      for (int i = 0; i < count; ++i) {
        Core::forward(lane, core(shape, first + i), z + i * shape.total_rank, levels, true);
        keep_outputs(lane, first + i, levels, shape.output_rank ? hidden : y);
      }
    });
    TK_IF(shape.output_rank > 0) lane.apply(output(shape), hidden, y);
  }

  static TK_STAGE void backward(Lane& lane, const Value* x, Value* gy, Value* gx,
                                SquaredError<Lane>* error) {
    TK_SHAPE;
    TK_ROWS(z, Core::bundle(shape) * shape.total_rank);
    TK_ROWS(gz, Core::bundle(shape) * shape.total_rank);
    TK_ROWS(levels, Core::rows(shape));
    TK_ROWS(hidden, shape.output_rank);
    TK_ROWS(ghidden, shape.output_rank);
    TK_IF(shape.output_rank > 0) {
      // Every group's cotangent then depends on all the groups.
      if (error) {
        forward(lane, x, gy);
        error->replace_by_derivatives(lane, gy);
      }
      lane.template apply_transposed<false>(output(shape), gy, ghidden);
    }
    if (gx) zero_rows(gx, shape.inputs);
    const bool wants_y = error || shape.output_rank > 0;
    const bool wants_z = gx || shape.wanted & (1 << kFactors | 1 << kFactorBias);
    each_bundle(lane, [&](int first, int count) TK_LAMBDA {
      lane.apply(factors(shape, first, count), x, z);
      for (int i = 0; i < count; ++i) {
        const int group = first + i, at = i * shape.total_rank;
        Core::forward(lane, core(shape, group), z + at, levels, wants_y);
        TK_IF(shape.output_rank > 0) keep_outputs(lane, group, levels, hidden);
        TK_IF(shape.output_rank > 0) seed_outputs(lane, group, ghidden, nullptr, levels);
        else seed_outputs(lane, group, gy, error, levels);
        Core::backward(lane, core(shape, group), z + at, levels, gz + at, wants_z);
      }
      if (wants_z) lane.accumulate(factors(shape, first, count), gz, x);
      if (gx) lane.template apply_transposed<true>(factors(shape, first, count), gz, gx);
    });
    TK_IF(shape.output_rank > 0) lane.accumulate(output(shape), gy, hidden);
  }

 private:
  static TK_FN Map factors(const Shape& shape, int first_group, int groups) {
    const int row = first_group * shape.total_rank;
    return {groups * shape.total_rank,           shape.inputs, kFactors, row * shape.inputs,
            shape.bias ? kFactorBias : kNoBlock, row};
  }

  static TK_FN Map core(const Shape& shape, int group) {
    const int offset = group * shape.core_rows * shape.core_columns;
    return {shape.core_rows, shape.core_columns, kCore, offset, kNoBlock, 0};
  }

  static TK_FN Map output(const Shape& shape) {
    return {shape.outputs, shape.output_rank, kOutput, 0, kNoBlock, 0};
  }

  // Calls body(first, count) for the groups, a bundle at a time.
  template <class Body>
  static TK_LANE_FN void each_bundle(Lane& lane, const Body& body) {
    TK_SHAPE;
    const int size = Core::bundle(shape);
    each_index<Lane::kUnrollsGroups>(0, (shape.groups + size - 1) / size, [&](int i) TK_LAMBDA {
      body(i * size, size == 1 ? 1 : lesser(size, shape.groups - i * size));
    });
  }

  static TK_LANE_FN void keep_outputs(Lane& lane, int group, const Value* outputs, Value* y) {
    TK_SHAPE;
    TK_IF(shape.groups == 1) copy_rows(y, outputs, shape.group_outputs);
    else lane.set(y, shape.groups, group, outputs[0]);
  }

  // Replaces the group's outputs by their cotangent.
  static TK_LANE_FN void seed_outputs(Lane& lane, int group, const Value* gy,
                                      SquaredError<Lane>* error, Value* outputs) {
    TK_SHAPE;
    TK_IF(shape.groups == 1) {
      error ? error->replace_by_derivatives(lane, outputs)
            : copy_rows(outputs, gy, shape.group_outputs);
    }
    else {
      outputs[0] =
          error ? error->derivative(lane, group, outputs[0]) : lane.get(gy, shape.groups, group);
    }
  }
};

}  // namespace tk
