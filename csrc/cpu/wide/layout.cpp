#include "layout.h"

#include <cmath>
#include <initializer_list>
#include <limits>

namespace tk::cpu::wide {
namespace {

// Writing a number to memory and reading it back costs about this many multiply-adds.
constexpr int kKeepingCost = 128;

// Costs are in multiply-adds, for a forward and a backward pass of one sample.
constexpr double kTransposeCost = 6;

// Elementwise passes are bound by the cache that holds their rows.
double elementwise_cost(double rows, int passes) { return rows * passes * (rows > 1024 ? 16 : 3); }

double kronecker_rows(const Shape& shape, int first, int last) {
  double rows = 0;
  for (int mode = first; mode < last; ++mode) rows += rank_product(shape, mode, last);
  return rows;
}

double contraction_cost(const Shape& shape, int split, bool fused) {
  const double outputs = shape.group_outputs, leading = rank_product(shape, 0, split);
  const double rows = outputs * leading, columns = rank_product(shape, split, shape.degree);
  // The core's gradient runs along its columns, in whole vectors.
  const double gradient = rows * (16 * std::ceil(columns / 16) + 1) + kTransposeCost * columns;
  const double shared = gradient + elementwise_cost(kronecker_rows(shape, split, shape.degree), 4);
  if (fused)
    return shared + rows * (columns + 6) + leading * columns * (outputs + 5) +
           elementwise_cost(kronecker_rows(shape, 0, split), 4) +
           elementwise_cost(leading + columns, 2);
  const double forward = rows * (columns + 2) + (split > 0 ? elementwise_cost(rows, 2) : 0);
  return shared + forward * (split > 0 ? 2 : 1) + columns * (rows + 2);
}

void choose_contraction(Layout& layout) {
  Shape& shape = layout.shape;
  int split = 0;
  double least = std::numeric_limits<double>::infinity();
  for (int mode = 0; mode < shape.degree; ++mode) {
    for (const bool fused : {false, true}) {
      const double cost = contraction_cost(shape, mode, fused);
      if (cost >= least || (fused && mode == 0)) continue;
      least = cost;
      split = mode;
      layout.fused = fused;
    }
  }
  split_core(shape, split);
  if (!layout.fused) return;
  // The leading modes' products take the place of the partial levels.
  layout.leading = shape;
  layout.leading.degree = split;
  split_core(layout.leading, 0);
  const int rows = layout.leading.partial_rows + layout.leading.product_rows;
  for (int mode = split; mode < shape.degree; ++mode)
    shape.product[mode].first += rows - shape.partial_rows;
  shape.partial_rows = rows;
}

// `cost` is that of computing one of these rows again.
void consider_keeping(Layout& layout, int block, Index rows, Index cost) {
  if (rows == 0 || cost < kKeepingCost) return;
  layout.kept_blocks |= 1 << block;
  layout.kept_rows += rows;
}

// Only what a backward pass would compute again, and only if it is no larger than the vectors.
void consider_keeping_contraction(Layout& layout) {
  const Shape& shape = layout.shape;
  const bool recomputed = shape.output_rank > 0 || (shape.split > 0 && !layout.fused);
  const Index rows = layout.fused ? shape.group_outputs : shape.core_rows;
  if (recomputed && rows <= Index{shape.total_rank} + shape.output_rank)
    consider_keeping(layout, kCore, shape.groups * rows,
                     Index{shape.core_rows} * shape.core_columns / rows);
}

}  // namespace

Layout model_layout(const Shape& shape) {
  Layout layout{shape, false, {}, 0, 0};
  if (shape.kind == kTucker) {
    choose_contraction(layout);
    consider_keeping(layout, kFactors, Index{shape.groups} * shape.total_rank, shape.inputs);
    consider_keeping_contraction(layout);
  } else if (shape.kind == kPiNet) {
    consider_keeping(layout, kInputWeight, shape.block_size[kInputBias], shape.inputs);
    consider_keeping(layout, kMixWeight, shape.block_size[kMixBias], shape.rank[0]);
  }
  return layout;
}

Layout layer_layout(const Choices& choices, const LayerArgs& args) {
  Layout layout{{}, false, {}, 0, 0};
  Shape& shape = layout.shape;
  if (args.cp) {
    static_cast<Choices&>(shape) = choices;
    shape.partial_rows = shape.output_rank;
    for (int k = 0; k < args.modes; shape.total_rank += shape.rank[k++])
      shape.first_rank[k] = shape.total_rank;
  } else {
    shape = derive(choices);
    choose_contraction(layout);
    consider_keeping_contraction(layout);
  }
  for (int k = 0; k < args.modes; ++k) {
    consider_keeping(layout, kFirstFactor + k, shape.rank[k], args.features[k]);
    shape.inputs += args.features[k];
  }
  return layout;
}

Index working_rows(const Layout& layout) {
  const Shape& shape = layout.shape;
  const Index ends = 2 * Index{shape.inputs} + shape.outputs;
  if (shape.kind == kPiNet) return ends + Index{3} * shape.degree * shape.rank[0];
  return ends + 2 * (Index{shape.total_rank} + shape.partial_rows + shape.product_rows);
}

}  // namespace tk::cpu::wide
