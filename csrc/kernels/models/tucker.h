// TuckerNet: y = G ×_1 z_1 ... ×_n z_n with z_k = A_k x + b_k, then an optional output matrix.
//
// The trailing modes are contracted together, as one matrix product of the core with the Kronecker
// product of their z. The leading modes follow one at a time. So the core is read once, and the
// working memory is about the square root of its size.
#pragma once

#include "../squared_error.h"

namespace tk {

template <class Lane>
struct Tucker {
  using Value = typename Lane::Value;

  static TK_STAGE void forward(Lane& lane, const Value* x, Value* y) {
    TK_SHAPE;
    TK_ROWS(z, shape.total_rank);
    TK_ROWS(products, shape.product_rows);
    TK_ROWS(partials, shape.partial_rows);
    TK_ROWS(hidden, shape.output_rank);
    each_index<Lane::kUnrollsGroups>(0, shape.groups, [&](int group) TK_LAMBDA {
      contract_group(lane, group, x, z, products, partials);
      keep_outputs(lane, group, partials, shape.output_rank ? hidden : y);
    });
    TK_IF(shape.output_rank > 0) lane.apply(output(shape), hidden, y);
  }

  static TK_STAGE void backward(Lane& lane, const Value* x, Value* gy, Value* gx,
                                SquaredError<Lane>* error) {
    TK_SHAPE;
    TK_ROWS(z, shape.total_rank);
    TK_ROWS(gz, shape.total_rank);
    TK_ROWS(products, shape.product_rows);
    TK_ROWS(partials, shape.partial_rows);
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
    each_index<Lane::kUnrollsGroups>(0, shape.groups, [&](int group) TK_LAMBDA {
      contract_group(lane, group, x, z, products, partials);
      TK_IF(shape.output_rank > 0) keep_outputs(lane, group, partials, hidden);
      TK_IF(shape.output_rank > 0) seed_outputs(lane, group, ghidden, nullptr, partials);
      else seed_outputs(lane, group, gy, error, partials);
      reverse_leading_modes(lane, z, partials, gz);
      Value* const columns = products + shape.product_rows - shape.core_columns;
      lane.accumulate(core(shape, group), partials, columns);
      if (!gx && !(shape.wanted & (1 << kFactors | 1 << kFactorBias))) return;
      lane.template apply_transposed<false>(core(shape, group), partials, columns);
      reverse_trailing_modes(lane, z, products, gz);
      lane.accumulate(factors(shape, group), gz, x);
      if (gx) lane.template apply_transposed<true>(factors(shape, group), gz, gx);
    });
    TK_IF(shape.output_rank > 0) lane.accumulate(output(shape), gy, hidden);
  }

 private:
  static TK_FN Map factors(const Shape& shape, int group) {
    const int row = group * shape.total_rank;
    return {shape.total_rank,
            shape.inputs,
            kFactors,
            row * shape.inputs,
            shape.bias ? kFactorBias : kNoBlock,
            row};
  }

  static TK_FN Map core(const Shape& shape, int group) {
    const int offset = group * shape.core_rows * shape.core_columns;
    return {shape.core_rows, shape.core_columns, kCore, offset, kNoBlock, 0};
  }

  static TK_FN Map output(const Shape& shape) {
    return {shape.outputs, shape.output_rank, kOutput, 0, kNoBlock, 0};
  }

  // `products` gets z_n, z_(n-1) ⊗ z_n, ... and `partials` the core with ever fewer modes left,
  // each level after the one before. The last level of `partials` is the group's outputs.
  static TK_LANE_FN void contract_group(Lane& lane, int group, const Value* x, Value* z,
                                        Value* products, Value* partials) {
    TK_SHAPE;
    lane.apply(factors(shape, group), x, z);
    int size = shape.rank[shape.degree - 1];
    z += shape.total_rank - size;
    copy_rows(products, z, size);
    TK_REPEAT(shape.degree - 1 - shape.split, [&](int later) TK_LAMBDA {
      const int mode = shape.degree - 2 - later;
      z -= shape.rank[mode];
      kronecker(products + size, z, shape.rank[mode], products, size);
      products += size;
      size *= shape.rank[mode];
    });
    lane.apply(core(shape, group), products, partials);
    size = shape.core_rows;
    TK_REPEAT(shape.split, [&](int later) TK_LAMBDA {
      const int mode = shape.split - 1 - later;
      const int rank = shape.rank[mode], left = shape.leading_size[mode];
      z -= rank;
      contract(partials + size, left, partials, rank, 1, z, rank);
      partials += size;
      size = left;
    });
  }

  // Both reverse sweeps replace each level by its cotangent.
  static TK_LANE_FN void reverse_leading_modes(Lane& lane, const Value* z, Value* partials,
                                               Value* gz) {
    TK_SHAPE;
    Value* cotangent = partials + shape.partial_rows - shape.group_outputs;
    TK_REPEAT(shape.split, [&](int mode) TK_LAMBDA {
      const int rank = shape.rank[mode], left = shape.leading_size[mode];
      Value* const level = cotangent - left * rank;
      contract(gz, rank, level, 1, rank, cotangent, left);
      kronecker(level, cotangent, left, z, rank);
      cotangent = level;
      z += rank;
      gz += rank;
    });
  }

  static TK_LANE_FN void reverse_trailing_modes(Lane& lane, const Value* z, Value* products,
                                                Value* gz) {
    TK_SHAPE;
    Value* cotangent = products + shape.product_rows - shape.core_columns;
    int row = 0;
    TK_UNROLL for (int mode = 0; mode < shape.split; ++mode) row += shape.rank[mode];
    TK_REPEAT(shape.degree - 1 - shape.split, [&](int earlier) TK_LAMBDA {
      const int mode = shape.split + earlier;
      const int rank = shape.rank[mode], right = shape.trailing_size[mode];
      Value* const level = cotangent - right;
      contract(gz + row, rank, cotangent, right, 1, level, right);
      contract(level, right, cotangent, 1, right, z + row, rank);
      cotangent = level;
      row += rank;
    });
    copy_rows(gz + row, cotangent, shape.rank[shape.degree - 1]);
  }

  static TK_LANE_FN void keep_outputs(Lane& lane, int group, const Value* partials, Value* y) {
    TK_SHAPE;
    const Value* outputs = partials + shape.partial_rows - shape.group_outputs;
    TK_IF(shape.groups == 1) copy_rows(y, outputs, shape.group_outputs);
    else lane.set(y, shape.groups, group, outputs[0]);
  }

  static TK_LANE_FN void seed_outputs(Lane& lane, int group, const Value* gy,
                                      SquaredError<Lane>* error, Value* partials) {
    TK_SHAPE;
    Value* outputs = partials + shape.partial_rows - shape.group_outputs;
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
