// A multilinear layer: y = O (G ×_1 z_1 ... ×_n z_n) + bias, with z_k = U_kᵀ x_k.
// Any of O, the bias and the U_k may be absent. In CP form, z_1 * ... * z_n replaces the bracket.
#pragma once

#include "../../kernels/squared_error.h"
#include "contraction.h"

namespace tk::cpu::TK_ISA::wide {

template <class Lane>
struct Layer {
  using Value = typename Lane::Value;
  using Core = Contracting<Lane>;

  static TK_STAGE void forward(Lane& lane, const LayerArgs& args) {
    TK_SHAPE;
    TK_ROWS(x, factored_features(args));
    TK_ROWS(z, shape.total_rank);
    TK_ROWS(levels, Core::rows(shape));
    TK_ROWS(outputs, shape.output_rank ? shape.outputs : 0);
    Value* const y = shape.output_rank ? outputs : levels;
    contract(lane, args, x, z, levels, true);
    finish_outputs(lane, levels, y);
    lane.store(args.y, 0, y, shape.outputs);
  }

  static TK_STAGE void backward(Lane& lane, const LayerArgs& args) {
    TK_SHAPE;
    TK_ROWS(x, factored_features(args));
    TK_ROWS(z, shape.total_rank);
    TK_ROWS(gz, shape.total_rank);
    TK_ROWS(levels, Core::rows(shape));
    TK_ROWS(outputs, shape.output_rank ? shape.outputs : 0);
    Value* const gy = shape.output_rank ? outputs : levels;
    const bool has_targets = args.targets.values.data;
    contract(lane, args, x, z, levels, shape.output_rank > 0 || has_targets);
    if (has_targets) {
      TK_ROWS(targets, 2 * Index{shape.outputs});
      SquaredError<Lane> error(lane, args.targets, 0, targets);
      finish_outputs(lane, levels, gy);
      error.replace_by_derivatives(lane, gy);
      error.finish(lane);
    } else {
      lane.load(args.y, 0, gy, shape.outputs);
    }
    lane.block.sum_rows(kLayerBias, 0, Lane::vectors(gy), shape.outputs);
    if (shape.output_rank) {
      lane.accumulate(output(shape), gy, levels);
      lane.template apply_transposed<false>(output(shape), gy, levels);
    }
    bool wants_z = false;
    for (int k = 0; k < args.modes; ++k)
      wants_z |= args.gx[k].data || lane.block.task.gradients[kFirstFactor + k].data;
    if (!args.cp) Core::backward(lane, core(shape), z, levels, gz, wants_z);
    if (!wants_z) return;
    if (args.cp) reverse_product(args.modes, shape.output_rank, z, levels, gz);

    Value* input = x;
    for (int k = 0; k < args.modes; input += args.features[k++]) {
      const Value* const cotangent = gz + shape.first_rank[k];
      if (args.features[k]) lane.accumulate(factor(shape, args, k), input, cotangent);
      if (!args.gx[k].data) continue;
      if (args.features[k]) {
        lane.block.apply(factor(shape, args, k), Lane::vectors(cotangent), Lane::vectors(input));
        lane.store(args.gx[k], 0, input, args.features[k]);
      } else {
        lane.store(args.gx[k], 0, cotangent, shape.rank[k]);
      }
    }
  }

 private:
  static TK_FN Map factor(const Shape& shape, const LayerArgs& args, int k) {
    return {args.features[k], shape.rank[k], kFirstFactor + k, 0, kNoBlock, 0};
  }
  static TK_FN Map core(const Shape& shape) {
    return {shape.core_rows, shape.core_columns, kCore, 0, kNoBlock, 0};
  }
  static TK_FN Map output(const Shape& shape) {
    return {shape.outputs, shape.output_rank, kOutput, 0, kNoBlock, 0};
  }

  static TK_FN Index factored_features(const LayerArgs& args) {
    Index count = 0;
    for (int k = 0; k < args.modes; ++k) count += args.features[k];
    return count;
  }

  // Loads the inputs, and leaves the bracket at the start of `levels` if it is wanted.
  static TK_STAGE void contract(Lane& lane, const LayerArgs& args, Value* x, Value* z,
                                Value* levels, bool wanted) {
    TK_SHAPE;
    for (int k = 0; k < args.modes; x += args.features[k++]) {
      Value* const vector = z + shape.first_rank[k];
      if (!args.features[k]) {
        lane.load(args.x[k], 0, vector, shape.rank[k]);
        continue;
      }
      lane.load(args.x[k], 0, x, args.features[k]);
      lane.recall(kFirstFactor + k, vector, shape.rank[k], [&]() TK_LAMBDA {
        lane.template apply_transposed<false>(factor(shape, args, k), x, vector);
      });
    }
    if (!args.cp) return Core::forward(lane, core(shape), z, levels, wanted);
    for (int r = 0; r < shape.output_rank; ++r) {
      Value product = z[r];
      for (int k = 1; k < args.modes; ++k) product = product * z[shape.first_rank[k] + r];
      levels[r] = product;
    }
  }

  static TK_STAGE void finish_outputs(Lane& lane, const Value* bracket, Value* y) {
    TK_SHAPE;
    if (shape.output_rank) lane.apply(output(shape), bracket, y);
    for (int q = 0; q < shape.outputs && lane.block.job.weights[kLayerBias]; ++q)
      y[q] += Value(widened(*lane.block.weights(kLayerBias, q)));
  }

  // gz_k = g * Π_(j ≠ k) z_j, from the products before k and after it.
  static TK_FN void reverse_product(int modes, Index rank, const Value* z, const Value* g,
                                    Value* gz) {
    for (Index r = 0; r < rank; ++r) {
      gz[r] = g[r];
      for (int k = 1; k < modes; ++k)
        gz[k * rank + r] = gz[(k - 1) * rank + r] * z[(k - 1) * rank + r];
      Value after = z[(modes - 1) * rank + r];
      for (int k = modes - 2; k >= 0; --k) {
        gz[k * rank + r] = gz[k * rank + r] * after;
        after = after * z[k * rank + r];
      }
    }
  }
};

}  // namespace tk::cpu::TK_ISA::wide
