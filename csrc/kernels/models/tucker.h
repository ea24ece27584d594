// TuckerNet: y = G ×_1 z_1 ... ×_n z_n with z_k = A_k x + b_k, then an optional output matrix.
// The contraction is in contraction.h. A group is one set of factors A_k, b_k with its part of the
// core: there is one group for each output, or one for all of them if the factors are shared.
#pragma once

#include "contraction.h"
#include "traits.h"

namespace tk {

enum TuckerBlock : int { kCore, kFactors, kFactorBias, kOutput };

struct TuckerTraits {
  static constexpr char kName[] = "tucker";
  static constexpr int kLeastDegree = 1, kVariants = 1;
  static TK_FN constexpr int rank_count(const Choices& choices) { return choices.degree; }

  template <class Add>
  static TK_FN constexpr void weights(const Choices& choices, const Add& add) {
    Axes core{cores(choices)};
    int rows = 0;
    for (int mode = 0; mode < choices.degree; ++mode) {
      core.size[core.count++] = choices.rank[mode];
      rows += choices.rank[mode];
    }
    add("core", kCore, core);
    add("factors", kFactors, {groups(choices), rows, choices.inputs});
    if (choices.bias) add("factor_bias", kFactorBias, {groups(choices), rows});
    if (choices.output_rank) add("output", kOutput, {choices.outputs, choices.output_rank});
  }

  // The core is split where its matrix is closest to square.
  static TK_FN constexpr Footprint derive(Shape& shape) {
    shape.groups = groups(shape);
    shape.group_outputs = cores(shape) / shape.groups;
    int split = 0;
    Index least = 0;
    for (int mode = 0; mode < shape.degree; ++mode) {
      shape.first_rank[mode] = shape.total_rank;
      shape.total_rank += shape.rank[mode];
      const Index sides = Index{shape.group_outputs} * rank_product(shape, 0, mode) +
                          rank_product(shape, mode, shape.degree);
      if (mode > 0 && sides >= least) continue;
      split = mode;
      least = sides;
    }
    split_core(shape, split);
    const Index levels = Index{shape.partial_rows} + shape.product_rows;
    const Index vectors = shape.total_rank + shape.output_rank, *sizes = shape.block_size;
    return {
        .products = shape.groups * (levels + shape.total_rank),
        .forward_rows = levels + vectors,
        .backward_rows = levels + 2 * vectors,
        .unrolled_weights =
            (sizes[kCore] + sizes[kFactors] + sizes[kFactorBias]) / shape.groups + sizes[kOutput],
        .separable = !shape.shared_factors && !shape.output_rank};
  }

  template <class Visit>
  static TK_FN constexpr void matrices(const Shape& shape, const Visit& visit) {
    visit(core(shape, 0));
    visit(factors(shape, 0, 1));
    visit(output(shape));
  }

  static TK_FN constexpr Polynomials expand(const Shape& shape, ProgramWriter& writer) {
    const int core_size = rank_product(shape, 0, shape.degree);
    const Polynomials modes = writer.functions(shape.total_rank, shape.inputs, cores(shape),
                                               kFactors, shape.bias ? kFactorBias : kNoBlock, 1,
                                               shape.shared_factors ? 0 : shape.total_rank);
    Polynomials left = writer.functions(core_size, 0, cores(shape), kNoBlock, kCore, 1, core_size);
    const Polynomials mix = shape.output_rank ? writer.functions(1, cores(shape), shape.outputs,
                                                                 kOutput, kNoBlock, 0, 1)
                                              : Polynomials{};
    for (int mode = shape.degree - 1; mode >= 0; --mode)
      left = writer.multiply(left, modes.slice(shape.first_rank[mode], shape.rank[mode]));
    return shape.output_rank ? writer.mix(left, mix) : left;
  }

 protected:
  static TK_FN constexpr int cores(const Choices& choices) {
    return choices.output_rank ? choices.output_rank : choices.outputs;
  }

  static TK_FN constexpr int groups(const Choices& choices) {
    return choices.shared_factors ? 1 : cores(choices);
  }

  static TK_FN constexpr Map factors(const Shape& shape, int first_group, int groups) {
    const int row = first_group * shape.total_rank;
    return {groups * shape.total_rank,           shape.inputs, kFactors, row * shape.inputs,
            shape.bias ? kFactorBias : kNoBlock, row};
  }

  static TK_FN constexpr Map core(const Shape& shape, int group) {
    const int offset = group * shape.core_rows * shape.core_columns;
    return {shape.core_rows, shape.core_columns, kCore, offset, kNoBlock, 0};
  }

  static TK_FN constexpr Map output(const Shape& shape) {
    return {shape.outputs, shape.output_rank, kOutput, 0, kNoBlock, 0};
  }
};

template <ModelLane Lane>
struct Tucker : TuckerTraits {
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

  template <class Seed>
  static TK_STAGE void backward(Lane& lane, const Value* x, Value* gy, Value* gx, Seed* seed) {
    TK_SHAPE;
    TK_ROWS(z, Core::bundle(shape) * shape.total_rank);
    TK_ROWS(gz, Core::bundle(shape) * shape.total_rank);
    TK_ROWS(levels, Core::rows(shape));
    TK_ROWS(hidden, shape.output_rank);
    TK_ROWS(ghidden, shape.output_rank);
    TK_IF(shape.output_rank > 0) {
      // Every group's cotangent then depends on all the groups.
      if (seed) {
        forward(lane, x, gy);
        seed->replace_by_derivatives(lane, gy);
      }
      lane.template apply_transposed<false>(output(shape), gy, ghidden);
    }
    if (gx) zero_rows(gx, shape.inputs);
    const bool wants_y = seed || shape.output_rank > 0;
    const bool wants_z = gx || shape.wanted & (1 << kFactors | 1 << kFactorBias);
    each_bundle(lane, [&](int first, int count) TK_LAMBDA {
      lane.apply(factors(shape, first, count), x, z);
      for (int i = 0; i < count; ++i) {
        const int group = first + i, at = i * shape.total_rank;
        Core::forward(lane, core(shape, group), z + at, levels, wants_y);
        TK_IF(shape.output_rank > 0) keep_outputs(lane, group, levels, hidden);
        TK_IF(shape.output_rank > 0) seed_outputs<Seed>(lane, group, ghidden, nullptr, levels);
        else seed_outputs(lane, group, gy, seed, levels);
        Core::backward(lane, core(shape, group), z + at, levels, gz + at, wants_z);
      }
      if (wants_z) lane.accumulate(factors(shape, first, count), gz, x);
      if (gx) lane.template apply_transposed<true>(factors(shape, first, count), gz, gx);
    });
    TK_IF(shape.output_rank > 0) lane.accumulate(output(shape), gy, hidden);
  }

 private:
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
  template <class Seed>
  static TK_LANE_FN void seed_outputs(Lane& lane, int group, const Value* gy, Seed* seed,
                                      Value* outputs) {
    TK_SHAPE;
    TK_IF(shape.groups == 1) {
      seed ? seed->replace_by_derivatives(lane, outputs)
           : copy_rows(outputs, gy, shape.group_outputs);
    }
    else {
      outputs[0] =
          seed ? seed->derivative(lane, group, outputs[0]) : lane.get(gy, shape.groups, group);
    }
  }
};

}  // namespace tk
