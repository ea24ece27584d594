// The Tucker contraction of a core G with a vector z_k on each of its modes:
//
//   y[q] = Σ G[q, i_0, ..., i_(n-1)] z_0[i_0] ··· z_(n-1)[i_(n-1)]
//
// It goes through levels, which meet at the mode s = shape.split:
//
//   product(k) = z_k ⊗ product(k + 1)        for k from n - 2 down to s, from z_(n-1)
//   partial(s) = G product(s)                one matrix product
//   partial(k) = partial(k + 1) ×_k z_k      for k from s - 1 down to 0; partial(0) is y
//
// So the core is read once, and the levels take about the square root of its size. The vectors lie
// end to end in `z`. A backward pass replaces each level by its cotangent.
#pragma once

#include "../lane.h"

namespace tk {

TK_FN constexpr int rank_product(const Choices& choices, int first, int last) {
  int product = 1;
  for (int mode = first; mode < last; ++mode) product *= choices.rank[mode];
  return product;
}

// Lays out the levels of a contraction whose matrix product takes the modes from `split` on.
TK_FN constexpr void split_core(Shape& shape, int split) {
  shape.split = split;
  int rows = 0;
  for (int mode = 0; mode <= split; ++mode) {
    shape.partial[mode] = {rows, shape.group_outputs * rank_product(shape, 0, mode)};
    rows += shape.partial[mode].size;
  }
  shape.partial_rows = rows;
  for (int mode = split; mode < shape.degree; ++mode) {
    shape.product[mode] = {rows, rank_product(shape, mode, shape.degree)};
    rows += shape.product[mode].size;
  }
  shape.product_rows = rows - shape.partial_rows;
  shape.core_rows = shape.partial[split].size;
  shape.core_columns = shape.product[split].size;
}

// The levels product(k).
template <class Lane>
struct Kronecker {
  using Value = typename Lane::Value;

  static TK_LANE_FN void forward(Lane& lane, const Value* z, Value* levels) {
    TK_SHAPE;
    const int last = shape.degree - 1;
    copy_rows(levels + shape.product[last].first, z + shape.first_rank[last], shape.rank[last]);
    TK_REPEAT(shape.degree - 1 - shape.split, [&](int done) TK_LAMBDA {
      const int k = shape.degree - 2 - done;
      const Level product = shape.product[k], right = shape.product[k + 1];
      kronecker(levels + product.first, z + shape.first_rank[k], shape.rank[k],
                levels + right.first, right.size);
    });
  }

  static TK_LANE_FN void backward(Lane& lane, const Value* z, Value* levels, Value* gz) {
    TK_SHAPE;
    TK_REPEAT(shape.degree - 1 - shape.split, [&](int done) TK_LAMBDA {
      const int k = shape.split + done, at = shape.first_rank[k], size = shape.product[k + 1].size;
      const Value* const cotangent = levels + shape.product[k].first;
      Value* const right = levels + shape.product[k + 1].first;
      contract(gz + at, shape.rank[k], cotangent, size, 1, right, size);
      contract(right, size, cotangent, 1, size, z + at, shape.rank[k]);
    });
    const int last = shape.degree - 1;
    copy_rows(gz + shape.first_rank[last], levels + shape.product[last].first, shape.rank[last]);
  }
};

template <class Lane>
struct TuckerContraction {
  using Value = typename Lane::Value;

  // The size of `levels`, whose first rows are y.
  static TK_FN constexpr int rows(const Shape& shape) {
    return shape.partial_rows + shape.product_rows;
  }

  // Without `wants_y`, it does only what the backward pass needs.
  static TK_LANE_FN void forward(Lane& lane, const Map& core, const Value* z, Value* levels,
                                 bool wants_y) {
    TK_SHAPE;
    Kronecker<Lane>::forward(lane, z, levels);
    if (shape.split == 0 && !wants_y) return;
    lane.apply(core, levels + shape.product[shape.split].first,
               levels + shape.partial[shape.split].first);
    TK_REPEAT(shape.split, [&](int done) TK_LAMBDA {
      const int k = shape.split - 1 - done, rank = shape.rank[k];
      const Level partial = shape.partial[k], larger = shape.partial[k + 1];
      contract(levels + partial.first, partial.size, levels + larger.first, rank, 1,
               z + shape.first_rank[k], rank);
    });
  }

  // Takes y's cotangent in y's place. Sums the core's gradient, and writes z's if `wants_z`.
  static TK_LANE_FN void backward(Lane& lane, const Map& core, const Value* z, Value* levels,
                                  Value* gz, bool wants_z) {
    TK_SHAPE;
    TK_REPEAT(shape.split, [&](int k) TK_LAMBDA {
      const int at = shape.first_rank[k], rank = shape.rank[k], size = shape.partial[k].size;
      const Value* const cotangent = levels + shape.partial[k].first;
      Value* const larger = levels + shape.partial[k + 1].first;
      contract(gz + at, rank, larger, 1, rank, cotangent, size);
      kronecker(larger, cotangent, size, z + at, rank);
    });
    const Value* const cotangent = levels + shape.partial[shape.split].first;
    Value* const product = levels + shape.product[shape.split].first;
    lane.accumulate(core, cotangent, product);
    if (!wants_z) return;
    lane.template apply_transposed<false>(core, cotangent, product);
    Kronecker<Lane>::backward(lane, z, levels, gz);
  }
};

// How a lane contracts, and how many of a model's groups it takes through their factors at once.
// A lane with a better way for large cores specialises this.
template <class Lane>
struct Contracting : TuckerContraction<Lane> {
  static TK_FN constexpr int bundle(const Shape&) { return 1; }
};

}  // namespace tk
